"""Check what the pipelines need: a container engine with their images, and somewhere to upload."""

from collections.abc import Iterator

from rigrun.base.errors import MachineError
from rigrun.config.pipelines import Pipeline
from rigrun.config.schema import Config
from rigrun.containers import engine
from rigrun.doctor.check import Check, guarded
from rigrun.pipeline import plan
from rigrun.pipeline.flags import flags_of
from rigrun.plan.cell import output_root
from rigrun.upload import transfer

_GET_AN_ENGINE = "install and start docker or podman, and let this user reach it"
_STORE_SECONDS = 60


def engines(config: Config) -> Iterator[Check]:
    with_image = [pipeline for pipeline in config.pipelines.values() if pipeline.container.image]
    for pipeline in with_image:
        advice = f"{_GET_AN_ENGINE}; or run on the host, with --image none"
        yield from guarded(_image(config, pipeline), advice, f"ci.{pipeline.name}: ")
    if not with_image:
        try:
            yield Check("ok", f"{engine.find().name} answers")
        except MachineError as error:
            yield Check("warn", str(error), f"before a pipeline names an image, {_GET_AN_ENGINE}")


def _image(config: Config, pipeline: Pipeline) -> Iterator[Check]:
    spec = _plan(config, pipeline).pipeline.container
    found = engine.find(spec.engine)
    about = f"ci.{pipeline.name}: {found.name} answers"
    if not found.ask("image", "inspect", "--", spec.image, check=False).status:
        yield Check("ok", f"{about}, and has {spec.image}")
    else:
        lack = f"{about}, but does not have {spec.image}"
        advice = f"build it, or fetch it ahead: {found.name} pull {spec.image}"
        yield Check("FAIL" if spec.pull == "never" else "warn", lack, advice)


def uploads(config: Config) -> Iterator[Check]:
    uploading = [
        pipeline
        for pipeline in config.pipelines.values()
        if (pipeline.upload if isinstance(pipeline.upload, str) else pipeline.upload.to)
    ]
    for pipeline in uploading:
        advice = "correct the address or the credentials; or run with --upload none"
        yield from guarded(_target(config, pipeline), advice, f"ci.{pipeline.name}: ")
    if not uploading:
        yield Check("ok", "no pipeline uploads")


def _target(config: Config, pipeline: Pipeline) -> Iterator[Check]:
    upload = _plan(config, pipeline).upload
    transfer.check(upload, min(_STORE_SECONDS, pipeline.step_timeout))
    yield Check("ok", f"ci.{pipeline.name}: {upload.to} took a file")


def _plan(config: Config, pipeline: Pipeline) -> plan.Plan:
    """Plan the pipeline as a dry run of every scope: that fills placeholders and needs no input."""
    flags = flags_of(pipeline)(dry_run=True, force=True, ut="all")
    return plan.make(config, pipeline, flags, output_root(flags))
