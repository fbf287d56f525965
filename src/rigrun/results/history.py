"""What earlier runs of a cell taught. It is a cache: losing it costs only time."""

import hashlib
import statistics
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from rigrun.base import files, secrets, text
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError
from rigrun.config.decode import FORMAT
from rigrun.config.values import Count
from rigrun.model.case import Demand, Test, scopes
from rigrun.model.run import Run

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

_UNKNOWN_SECONDS = 0.001
_MOST_TESTS = 500_000


class History(msgspec.Struct, frozen=True):
    """Tests are stored under their ids with secrets masked."""

    format: int = FORMAT
    durations: dict[str, Seconds] = {}
    failed: frozenset[str] = frozenset()
    forks: bool | None = None
    reads: tuple[str, ...] = ()
    peak_mib: Count = 0
    """Of device memory."""
    host_mib: Count = 0
    demands: dict[str, Demand] = {}
    share: Count = 0
    """All from `forks` on are as the `Observed` event describes them."""
    cell: str = ""
    cwd: str = ""
    shared: str = ""
    """These three are for `history.show`: whose file this is, and the last `--history` it had."""

    @classmethod
    def merged(cls, layers: Iterable["History"]) -> "History":
        """What the layers have measured. A later one outranks an earlier for the tests it has."""
        known = cls()
        for layer in layers:
            kept = {k: v for k, v in known.demands.items() if k not in layer.durations}
            known = cls(
                durations=known.durations | layer.durations,
                demands=kept | layer.demands,
                share=layer.share,
                forks=known.forks if layer.forks is None else layer.forks,
                reads=known.reads if layer.forks is None else layer.reads,
                peak_mib=_peak(known.peak_mib, layer.peak_mib),
                host_mib=_peak(known.host_mib, layer.host_mib),
            )
        return known

    def estimate(self, tests: Iterable[str]) -> dict[str, float]:
        """Each test's duration. A new test is taken for an average one."""
        usual = statistics.fmean(self.durations.values() or [_UNKNOWN_SECONDS])
        return {test: self.durations.get(secrets.mask(test), usual) for test in tests}

    def demands_of(self, tests: Iterable[str]) -> dict[str, Demand]:
        found = ((test, self.demands.get(secrets.mask(test))) for test in tests)
        return {test: demand for test, demand in found if demand}

    def has_failed(self, test: Test) -> bool:
        """A file or a folder that could not be collected stands for all its tests."""
        return not self.failed.isdisjoint({secrets.mask(test.file), *scopes(secrets.mask(test.id))})

    def after(self, run: Run) -> "History":
        """This history with a run added. Tests that the run did not have keep their record."""
        durations, failed, ran = dict(self.durations), set(), set()
        for case in run.cases:
            test = secrets.mask(case.parent or case.id)
            if self.failed:
                ran |= {secrets.mask(case.file), *scopes(test)}
            if case.bad:
                failed.add(test)
            if not (case.missing or case.parent):
                durations.pop(test, None)  # The oldest are the first to be forgotten.
                durations[test] = max(0, round(case.seconds, 4))
        seen = run.observed
        durations = dict(list(durations.items())[-_MOST_TESTS:])
        demands = self.demands | {secrets.mask(k): v for k, v in (seen.demands or {}).items()}
        return History(
            durations=durations,
            demands={k: v for k, v in demands.items() if k in durations and v != Demand()},
            share=self.share if seen.share is None else seen.share,
            failed=self.failed - ran | failed,
            forks=self.forks if seen.forks is None else seen.forks,
            reads=self.reads if seen.reads is None else seen.reads,
            peak_mib=_peak(self.peak_mib, seen.device_mib),
            host_mib=_peak(self.host_mib, seen.host_mib),
        )


def _peak(before: int, seen: int | None) -> int:
    """It falls by steps, so that a run of a few tiny tests does not crowd the next full run."""
    return before if seen is None else max(seen, before // 2)


def locate(*identity: object) -> Path:
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    return folder() / f"{digest}.json"


def folder() -> Path:
    return files.cache_dir() / "history"


def saved_at(path: Path) -> float:
    """Zero if it has not been."""
    with suppress(OSError):
        return path.stat().st_mtime
    return 0


def load(path: Path) -> History:
    with suppress(OSError, ValueError, RecursionError):
        history = msgspec.json.decode(path.read_bytes(), type=History)
        if history.format == FORMAT:
            return history
    return History()


def record(run: Run, path: Path, shared: str = "") -> None:
    """Add a run to what is stored now, which another shard may have changed since it was loaded."""
    try:
        with files.locked(path.parent), files.replacing(path) as file:
            before = load(path)
            names = map(text.shown, (run.header.cell, run.header.cwd, shared or before.shared))
            cell, cwd, shared = names
            after = replace(before.after(run), cell=cell, cwd=cwd, shared=shared)
            file.write(msgspec.json.encode(after).decode())
    except (MachineError, UnicodeError) as error:
        log.warning("the history was not saved: %s", error)
