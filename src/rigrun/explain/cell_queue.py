"""Explain the failures of several cells in turn, within one budget."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import console, deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.config.explain import Explain
from rigrun.explain import experiments, failures, output, requests, scratch
from rigrun.explain.failures import OUT_OF_TIME, Failure
from rigrun.explain.folder import Recorded
from rigrun.model import likeness
from rigrun.model.explanation import Explanation
from rigrun.model.problem import Problem
from rigrun.plan.cell import Request

_START_UPS = 10
"""A cell is not worth starting with less than so many times what it took to reach a test."""


class CellQueue:
    """The cells that have failures, each with a share of the time.

    The caller makes the request of each cell in `waiting`, hands it to `explain`, and at the end
    calls `conclude`.

    A failure that is in many cells has a whole share of the time in the first. All the other
    cells divide one more share, and go last.
    """

    def __init__(self, cells: Sequence[Recorded], asked: Explain, limit: Deadline) -> None:
        self.limit = limit
        self._all, self._asked, self._began = cells, asked, time.monotonic()
        self._failures = _failures_of(cells, asked.only)
        self._shares = _shares(self._failures)
        self.waiting = sorted(self._failures, key=lambda cell: self._shares[cell] < 1)
        """The cells with failures that have not had their turn, in the order to take them in."""
        self._found: dict[Recorded, list[Explanation]] = {}
        self._said: set[str] = set()

    def explain(self, cell: Recorded, request: Request, within: Path | None = None) -> None:
        """Trials write to a new folder `within` one that their container sees, if they have one."""
        own, limit = self._failures[cell], Deadline.after(self._seconds_for(cell), self.limit.why)
        with self.trying([cell]), deadlines.within(limit), scratch.folder(within) as parent:
            deadlines.check()
            count, seconds = text.plural(len(own), "failure"), text.duration(limit.left)
            console.say(f"{cell.run.header.cell}: explaining {count}, in at most {seconds}", "bold")
            for difference in requests.differences(cell, request):
                self._note(difference)
            request = requests.for_trials(request, cell, parent)
            header = requests.header_here(cell, request)
            own = [dataclasses.replace(each, header=header) for each in own]
            self._settle(cell, experiments.explain(request, own, self._asked))

    def _seconds_for(self, cell: Recorded) -> float:
        """Among very many cells, each share would be gone before its suite had been collected."""
        built = (span.end for span in cell.run.spans if span.kind == "environment")
        left, started = self.limit.left, max(built, default=cell.run.header.started)
        share = self._shares[cell] / sum(self._shares[each] for each in self.waiting)
        first_test = min((case.start for case in cell.run.cases if case.start), default=started)
        return max(left * share, min(left / 2, _START_UPS * (first_test - started)))

    @contextmanager
    def trying(self, cells: Iterable[Recorded]) -> Iterator[None]:
        """If this block is stopped, the reason is the evidence for the cells that still wait."""
        cells = list(cells)
        try:
            with deadlines.within(self.limit):
                yield
        except deadlines.OutOfTime:
            self._give_up(cells, OUT_OF_TIME)
        except Exception as error:  # One cell's trouble must not cost what the others have shown.
            why = Problem.of(error).text
            console.error(why)
            self._give_up(cells, failures.could_not_try(why))

    def _give_up(self, cells: Sequence[Recorded], why: str) -> None:
        for cell in (cell for cell in cells if cell in self.waiting):
            unknown = (each.unexplained for each in self._failures[cell])
            self._settle(cell, [replace(each, evidence=(why,)) for each in unknown])

    def _settle(self, cell: Recorded, found: list[Explanation]) -> None:
        self._found[cell] = output.merged([], found)
        self.waiting.remove(cell)

    def _note(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            console.say(f"note: {note}", "yellow")

    def conclude(self, out: Path) -> None:
        """Write explained.json and the pages, and show what is new."""
        self._give_up(list(self.waiting), OUT_OF_TIME)
        new = [each for cell in self._all for each in self._found.get(cell, ())]
        output.write(out, self._all, new, keep_earlier=bool(self._asked.only))
        output.show(out, self._all, new, time.monotonic() - self._began)


def _failures_of(cells: Sequence[Recorded], only: Sequence[str]) -> dict[Recorded, list[Failure]]:
    """Every shard has a case for a file that could not be collected. One of them is tried."""
    found: dict[Recorded, list[Failure]] = {}
    seen: set[tuple[str, str]] = set()
    for cell in (cell for cell in cells if failures.chosen(cell.run, only)):
        header = cell.run.header
        whole = header.cell if header.shard else header.run
        own = [each for each in failures.of(cell, only) if (whole, each.case.id) not in seen]
        seen.update((whole, each.case.id) for each in own)
        if own:
            found[cell] = own
    return found


def _shares(cells: dict[Recorded, list[Failure]]) -> dict[Recorded, float]:
    """Parameters are ignored, since an axis such as the dtype is often among them."""
    keys = {
        cell: [(each.case.id.partition("[")[0], likeness.signature(each.case)) for each in own]
        for cell, own in cells.items()
    }
    times = Counter(key for own in keys.values() for key in set(own))
    shares, seen = {}, set()
    for cell, own in keys.items():
        shares[cell] = sum(1 / times[key] if key in seen else 1 for key in own)
        seen.update(own)
    return shares
