"""Where a report's time went, as page/timeline.js draws it. This package only computes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from rigrun.base import text
from rigrun.gate.summary import Report
from rigrun.model.run import Run
from rigrun.report.timeline import parts, waste
from rigrun.report.timeline.bars import Bar, Track, tracks_of
from rigrun.report.timeline.clock import Clock
from rigrun.report.timeline.parts import Part
from rigrun.report.timeline.waste import Waste

_SAME_SECONDS = 0.1


class Lane(msgspec.Struct, frozen=True):
    """The steps and phases of a flow or a cell; or, with a `worker`, its starts and attempts."""

    name: str
    bars: list[Bar]
    cell: int | None
    """Its run's place in the report. A flow that passed has none."""
    shard: int
    worker: int | None = None
    devices: tuple[str, ...] = ()


class Timeline(msgspec.Struct, frozen=True):
    """The bars are by a `Clock`. The page adds one for each verdict, by `start` and `cuts`."""

    start: float
    cuts: list[tuple[float, float]]
    seconds: float
    parts: list[Part]
    lanes: list[Lane]
    side_by_side: bool
    """Whether cells or shards ran at the same time, so that a number does not name one worker."""
    waste: Waste | None
    remarks: list[str]


def of(report: Report, link: Callable[[Run, str], str]) -> Timeline | None:
    """None if no run says when anything happened. `link` gives the address of a run's log."""
    cells = {id(run): index for index, run in enumerate(report.runs)}
    runs = [*(root.run for root in report.quiet_roots), *report.runs]
    runs.sort(key=lambda run: not run.header.root)
    tracks = [track for run in runs if run.header.started for track in tracks_of(run)]
    if not any(track.work or track.steps for track in tracks):
        return None
    clock = Clock(tracks)
    if clock.seconds <= 0:
        return None
    shares = parts.of(tracks, clock)
    testing = sorted((b.start, b.end) for t in tracks for b in t.phases if b.kind == "tests")
    side_by_side = any(later[0] < earlier[1] for earlier, later in pairwise(testing))
    return Timeline(
        clock.start,
        clock.cuts,
        clock.seconds,
        shares,
        [lane for t in tracks for lane in _lanes(t, cells.get(id(t.run)), clock, link)],
        side_by_side,
        waste.largest(shares, tracks, clock.seconds, side_by_side=side_by_side),
        list(_remarks(runs, clock, report.summary.seconds)),
    )


def _lanes(
    track: Track, cell: int | None, clock: Clock, link: Callable[[Run, str], str]
) -> Iterator[Lane]:
    steps = [replace(bar, log=bar.log and link(track.run, bar.log)) for bar in track.steps]
    if bars := clock.bars([*track.phases, *steps]):
        yield Lane(track.name, bars, cell, track.shard)
    for (worker, devices), own in track.besides.items():
        yield Lane(track.name, clock.bars(own), cell, track.shard, worker, devices)


def _remarks(runs: Sequence[Run], clock: Clock, verdict_seconds: float) -> Iterator[str]:
    """Why the timeline's total is not the time in the verdict, where it is not."""
    verdict = text.duration(verdict_seconds)
    if any(run.header.started and not run.seconds for run in runs):
        yield "A run that was killed, or is still going, is shown up to its last record."
    elif abs(clock.seconds + clock.stopped - verdict_seconds) > _SAME_SECONDS:
        yield (
            f"This is the time in which any of these runs was going. The verdict's {verdict} adds"
            " up the cells, each by its longest shard."
        )
    if clock.stopped > _SAME_SECONDS:
        yield (
            f"The run was stopped for {text.duration(clock.stopped)} before it was resumed."
            f" That is left out here, and counts in the verdict's {verdict}."
        )
