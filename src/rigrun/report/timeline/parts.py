"""Divide a run's time into parts that add up to it.

Each moment goes to what the workers were doing; if nothing, to the steps that were running; and if
none was, to the phase that the cell was in. Where several things went on at once, they share the
moment equally. So a retry on one of four busy workers costs a quarter of its length.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from rigrun.base import text
from rigrun.report.timeline.bars import Bar, Kind, Track
from rigrun.report.timeline.clock import Clock

TITLES: dict[Kind, str] = {
    "queue": "Waiting in the queue",
    "devices": "Waiting for devices",
    "container": "Starting the container",
    "set-up": "Set-up",
    "environment": "Preparing the environment",
    "start-up": "Start-up and collection",
    "worker": "Starting workers",
    "tests": "Tests",
    "retry": "Attempts that were retried",
    "second-run": "Attempts before a second run",
    "timeout": "Tests that timed out",
    "cancelled": "Tests that were cancelled",
    "between": "Between tests",
    "explain": "Explaining failures",
    "upload": "Upload",
    "teardown": "Teardown",
    "other": "Reports, and all else",
}
_COUNTED: dict[Kind, str] = {
    "worker": "start",
    "retry": "attempt",
    "second-run": "attempt",
    "timeout": "attempt",
    "cancelled": "test",
}
_NAMES_SHOWN = 3


class Part(msgspec.Struct, frozen=True):
    """The share of the run's time that went to one kind of thing."""

    kind: Kind
    title: str
    seconds: float
    detail: str
    """Its longest steps, or how many of it there were. These times are not shared."""


def of(tracks: Sequence[Track], clock: Clock) -> list[Part]:
    work = [bar for track in tracks for bar in clock.bars(track.work)]
    steps = [bar for track in tracks for bar in clock.bars(track.steps)]
    phases = [
        Bar("between" if bar.kind == "tests" else bar.kind, bar.start, bar.end)
        for track in tracks
        for bar in clock.bars(track.phases)
    ]
    shares = divide([work, steps, phases, [Bar("other", 0, clock.seconds)]])
    return [
        Part(kind, title, round(shares[kind], 3), _detail(kind, work, steps))
        for kind, title in TITLES.items()
        if round(shares[kind], 3)
    ]


def divide(layers: Sequence[Sequence[Bar]]) -> dict[Kind, float]:
    """Each moment goes to the bars of the first layer that has any then, in equal shares."""
    going: list[Counter[Kind]] = [Counter() for _ in layers]
    shares: dict[Kind, float] = defaultdict(float)
    before = 0.0
    for moment, change, layer, kind in sorted(_edges(layers)):
        if moment > before and (first := next(filter(None, going), None)):
            each = (moment - before) / first.total()
            for active, count in first.items():
                shares[active] += each * count
        before = moment
        going[layer][kind] += change
        if not going[layer][kind]:
            del going[layer][kind]
    return shares


def _edges(layers: Sequence[Sequence[Bar]]) -> Iterator[tuple[float, int, int, Kind]]:
    for layer, bars in enumerate(layers):
        for bar in (bar for bar in bars if bar.end > bar.start):
            yield bar.start, +1, layer, bar.kind
            yield bar.end, -1, layer, bar.kind


def _detail(kind: Kind, work: Sequence[Bar], steps: Sequence[Bar]) -> str:
    if noun := _COUNTED.get(kind):
        lengths = [bar.end - bar.start for bar in work if bar.kind == kind]
        return f"{text.plural(len(lengths), noun)}, {text.duration(sum(lengths))} in all"
    by_name: dict[str, float] = defaultdict(float)
    for bar in (bar for bar in steps if bar.kind == kind):
        by_name[bar.name.removeprefix(f"{kind}: ")] += bar.end - bar.start
    longest = sorted(by_name.items(), key=lambda pair: -pair[1])
    said = [f"{name} ({text.duration(seconds)})" for name, seconds in longest if round(seconds, 1)]
    return text.sample(said, _NAMES_SHOWN)
