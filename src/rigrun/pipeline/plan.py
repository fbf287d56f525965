"""From a pipeline, its flags and its trigger to a plan with nothing left to decide."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import secrets
from rigrun.base.errors import UsageError, unknown
from rigrun.caches import store
from rigrun.ci.trigger import Trigger
from rigrun.ci.trigger import read as read_trigger
from rigrun.config.devices import DeviceKind
from rigrun.config.explain import Explain
from rigrun.config.flags import RunFlags, spell
from rigrun.config.pipelines import Pipeline
from rigrun.config.placeholders import Several, fill
from rigrun.config.schema import Config, Suite
from rigrun.config.upload import Upload
from rigrun.config.values import Env, variables
from rigrun.containers.container import SCRATCH_PREFIX, new_scratch
from rigrun.envs import interpreters
from rigrun.pipeline import placeholders, rules, stages
from rigrun.pipeline.flags import PipelineFlags, field_of
from rigrun.pipeline.stages import Stage
from rigrun.plan.cell import InPipeline, Request
from rigrun.process.site import Site
from rigrun.upload import stores

_CACHES = {
    "HF_HOME": "huggingface",
    "HF_DATASETS_CACHE": "huggingface/datasets",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
}


@dataclass(frozen=True)
class Plan:
    """All that one run of a pipeline will do. A dry run only prints it."""

    config: Config
    pipeline: Pipeline
    """With the flags applied and the placeholders filled."""
    flags: PipelineFlags
    trigger: Trigger
    out: Path
    scratch: Path
    env: Mapping[str, str | None]
    stages: tuple[Stage, ...]
    upload: Upload
    skipped: str
    """Why nothing is to run, if so."""
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"ci.{self.pipeline.name}"

    @property
    def root(self) -> Path:
        return Path(self.config.root)

    @property
    def container_name(self) -> str:
        pr = f"-pr{self.trigger.pr}" if self.trigger.pr.isdigit() else ""
        return f"rigrun-{self.pipeline.name}{pr}-{self.scratch.name.removeprefix(SCRATCH_PREFIX)}"

    @property
    def suites(self) -> list[Suite]:
        return [suite for stage in self.stages for suite in stage.suites]

    @property
    def device(self) -> DeviceKind | None:
        """The kind to lease. None leaves it to the machine."""
        kinds = [suite.device for suite in self.suites]
        named = [kind for kind in kinds if kind not in (None, "cpu")]
        return named[0] if named else None if None in kinds else "cpu"

    @property
    def holds_devices(self) -> bool:
        """Whether it leases them from its start to its end. Otherwise each suite leases its own."""
        pipeline = self.pipeline
        return bool(pipeline.container.image or pipeline.devices or pipeline.max_memory is not None)

    @property
    def folders(self) -> list[Path]:
        """Those that a container must see. The first is its workspace."""
        cached = any(suite.caches for suite in self.suites)
        return [self.root, Path.cwd(), self.out, *([store.root()] if cached else [])]

    @property
    def overlaps(self) -> bool:
        """`--fail-fast` could stop nothing if all suites had started, so it outranks the key."""
        return self.flags.overlap or (self.pipeline.overlap and not self.flags.fail_fast)

    @property
    def setting(self) -> object:
        """What its suites depend on, besides what each cell knows of."""
        return [suite.label for suite in self.suites], self.env, self.pipeline.container.image

    def batches(self) -> list[list[Stage]]:
        """The stages that may run at once. One with a set-up has the machine to itself."""
        batches: list[list[Stage]] = []
        for stage in self.stages:
            if self.overlaps and batches and not (stage.setup or batches[-1][-1].setup):
                batches[-1].append(stage)
            else:
                batches.append([stage])
        return batches

    def request(self, stage: Stage, suite: Suite, site: Site) -> Request:
        flags, steps = stage.flags, (*self.pipeline.setup, *stage.setup)
        if self.pipeline.managed and flags.abi is None:
            flags = replace(flags, abi=suite.implied_abi)
        if any(step.action in ("pip", "conda") and not step.idle for step in steps):
            # A managed environment would lack what set-up has provided.
            python = flags.interpreter or site.python or interpreters.active(site).path
            flags = replace(flags, interpreter=python)
        # Under another trigger, other scopes would be the default.
        scopes = ",".join(dict.fromkeys(each.scope for each in self.stages))
        settled = replace(self.flags, ut=self.flags.ut or scopes or None)
        return Request(
            self.config,
            suite,
            flags,
            "always" if self.pipeline.managed else "if needed",
            site,
            parent=self.out,
            command=self._command(stage, suite),
            pipeline=InPipeline(
                self.pipeline.name,
                settled,
                placeholders.facts(self.trigger),
                steps,
                self._variables(),
            ),
        )

    def _command(self, stage: Stage, suite: Suite) -> tuple[str, ...]:
        """Runs only this suite, in the pipeline's container and set-up, and uploads nothing."""
        own = replace(
            self.flags,
            ut="/".join(filter(None, (stage.scope, stage.originals[suite.name]))),
            variant=stage.variant or None,
            force=True,
            upload="none" if self.pipeline.upload else None,
            pipeline_timeout=None,
            explain=False,
            no_explain=bool(self.pipeline.explain),
        )
        return ("rigrun", self.name, *spell(own, without=RunFlags.__struct_fields__))

    def _variables(self) -> dict[str, str]:
        """The trigger's facts, and what the container is passed."""
        spec = self.pipeline.container
        passed = [name for name in spec.pass_env if spec.image and name in os.environ]
        return self.trigger.plain_variables() | {name: os.environ[name] for name in passed}

    def find(self, label: str) -> tuple[Stage, Suite]:
        """The suite that a cell's header names."""
        for stage in self.stages:
            for suite in stage.suites:
                if secrets.mask(suite.label) == label:
                    return stage, suite
        raise UsageError(f"{self.name} no longer runs {label}")

    @property
    def explain(self) -> Explain | None:
        """What to do after a failure."""
        asked = self.pipeline.explain or self.flags.explain
        if self.flags.no_explain or not asked:
            return None
        if asked is True:
            return Explain()
        return replace(asked, good=asked.good or None, good_torch=asked.good_torch or None)


