"""The timeline's clock, which starts at zero and stands still while no run is going."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from rigrun.report.timeline.bars import Bar, Track, resumptions


class Clock:
    """It leaves out the time between separate runs, and that from a stop to its `--resume`."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        self.start = min(track.start for track in tracks)
        self._end = max(track.end for track in tracks)
        # Machines' clocks may differ, so a shard's records can lie outside its flow's time.
        stops = _merged((self._within(start), self._within(end)) for start, end in _stops(tracks))
        self.stopped = sum(end - start for start, end in stops)
        """For how long runs waited for their `--resume`."""
        going = _merged((track.start, track.end) for track in tracks)
        gaps = [(earlier[1], later[0]) for earlier, later in pairwise(going)]
        self.cuts = _merged([*stops, *gaps])
        self.seconds = self.at(self._end)

    def _within(self, moment: float) -> float:
        return min(max(moment, self.start), self._end)

    def at(self, moment: float) -> float:
        """`moment` is by `time.time`."""
        moment = self._within(moment)
        left_out = sum(min(moment, end) - start for start, end in self.cuts if start < moment)
        return round(moment - self.start - left_out, 3)

    def bars(self, bars: Iterable[Bar]) -> list[Bar]:
        return [replace(bar, start=self.at(bar.start), end=self.at(bar.end)) for bar in bars]


def _stops(tracks: Sequence[Track]) -> Iterator[tuple[float, float]]:
    """Each lasted from the last thing that any journal tells of, since a kill leaves no mark."""
    flows = {track.run.header.run for track in tracks if track.run.header.root}
    for moment in resumptions(t.run for t in tracks if t.run.header.flow not in flows):
        known = [track.start for track in tracks if track.start < moment]
        known += (bar.end for t in tracks for bar in (*t.steps, *t.work) if bar.start < moment)
        if known and max(known) < moment:
            yield max(known), moment


def _merged(stretches: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """In order, with those that overlap as one."""
    joined: list[tuple[float, float]] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined
