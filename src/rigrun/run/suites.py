"""Run the suites that a command names: one as a cell, several as a flow, or on a cluster."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rigrun.base import console
from rigrun.config.flags import RunFlags, apply
from rigrun.config.schema import Config, Suite
from rigrun.gate.summary import Report
from rigrun.model.events import Planned
from rigrun.plan.cell import Request, output_root
from rigrun.plan.describe import describe as describe_cell
from rigrun.run import flow, sharded, unreported
from rigrun.run.cell import run_cell
from rigrun.supervisor.pool import Pool


def run_suites(
    config: Config, suites: Sequence[Suite], flags: RunFlags, command: tuple[str, ...] = ()
) -> int:
    """Returns the exit code. `command` is as a `Request` describes it."""
    requests = [Request(config, apply(flags, suite), flags, command=command) for suite in suites]
    if flags.dry_run:
        describe(requests)
        return 0
    if unreported.is_wanted(flags, suites):
        return unreported.run(requests)
    return execute(requests).summary.exit_code


def describe(requests: Sequence[Request]) -> None:
    """Print what `execute` would do."""
    name, folder, _ = _place(requests)
    if requests[0].flags.slurm:
        _submission(requests, name).describe(folder)
        return
    for request in requests:
        shown = replace(request, parent=folder) if len(requests) > 1 else request
        console.say("\n".join(describe_cell(shown)))


def execute(requests: Sequence[Request], pool: Pool | None = None) -> Report:
    """The requests differ only in their suites."""
    flags = requests[0].flags
    if len(requests) == 1 and not flags.slurm:
        with ExitStack() as afterwards:
            return run_cell(requests[0], afterwards, pool)
    name, folder, fallback = _place(requests)
    with flow.start(name, flags, folder, fallback) as several:
        with several.journal.blaming():
            several.journal.write(Planned(tuple(request.suite.name for request in requests)))
            if flags.slurm:
                sharded.run(_submission(requests, name), several)
            else:
                several.run_cells(requests, together=flags.overlap)
        return several.end()


def _place(requests: Sequence[Request]) -> tuple[str, Path, Path]:
    """A flow's name, its folder, and the start of the name of another if that one is busy."""
    first, flags = requests[0], requests[0].flags
    if len(requests) == 1:
        name = first.name(first.suite.device, flags.python, flags.abi)
        return name, first.folder(name), first.folder(name)
    root = output_root(flags)
    return ",".join(request.suite.name for request in requests), root, root / "run"


def _submission(requests: Sequence[Request], name: str) -> sharded.Submission:
    first, suites = requests[0], [request.suite for request in requests]
    command = first.command or ("rigrun", "run", ",".join(suite.name for suite in suites))
    return sharded.Submission(first.config, name, suites, first.flags, command)