def make(
    config: Config,
    pipeline: Pipeline,
    flags: PipelineFlags,
    out: Path,
    trigger: Trigger | None = None,
    scratch: Path | None = None,
) -> Plan:
    """Nothing is started or written. Wrong usage is found even if a rule skips the pipeline."""
    trigger = trigger or read_trigger(Path(config.root), flags.base)
    scratch = scratch or new_scratch()
    flags = replace(flags, out=str(out), python=flags.python or pipeline.python)
    selection = stages.select(pipeline, flags, trigger)
    values = values_of(config, pipeline, flags, trigger, [*selection.scopes], scratch)
    upload = _upload(pipeline, flags, values)
    values["out"] = str(out)
    written = _override(pipeline, flags)
    pipeline = fill(written, values)
    pipeline = replace(
        pipeline, explain=fill(written.explain, {"base": trigger.known_base} | values)
    )
    requires = _requirements(pipeline, flags, values)
    crossed = tuple(stages.cross(config, written, flags, selection, values, requires))
    skipped = "" if flags.force else rules.why_skipped(pipeline, trigger)
    plan = Plan(
        config=config,
        pipeline=pipeline,
        flags=flags,
        trigger=trigger,
        out=out,
        scratch=scratch,
        env=_environment(pipeline, values, out),
        stages=crossed,
        upload=upload,
        skipped=skipped or ("" if crossed else "; ".join(selection.notes)),
        notes=selection.notes,
    )
    # All at once, since the first step may print what only the last suite is given.
    secrets.learn_within(config.secrets, [pipeline, flags, plan.env, plan.suites])
    return plan


