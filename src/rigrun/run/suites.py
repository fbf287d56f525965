"""Run the suites that a command names: one as a cell, several as a flow, or on a cluster."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rigrun.base import console, secrets
from rigrun.ci import trigger
from rigrun.config.flags import RunFlags, apply
from rigrun.config.schema import Config, Suite
from rigrun.gate.summary import Report
from rigrun.model.events import Planned
from rigrun.plan import axes
from rigrun.plan.cell import Request, output_root
from rigrun.plan.describe import describe as describe_cell
from rigrun.run import flow, sharded, unreported
from rigrun.run.cell import run_cell
from rigrun.supervisor.pool import Pool


def run_suites(
    config: Config, suites: Sequence[Suite], flags: RunFlags, command: tuple[str, ...] = ()
) -> int:
    """Returns the exit code. `command` is as a `Request` describes it."""
    suites = axes.expand(suites, flags)
    if flags.in_foreground:
        suites = [first_of(suites)]
    secrets.learn_within(config.secrets, suites)
    requests = [Request(config, apply(flags, suite), flags, command=command) for suite in suites]
    if flags.dry_run:
        describe(requests)
        return 0
    if unreported.is_wanted(flags, suites):
        return unreported.run(requests)
    return execute(requests).summary.exit_code


def first_of(combinations: Sequence[Suite]) -> Suite:
    """A debugger is opened on one cell."""
    if len(combinations) > 1:
        console.say(f"note: this is {combinations[0].label}; --axis chooses another", "yellow")
    return combinations[0]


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
            several.journal.write(Planned(tuple(request.suite.label for request in requests)))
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
    return _names(requests), root, root / "run"


def _names(requests: Sequence[Request]) -> str:
    return ",".join(dict.fromkeys(request.suite.name for request in requests))


def _submission(requests: Sequence[Request], name: str) -> sharded.Submission:
    first, suites = requests[0], [request.suite for request in requests]
    command = first.command or ("rigrun", "run", _names(requests))
    # A job must know a pull request, and it gets only some of the CI service's variables.
    shares = any(suite.history for suite in suites)
    facts = trigger.read(Path(first.config.root)).variables() if shares else {}
    return sharded.Submission(first.config, name, suites, first.flags, command, facts)
