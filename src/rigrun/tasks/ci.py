"""`ci.list`, `ci.matrix`, and `ci.NAME` for each pipeline."""

import sys

from invoke import Collection
from msgspec.structs import replace

from rigrun.base import console
from rigrun.base.errors import UsageError
from rigrun.config.devices import device_kinds
from rigrun.config.pipelines import Pipeline
from rigrun.config.schema import Config
from rigrun.config.values import ABIS, PYTHONS, Record
from rigrun.pipeline.flags import PipelineFlags, check_inputs, flags_of
from rigrun.plan.github_matrix import MatrixFlags, show
from rigrun.tasks.define import AnyTask, task


def collection(config: Config) -> Collection:
    """The `ci` tasks. Asking for a pipeline that has a mistake is a `UsageError`."""

    @task(Record, name="list")
    def list_(_flags: Record) -> int:
        """Show the suites and pipelines, and any mistake in them."""
        _show_suites(config)
        lines = [
            (task_name(pipeline.name), ", ".join(pipeline.all_suites))
            for pipeline in sorted(config.pipelines.values(), key=lambda each: each.bundled)
        ]
        console.table([("PIPELINE", "SUITES"), *lines])
        for mistake in config.mistakes.values():
            console.error(mistake)
        return UsageError.exit_code if config.mistakes else 0

    @task(MatrixFlags)
    def matrix(flags: MatrixFlags) -> None:
        """Print cells as a GitHub Actions matrix."""
        show(config, flags)

    tasks = Collection(list_, matrix, *(_task_of(config, p) for p in config.pipelines.values()))
    for name, mistake in config.mistakes.items():
        if task_name(name) in sys.argv and task_name(name) not in ("ci.list", "ci.matrix"):
            raise UsageError(mistake)  # Invoke would stumble over the pipeline's flags first.
    return tasks


def checked(config: Config) -> Config:
    """Move each pipeline whose inputs cannot be flags to the configuration's `mistakes`."""
    mistakes = dict(config.mistakes)
    for name, pipeline in config.pipelines.items():
        try:
            check_inputs(pipeline)
        except UsageError as error:
            mistakes[name] = str(error)
    sound = {name: each for name, each in config.pipelines.items() if name not in mistakes}
    return replace(config, pipelines=sound, mistakes=mistakes)


def task_name(pipeline: str) -> str:
    """The name of a pipeline's task, as Invoke spells it."""
    return f"ci.{Collection().transform(pipeline)}"


def _show_suites(config: Config) -> None:
    rows = [("SUITE", "RUNNER", "FROM", "CHECKS")]
    for suite in sorted(config.suites.values(), key=lambda suite: suite.bundled):
        origin = "bundled" if suite.bundled else "project"
        axes = (f"{axis}={'|'.join(values)}" for axis, values in suite.matrix.axes.items())
        rows.append(
            (suite.name, suite.runner, origin, " ".join([suite.description, *axes]).strip())
        )
    console.table(rows)
    built_in = ("|".join(map(str, axis)) for axis in (PYTHONS, device_kinds(), ABIS))
    console.say("\nnox sessions: SUITE, SUITE-PYTHON and SUITE-PYTHON(DEVICE-abiN)")
    console.say("  PYTHON {}, DEVICE {}, N {}\n".format(*built_in))


def _task_of(config: Config, pipeline: Pipeline) -> AnyTask:
    def run(flags: PipelineFlags) -> int:
        from rigrun.pipeline.run import run_pipeline

        return run_pipeline(config, pipeline, flags)

    run.__doc__ = pipeline.description or f"Run {', '.join(pipeline.all_suites)}."
    return task(flags_of(pipeline), name=pipeline.name)(run)
