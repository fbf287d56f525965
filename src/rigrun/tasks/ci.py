"""`ci.list`, `ci.matrix`, and `ci.NAME` for each pipeline."""

from typing import Annotated

from invoke import Collection

from rigrun.base import console
from rigrun.config.devices import device_kinds
from rigrun.config.flags import about
from rigrun.config.pipelines import Pipeline
from rigrun.config.schema import Config
from rigrun.config.values import ABIS, PYTHONS, Positive, Record
from rigrun.pipeline.flags import PipelineFlags, flags_of
from rigrun.tasks.define import AnyTask, task


class MatrixFlags(Record, frozen=True):
    """Each takes several values with commas between."""

    suites: Annotated[str | None, about("Default: the project's own, else the bundled.")] = None
    python: Annotated[str | None, about("Versions, or all. Default: this one.")] = None
    device: Annotated[str | None, about("Kinds, or all. Default: the suite's, else cpu.")] = None
    abi: Annotated[str, about("0, 1 or all (1).")] = "1"
    shards: Annotated[Positive, about("Jobs for each cell (1).")] = 1


def collection(config: Config) -> Collection:
    @task(Record, name="list")
    def list_(_flags: Record) -> None:
        """Show the suites and pipelines."""
        rows = [("SUITE", "RUNNER", "FROM", "CHECKS")]
        for suite in sorted(config.suites.values(), key=lambda suite: suite.bundled):
            origin = "bundled" if suite.bundled else "project"
            rows.append((suite.name, suite.runner, origin, suite.description))
        console.table(rows)
        axes = ("|".join(map(str, axis)) for axis in (PYTHONS, device_kinds(), ABIS))
        console.say("\nnox sessions: SUITE, SUITE-PYTHON and SUITE-PYTHON(DEVICE-abiN)")
        console.say("  PYTHON {}, DEVICE {}, N {}\n".format(*axes))
        lines = [
            (f"ci.{tasks.transform(pipeline.name)}", ", ".join(pipeline.all_suites))
            for pipeline in config.pipelines.values()
        ]
        console.table([("PIPELINE", "SUITES"), *lines])

    @task(MatrixFlags)
    def matrix(flags: MatrixFlags) -> None:
        """Print cells as a GitHub Actions matrix."""
        from rigrun.plan.matrix import show

        show(config, flags.suites, flags.python, flags.device, flags.abi, flags.shards)

    tasks = Collection(list_, matrix, *(_task_of(config, p) for p in config.pipelines.values()))
    return tasks


def _task_of(config: Config, pipeline: Pipeline) -> AnyTask:
    def run(flags: PipelineFlags) -> int:
        from rigrun.pipeline.run import run_pipeline

        return run_pipeline(config, pipeline, flags)

    run.__doc__ = pipeline.description or f"Run {', '.join(pipeline.all_suites)}."
    return task(flags_of(pipeline), name=pipeline.name)(run)
