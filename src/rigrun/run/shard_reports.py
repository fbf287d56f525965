"""Read what a job array's shards left on the shared file system, and judge it as a whole."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rigrun.base import text
from rigrun.base.errors import UsageError
from rigrun.cluster.slurm import Task
from rigrun.gate import gather
from rigrun.gate.judge import Policy, judge
from rigrun.gate.policy import Standard
from rigrun.gate.summary import Report, Summary
from rigrun.model.events import Problem, Run
from rigrun.process import logs
from rigrun.results import journal, junit_out

FOLDER = "slurm"
"""In the output folder. It holds a folder for the submission, and that one for each shard."""

_CACHE_SECONDS = 60
"""How long NFS may take to show one machine's file to another."""
_MISSING = re.compile(r"shard \d+/\d+ is missing")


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
    deadline = time.monotonic() + _CACHE_SECONDS
    for index in (index for index, task in tasks.items() if task.state == "COMPLETED"):
        while not _summary(folder / f"shard-{index}") and time.monotonic() < deadline:
            time.sleep(1)


def read(
    folder: Path, tasks: Mapping[int, Task], failure: Problem | None
) -> tuple[list[Run], list[Problem]]:
    """Every cell's run in every shard, and what went wrong outside them.

    `failure` is why the submitter gave up, if it did.
    """
    runs, problems = [], [failure] if failure else []
    for index, task in tasks.items():
        shard, label = folder / f"shard-{index}", f"shard {index}/{len(tasks)}"
        found, summary = [], _summary(shard)
        for path in sorted(shard.rglob(journal.NAME)):
            try:
                run = journal.read(path)
            except UsageError as error:
                problems.append(Problem(f"{label}: {error}"))
                continue
            if run.header.shard == (index, len(tasks)):  # Not one that a test started.
                found.append(run)
        # That Slurm stopped one job does not make the whole run a cancelled one.
        for run in () if failure else found:
            run.problems = [Problem(p.text) if p.exit_code > 128 else p for p in run.problems]
        runs += found
        finished = task.state in ("COMPLETED", "FAILED", "FORGOTTEN")
        if not (summary and finished) or summary.verdict == "cancelled":
            log = folder / f"shard-{index}.log"
            if not failure:
                problems.append(Problem(f"{label} was lost: Slurm says {task}; {_last_words(log)}"))
        elif task.state == "FAILED" and not summary.exit_code:
            problems.append(Problem(f"{label} passed by its report, but Slurm says {task}"))
        else:
            beyond = _beyond_cells(summary, found)
            problems += [Problem(f"{label}: {p.text}", p.exit_code) for p in beyond]
    return runs, problems


def _summary(folder: Path) -> Summary | None:
    try:
        return msgspec.json.decode((folder / "summary.json").read_bytes(), type=Summary)
    except (OSError, ValueError):
        return None


def _beyond_cells(summary: Summary, runs: Sequence[Run]) -> Iterator[Problem]:
    """Such as a failed set-up. The cells' own problems are found again, on the whole."""
    cells = filter(None, (_summary(Path(run.folder)) for run in runs))
    theirs = tuple(problem.text for cell in cells for problem in cell.problems)
    yield from (problem for problem in summary.problems if not problem.text.endswith(theirs))
    for cell in summary.cells:
        if cell.header.shard and cell.header.run not in {run.header.run for run in runs}:
            yield Problem(f"the journal of {cell.header.cell} is missing")


def _last_words(log: Path) -> str:
    if not log.exists():
        return f"it wrote no log: it never started, or its node cannot see {log.parent}"
    return f"{log} ends: {text.last_lines(logs.excerpt(log), 1) or '(it is empty)'}"


def merge(
    shards: Sequence[Run], outside: Sequence[Problem], rules: Mapping[str, Standard], update: bool
) -> list[Report]:
    """A report for each cell. With `update`, the metrics of a whole cell become its baseline."""
    reports = []
    for run in gather.join_shards(shards):
        own = rules.get(run.header.suite)
        policy = own.policy if own else Policy()
        if outside:
            # What kept a shard from running, such as a failed set-up, decides the exit code.
            code = min(problem.exit_code for problem in outside)
            run.problems = [
                Problem(p.text, code) if _MISSING.fullmatch(p.text) else p for p in run.problems
            ]
        elif own and update:
            policy = own.updated_by(run)
        junit_out.write_requested([run])  # Each shard has overwritten it with its own part.
        reports.append(judge(run, policy))
    return reports
