"""`rigrun explain OUT`, from the folder to explained.json."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rigrun.base import console, deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import UsageError
from rigrun.config.explain import Explain
from rigrun.config.load import load
from rigrun.config.schema import Config
from rigrun.explain import failures, folder, git, requests, versions
from rigrun.explain.cell_queue import CellQueue
from rigrun.explain.folder import Recorded
from rigrun.results import journal

InPipeline = Callable[[Config, Sequence[Recorded], CellQueue], None]
"""Sets up the pipeline that ran these cells, and hands their requests to the queue."""


def run(out: Path, asked: Explain, in_pipeline: InPipeline) -> None:
    limit = Deadline.after(asked.budget, "the budget of {} ran out")
    out = out.resolve()
    paths = folder.journals(out)
    if not os.access(out, os.W_OK):
        raise UsageError(f"explained.json cannot be written in {out}; explain a copy of it")
    with _claimed({out, *(path.parent for path in paths)}), deadlines.uninterrupted():
        cells = folder.cells(paths)
        _check_only(asked.only, cells)
        _check_good_ends(asked, cells)
        queue = CellQueue(cells, asked, limit)
        for group in _in_groups(queue.waiting):
            with queue.trying(group), requests.working_in(requests.place_of(group[0])) as config:
                deadlines.check()
                if group[0].requested.pipeline:
                    in_pipeline(config, group, queue)
                else:
                    queue.explain(group[0], requests.rebuilt(group[0], config))
        deadlines.check()
        for problem in dict.fromkeys(p.text for cell in cells for p in cell.run.problems):
            console.say(f"note: not a test's failure, so not explained: {text.first_line(problem)}")
        with deadlines.cleaning_up():
            queue.conclude(out)


@contextmanager
def _claimed(folders: set[Path]) -> Iterator[None]:
    """Keep runs out of these folders, except the pipeline that this command is a step of."""
    with ExitStack() as stack:
        for each in sorted(each for each in folders if not folder.is_our_pipelines(each)):
            try:
                stack.enter_context(journal.claimed(each))
            except journal.FolderBusy:
                raise UsageError(
                    f"a run, or another explain, is still going in {each}; wait for its end"
                ) from None
        yield


def _check_only(only: Sequence[str], cells: Sequence[Recorded]) -> None:
    for name in only:
        if not any(failures.chosen(cell.run, [name]) for cell in cells):
            failed = [case.id for cell in cells for case in failures.chosen(cell.run, ())]
            others = text.sample([*dict.fromkeys(failed)], 5) or "none"
            raise UsageError(f"--only: {name!r} did not fail in this run; these did: {others}")


def _check_good_ends(asked: Explain, cells: Sequence[Recorded]) -> None:
    if asked.good is not None:
        for place in dict.fromkeys(map(requests.place_of, cells)):
            git.required(asked.good, str(place), load(place).root)
    if asked.good_torch is not None:
        versions.parse(asked.good_torch)
    if asked.build and not (asked.good or asked.good_torch):
        raise UsageError("--build is for other commits or versions; give --good or --good-torch")


def _in_groups(cells: Sequence[Recorded]) -> list[list[Recorded]]:
    """The cells of one pipeline share a container and a set-up."""
    groups: dict[object, list[Recorded]] = {}
    for cell in cells:
        asked = cell.requested
        key = (asked.pipeline, asked.flags, cell.run.header.cwd) if asked.pipeline else cell
        groups.setdefault(key, []).append(cell)
    return list(groups.values())
