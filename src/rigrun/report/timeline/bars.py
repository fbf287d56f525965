"""Turn a run's cases and spans into bars, each of which says what went on from when to when."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec.structs import replace

from rigrun.model.case import Case
from rigrun.model.run import Run
from rigrun.model.span import SpanKind

Kind = (
    SpanKind | Literal["retry", "second-run", "failed", "timeout", "cancelled", "between", "other"]
)
"""`failed` is a round under `repeat`. It is drawn apart, and counts as part of the tests."""

_START = attrgetter("start")
_BACK_TO_BACK = 0.05
"""A shorter gap between two tests of one worker counts as part of the tests."""


class Bar(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One thing that took time. The page reads its fields by their order."""

    kind: Kind
    start: float
    end: float
    row: int | None = None
    """For an attempt at a test, the place of the test's verdict among its run's cases."""
    name: str = ""
    log: str = ""


Place = tuple[int, tuple[str, ...]]
"""A worker's number, and its devices."""


@dataclass
class Track:
    """The time of one journal: a flow's, a cell's, or that of one shard of either."""

    run: Run
    shard: int
    start: float
    end: float
    cases: list[Case] = field(default_factory=list)
    """Those that say when they ran."""
    steps: list[Bar] = field(default_factory=list)
    """The spans that are no worker's."""
    besides: dict[Place, list[Bar]] = field(default_factory=lambda: defaultdict(list))
    """What workers did that has no verdict: starting, and other attempts."""
    work: list[Bar] = field(default_factory=list)
    """All that workers did, with tests that ran back to back as one bar."""
    phases: list[Bar] = field(default_factory=list)
    """What the time outside the steps is taken for, going by when the workers were at work."""

    @property
    def name(self) -> str:
        header = self.run.header
        shard = header.shard[0] if header.shard else self.shard
        return f"{header.cell} shard {shard}" if shard else header.cell

    @property
    def workers(self) -> set[int | None]:
        return {case.worker for case in self.cases} | {worker for worker, _ in self.besides}


def tracks_of(run: Run) -> list[Track]:
    """One, unless the run joins shards."""
    started = run.header.started
    tracks = {s.shard: Track(run, s.shard, s.start, s.end) for s in run.spans if s.kind == "shard"}
    # A flow on a cluster has the steps of its jobs beside its own.
    for shard in () if tracks else {0, *(span.shard for span in run.spans)}:
        tracks[shard] = Track(run, shard, started, started + run.seconds)
    for case in run.cases:
        if case.start and case.worker is not None:
            tracks[case.shard].cases.append(case)
    for case, bar in _attempts(run):
        tracks[case.shard].besides[case.worker or 0, case.devices].append(bar)
    for span in (span for span in run.spans if span.kind not in ("shard", "resume")):
        bar = Bar(span.kind, span.start, span.end, name=span.name, log=span.log)
        track = tracks[span.shard]
        bars = track.steps if span.worker is None else track.besides[span.worker, span.devices]
        bars.append(bar)
    for track in tracks.values():
        _complete(track, resumptions([run]))
    return [tracks[shard] for shard in sorted(tracks)]


def resumptions(runs: Iterable[Run]) -> list[float]:
    return sorted(span.start for run in runs for span in run.spans if span.kind == "resume")


def _attempts(run: Run) -> Iterator[tuple[Case, Bar]]:
    rows = {case.id: row for row, case in enumerate(run.cases)} if run.attempts else {}
    # The cases from a command's report stand for the command.
    parts = {case.parent: case for case in run.cases if case.parent} if run.attempts else {}
    for attempt in run.attempts:
        row = rows.get(attempt.id)
        verdict = parts.get(attempt.id) if row is None else run.cases[row]
        # An attempt becomes the verdict after all if the next one skips, or cannot take place.
        if attempt.start and not (verdict and verdict.start == attempt.start):
            if verdict and verdict.rate:
                usual: Kind = "failed" if attempt.bad else "tests"
            elif verdict and not (verdict.earlier or verdict.parent or verdict.missing):
                usual = "second-run"
            else:
                usual = "retry"
            start, name = attempt.start, attempt.id if row is None else ""
            yield attempt, Bar(_kind(attempt, usual), start, start + attempt.seconds, row, name)


def _kind(case: Case, usual: Kind) -> Kind:
    return case.fault if case.fault in ("timeout", "cancelled") else usual


def _complete(track: Track, resumed: Sequence[float]) -> None:
    """Work out the track's `work` and `phases`, and its end if it was killed."""
    by_worker: dict[int | None, list[Bar]] = defaultdict(list)
    for case in track.cases:
        bar = Bar(_kind(case, "tests"), case.start, case.start + case.seconds)
        by_worker[case.worker].append(bar)
    for (worker, _), bars in track.besides.items():
        by_worker[worker] += [replace(b, kind="tests") if b.kind == "failed" else b for b in bars]
    work = [bar for bars in by_worker.values() for bar in _joined(bars)]
    # A report that was read from JUnit says only when the tests as a whole began and ended.
    track.work = sorted(work or [b for b in track.steps if b.kind == "tests"], key=_START)
    track.steps = sorted((bar for bar in track.steps if bar.kind != "tests"), key=_START)
    if track.end <= track.start:
        track.end = max([track.start, *(bar.end for bar in (*track.work, *track.steps))])
    if not track.run.header.root and (track.work or track.steps):
        track.phases = _phases(track, resumed)


def _joined(bars: Iterable[Bar]) -> list[Bar]:
    joined: list[Bar] = []
    for bar in sorted(bars, key=_START):
        last = joined[-1] if joined else None
        if last and last.kind == bar.kind == "tests" and bar.start - last.end < _BACK_TO_BACK:
            joined[-1] = Bar("tests", last.start, max(last.end, bar.end))
        else:
            joined.append(bar)
    return joined


def _phases(track: Track, resumed: Sequence[float]) -> list[Bar]:
    """The tests, once for each time that the run was started, and start-up and teardown around."""
    attempts = (list(own) for _, own in groupby(track.work, lambda b: bisect(resumed, b.start)))
    phases = [Bar("tests", own[0].start, max(bar.end for bar in own)) for own in attempts]
    reached = track.start
    for bar in sorted([*track.steps, *phases], key=_START):
        phases.append(Bar("start-up", reached, bar.start))
        reached = max(reached, bar.end)
    phases.append(Bar("teardown", reached, track.end))
    return sorted((bar for bar in phases if bar.end > bar.start), key=_START)
