"""Read what the jobs of an array left on the shared file system."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rigrun.base import deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import UsageError
from rigrun.cluster import CLUSTER
from rigrun.cluster.protocol import Task
from rigrun.gate.summary import Summary
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.model.span import Span
from rigrun.process import logs
from rigrun.results import journal

_CACHE_SECONDS = 60
"""How long NFS may take to show one machine's file to another."""


@dataclass
class Found:
    """What all the shards hold."""

    cells: list[Run] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """Those outside the cells, such as a failed set-up or a lost job."""
    linked: list[str] = field(default_factory=list)
    """The jobs' own logs. These, and those of `problems`, are whole paths."""
    ids: tuple[str, ...] = ()
    """Of every run that was read."""
    spans: list[Span] = field(default_factory=list)
    """Those outside the cells: each job's wait in the queue, and its pipeline's steps."""


def remove_earlier(folder: Path) -> None:
    """Remove what earlier submissions wrote, and leave any file that a test or a person did."""
    for submission in folder.glob("[0-9a-f]" * 12):
        for log in submission.glob("shard-*.log"):
            log.unlink()
        for inner in sorted([submission, *submission.rglob("*")], reverse=True):
            if inner.is_dir() and not inner.is_symlink():
                journal.remove_run(inner)
                with suppress(OSError):
                    inner.rmdir()


def await_reports(folder: Path, tasks: Mapping[int, Task]) -> None:
    deadline = Deadline.after(_CACHE_SECONDS)
    for index in (index for index, task in tasks.items() if task.state == "succeeded"):
        while not (_summary(folder / f"shard-{index}") or deadline.passed):
            deadlines.sleep(1)


def read(folder: Path, tasks: Mapping[int, Task], submitted: float, *, given_up: bool) -> Found:
    """If this process has `given_up` on the array, unfinished jobs are not reported as lost."""
    found = Found()
    for index, task in tasks.items():
        shard, label = folder / f"shard-{index}", f"shard {index}/{len(tasks)}"
        runs, problems = _journals(shard, (index, len(tasks)))
        found.ids += tuple(run.header.run for run in runs)
        found.cells += [run for run in runs if not run.header.root]
        found.spans += (replace(span, shard=index) for span in _spans(runs, submitted))
        roots = [run.with_logs(run.locate) for run in runs if run.header.root]
        log, summary = folder / f"shard-{index}.log", _summary(shard)
        found.linked += [str(log), *(path for root in roots for path in root.linked)]
        if not (summary and task.ran_to_its_end) or summary.verdict == "cancelled":
            if not given_up:
                found.problems.append(
                    _lost(f"{label} was lost: {CLUSTER.NAME} says {task.words}", log)
                )
            continue
        if task.state == "failed" and summary.verdict in ("passed", "skipped"):
            problems.append(
                Problem(f"its report says passed, but {CLUSTER.NAME} says {task.words}")
            )
        ids = {run.header.run for run in runs}
        if lost := [cell.header.cell for cell in summary.cells if cell.header.run not in ids]:
            problems.append(Problem(f"the journal of {text.sample(lost)} is missing"))
        for root in roots:
            problems += root.problems
        found.problems += [problem.saying(f"{label}: {problem.text}") for problem in problems]
    return found


def _spans(runs: Sequence[Run], submitted: float) -> Iterator[Span]:
    """A job that left no journal is taken to have waited until now."""
    started = min((run.header.started for run in runs), default=time.time())
    yield Span("queue", f"wait for {CLUSTER.NAME}").between(submitted, started)
    for root in (run for run in runs if run.header.root):
        yield from root.with_logs(root.locate).spans


def _journals(folder: Path, shard: tuple[int, int]) -> tuple[list[Run], list[Problem]]:
    runs, problems = [], []
    for path in sorted(folder.rglob(journal.NAME)):
        try:
            run = journal.read(path)
        except UsageError as error:
            problems.append(Problem(str(error)))
            continue
        if run.header.shard == shard:  # Any other is that of a rigrun which a test started.
            runs.append(run)
    return runs, problems


def _summary(folder: Path) -> Summary | None:
    try:
        return msgspec.json.decode((folder / journal.SUMMARY).read_bytes(), type=Summary)
    except (OSError, ValueError):
        return None


def _lost(what: str, log: Path) -> Problem:
    if not log.exists():
        why = f"it never started, or its node cannot see {log.parent}"
        return Problem(f"{what}; it wrote no log: {why}")
    output = logs.excerpt(log)
    last = text.last_lines(output, 1) or "(it is empty)"
    return Problem(f"{what}; its log ends: {last}").showing(output, (str(log),))
