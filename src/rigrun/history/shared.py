"""A run's two visits to the shared history: before its tests, and after them.

Neither can fail the run. What goes wrong becomes one note.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import deadlines, secrets
from rigrun.base.deadlines import Deadline
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError, NoAnswer
from rigrun.config.upload import Upload
from rigrun.history import archive, checkout, marks, record
from rigrun.history.archive import Archive
from rigrun.history.record import Record, Stamp
from rigrun.history.table import Result, Table
from rigrun.model.case import Case
from rigrun.model.events import Emit, Header, Marked, Note
from rigrun.model.run import Run
from rigrun.plan.cell import Cell, output_root
from rigrun.results.history import History

_SECONDS = 10
"""For each of learning, marking and writing."""
_GRACE_SECONDS = 1
"""After a cancellation."""
_PAUSE_SECONDS = 300

# However many records there are, a run reads no more than these allow.
_RECORDS_TO_LEARN, _RESULTS_TO_LEARN = 50, 100_000
_RECORDS_TO_MARK, _RESULTS_TO_MARK = 500, 1_100_000

_paused: dict[str, Deadline] = {}
"""The addresses that gave a cell no answer at all. The next cells do not wait again."""


class SharedHistory:
    """What one cell reads from a store, and adds to it."""

    def __init__(self, address: Upload, cell: Cell, header: Header, root: Path) -> None:
        self.address, self._folder = address, record.folder_of(cell.name)
        self._checkout = found = checkout.find(root, output_root(cell.flags))
        self._writes = not (cell.suite.history_read_only or found.pull_request)
        self._stamp = Stamp(
            run=header.run,
            started=header.started,
            commit=secrets.mask(found.commit),
            branch=secrets.mask(found.branch),
            modified=found.modified,
            host=header.host,
            device=header.device,
            model=header.model,
            torch=header.torch,
            shard=header.shard,
        )
        self._known = History()
        self._faults: dict[str, BaseException] = {}
        """By their consequence: "not read" or "not written"."""
        self._unreadable: set[str] = set()
        log.info("history: %s, %s", found, "to be written" if self._writes else "only to be read")

    def learn(self, local: History, saved: float) -> History:
        """The newest records, and the `local` history in its place by the time it was `saved`."""
        records: list[Record] = []
        with self._noting("not read"):
            visit = self._visit()
            if not (names := visit.names(self._folder)) and not self._writes:
                raise MachineError(f"it has no record of {self._folder}")  # It may be misspelt.
            records.extend(self._enough(visit, names))  # What came before a fault is kept.
        # What was measured on this model of device outranks what is newer.
        layers = [
            ((r.stamp.model == self._stamp.model, r.stamp.started), r.as_history()) for r in records
        ]
        layers += [((True, saved), local)] if saved else []
        self._known = History.merged([layer for _, layer in sorted(layers, key=lambda x: x[0])])
        log.info("history: %d records, %d tests", len(records), len(self._known.durations))
        return replace(self._known, failed=local.failed)

    def conclude(self, run: Run, emit: Emit, resumed: Sequence[Case]) -> None:
        """Mark the run's failures, and add its record, without the cases of earlier attempts."""
        results = self._mark(run, emit)
        earlier = {case.id for case in resumed}
        run = replace(run, cases=[case for case in run.cases if case.id not in earlier])
        if self._writes and any(map(record.counts, run.cases)):
            since = {t: marks.failing_since(r, self._stamp.branch) for t, r in results.items()}
            self._write(record.of(run, self._stamp, self._known, since))
        unanswered = sum(isinstance(fault, NoAnswer) for fault in self._faults.values())
        if unanswered == (2 if self._writes else 1):  # No visit got an answer.
            why = "no answer to an earlier cell"
            _paused[self.address.to] = Deadline.after(_PAUSE_SECONDS, why)
        if note := self._note():
            emit(Note(note))

    def _mark(self, run: Run, emit: Emit) -> dict[str, list[Result]]:
        """Returns the earlier results of the tests that have failed."""
        failures = [case for case in run.cases if case.bad and record.counts(case)]
        if not failures or self._faults or deadlines.cancelled():
            return {}
        stored = {case.id: secrets.mask(case.id) for case in failures}
        tests, base = set(stored.values()), ""
        table = Table(tests, [stored[case.id] for case in failures if case.uncollected])
        with self._noting("not read"), deadlines.cleaning_up(_GRACE_SECONDS):
            base = self._look_back(table, tests, len(run.cases) + run.selected.elsewhere)
        results = {test: table.results(test) for test in tests}
        said = {id_: marks.of(results[test], base) for id_, test in stored.items()}
        if said := {id_: words for id_, words in said.items() if words}:
            emit(Marked(said))
        return results

    def _write(self, new: Record) -> None:
        with self._noting("not written"), deadlines.cleaning_up(_GRACE_SECONDS):
            visit = self._visit()
            visit.add(new)
            visit.prune(self._folder)

    def _look_back(self, table: Table, tests: set[str], suite_size: int) -> str:
        """Fill the table, and return the base branch."""
        visit = self._visit()
        names = visit.names(self._folder)
        bases = (b for b in self._checkout.bases if any(record.is_on(n, b) for n in names))
        base = secrets.mask(next(bases, ""))
        most = max(_RESULTS_TO_MARK, marks.RUNS * suite_size)
        # An earlier attempt at this run, which `--resume` goes on with, is not an earlier run.
        seen = {self._stamp.run}
        for found in visit.read(self._folder, names[:_RECORDS_TO_MARK]):
            if found.stamp.run != self._stamp.run:
                seen.add(found.stamp.run)
                table.add(found)
            if table.size >= most or all(len(table.seconds(t)) >= marks.RUNS for t in tests):
                break
        # Other branches may have crowded the base branch out of those.
        on_base = [name for name in names if base and record.is_on(name, base)]
        for found in self._enough(visit, on_base):
            if found.stamp.run not in seen:
                table.add(found)
        return base

    def _enough(self, visit: Archive, names: Sequence[str]) -> Iterator[Record]:
        """As many of the newest records as cover the suite. One may be of only a few tests."""
        results, tests = 0, set[str]()
        for found in visit.read(self._folder, names[:_RECORDS_TO_LEARN]):
            yield found
            results += len(found.tests)
            tests.update(found.tests)
            if results >= max(_RESULTS_TO_LEARN, 3 * len(tests)):
                return

    def _visit(self) -> Archive:
        if (pause := _paused.get(self.address.to)) and not pause.passed:
            raise MachineError(pause.why)
        return Archive(self.address, _SECONDS, self._unreadable)

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (MachineError, deadlines.OutOfTime) as error:
            self._faults[what] = error

    def _note(self) -> str:
        parts = [archive.passed_over(self._unreadable)] if self._unreadable else []
        if self._faults:
            parts.append(f"{' and '.join(self._faults)}: {[*self._faults.values()][-1]}")
        return f"the history at {self.address.to}: {'; '.join(parts)}" if parts else ""