def values_of(
    config: Config,
    pipeline: Pipeline,
    flags: PipelineFlags,
    trigger: Trigger,
    scopes: Sequence[str],
    scratch: Path,
) -> dict[str, str]:
    """The value of each placeholder but `{out}`."""
    abi = 1 if pipeline.managed and flags.abi is None else flags.abi  # as in a nox session
    return {
        **placeholders.of_trigger(trigger),
        **_inputs(pipeline, flags),
        "pipeline": pipeline.name,
        "scopes": ",".join(scopes),
        "abi": "none" if abi is None else str(abi),
        "root": config.root,
        "scratch": str(scratch),
    }


def _requirements(pipeline: Pipeline, flags: PipelineFlags, values: Mapping[str, str]) -> list[str]:
    """What the inputs add to the managed environment."""
    given = (spec for name, spec in pipeline.inputs.items() if values[name])
    requires = [requirement for spec in given for requirement in spec.requires]
    if requires and (flags.interpreter or pipeline.container.image or not pipeline.managed):
        raise UsageError(f"{requires[0]} needs a managed environment, and this run has none")
    return requires


def _environment(pipeline: Pipeline, values: Mapping[str, str], out: Path) -> dict[str, str | None]:
    env: Env = {name: f"{values['scratch']}/{folder}" for name, folder in _CACHES.items()}
    env |= {f"RIGRUN_{key.upper()}": values[key] for key in ("pipeline", "pr", "commit", "branch")}
    env |= {"RIGRUN_REPORTS": str(out), "RIGRUN_PIPELINE_SCRATCH": values["scratch"]}
    for name, spec in pipeline.inputs.items():
        env[f"RIGRUN_INPUT_{name.upper()}"] = values[name]
        env |= spec.choices.get(values[name], {})
    return variables(env | pipeline.env)


def _inputs(pipeline: Pipeline, flags: PipelineFlags) -> dict[str, str]:
    values = {}
    for name, spec in pipeline.inputs.items():
        value, flag = getattr(flags, field_of(name)) or spec.default, f"--{name.replace('_', '-')}"
        if spec.required and not value and not flags.dry_run:
            raise UsageError(f"ci.{pipeline.name} needs {flag}. {spec.description}".strip())
        if value and spec.choices and value not in spec.choices:
            raise UsageError(f"{flag}: {unknown('value', value, spec.choices)}")
        values[name] = value or (f"<{name}>" if spec.required else "")
        if spec.split:
            try:
                values[name] = Several(shlex.split(values[name]), values[name])
            except ValueError as error:
                raise UsageError(f"{flag}: {str(error).lower()} in {value!r}") from None
    return values


def _override(pipeline: Pipeline, flags: PipelineFlags) -> Pipeline:
    spec = pipeline.container
    image = spec.image if flags.image is None else "" if flags.image == "none" else flags.image
    return replace(
        pipeline,
        container=replace(spec, image=image, engine=flags.engine or spec.engine),
        timeout=flags.pipeline_timeout or pipeline.timeout,
        step_timeout=flags.step_timeout or pipeline.step_timeout,
        wait=flags.wait or pipeline.wait,
    )


def _upload(pipeline: Pipeline, flags: PipelineFlags, values: Mapping[str, str]) -> Upload:
    upload = Upload(pipeline.upload) if isinstance(pipeline.upload, str) else pipeline.upload
    base = values["root"]
    if flags.upload is not None:  # The configured link would point at the configured place.
        upload = replace(upload, to="" if flags.upload == "none" else flags.upload, link="")
        base = os.curdir
    to, link = (placeholders.fill_address(word, values) for word in (upload.to, upload.link))
    if to and "://" not in to:
        to = str(stores.local_path(to, base))
    upload = fill(upload, values)
    folders = {
        k: str(stores.local_path(path, values["root"])) for k, path in upload.folders.items()
    }
    return replace(upload, to=to, link=link, folders=folders)
