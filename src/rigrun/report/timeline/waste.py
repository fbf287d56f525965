"""Name what cost a run the most time that it could have been spared, and how to spare it."""

import heapq
import statistics
from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec

from rigrun.base import text
from rigrun.report.timeline.bars import Kind, Track
from rigrun.report.timeline.parts import Part

# A waste is worth naming from a tenth of the run's time, but always from a minute and never
# below two seconds.
_SHARE, _ALWAYS_SECONDS, _NEVER_SECONDS = 0.1, 60, 2

_REMEDIES: dict[Kind, str] = {
    "queue": "Ask for less, with fewer `--shards` or a shorter `slurm.time`, or choose another"
    " `slurm.partition`.",
    "devices": "The devices were in use. `rigrun devices.list` shows who holds them. Suites that"
    " one command runs with `--overlap` share them without waiting.",
    "container": 'Keep the image on the machine with `container.pull = "missing"`, or use a'
    " smaller one.",
    "set-up": "Do that work once: build it into `container.image`, or have the step keep its"
    " result for the next run. Packages in a suite's `requires` are installed once, if the"
    " pipeline is `managed`.",
    "environment": "An environment is built once and then reused. Keep `RIGRUN_CACHE_DIR` between"
    " CI jobs, or name one that exists with `--interpreter`.",
    "start-up": "Most of this is usually the suite's own imports. Move slow work from import time"
    " into fixtures, and select by file rather than by `-k` or `-m`, which import every file."
    " With `--overlap`, several cells start up at the same time.",
    "worker": "Each retry, crash and timeout needs a new worker, as does each test or file under"
    " `--isolate`. Mend those tests, or lower `--retries`. A worker starts soonest as a fork,"
    " and logs/rigrun.log says if something prevented that.",
    "retry": "`--repeat 20 --only ID` gives a test's failure rate. Mend the tests that need a"
    " retry, or lower `--retries` if they fail every time.",
    "second-run": "These tests ran again alone, or with more devices. History spares them the"
    " first run: keep `RIGRUN_CACHE_DIR` between CI jobs, or share it with `--history URL`.",
    "timeout": "Set `--timeout` nearer to the longest test that passes, or `--silence` to end a"
    " test that has stopped printing.",
    "explain": "Lower the pipeline's `explain.budget`.",
    "upload": "Leave large files out with `upload.exclude`.",
    "teardown": "Shorten the `teardown` steps. Within a suite, this is the time that its"
    " processes take to exit, and its plugins to write their reports.",
}


class Waste(msgspec.Struct, frozen=True):
    """Time that a run could be spared."""

    seconds: float
    what: str
    remedy: str
    """rigrun's own words alone, with backticks around flags and keys."""


def largest(
    parts: Sequence[Part], tracks: Sequence[Track], seconds: float, *, side_by_side: bool
) -> Waste | None:
    """Cells that ran `side_by_side` fill the workers and the devices that one leaves idle."""
    found = [*_of_parts(parts, seconds), *_uneven_shards(tracks)]
    for track in () if side_by_side else tracks:
        found += [*_last_test(track), *_idle_devices(track)]
    least = min(max(seconds * _SHARE, _NEVER_SECONDS), _ALWAYS_SECONDS)
    return max((w for w in found if w.seconds >= least), key=lambda w: w.seconds, default=None)


def _of_parts(parts: Sequence[Part], seconds: float) -> Iterator[Waste]:
    for part in (part for part in parts if part.kind in _REMEDIES):
        share = part.seconds / seconds
        what = f"{part.title} took {text.duration(part.seconds)}, {share:.0%} of the run"
        what += f": {part.detail}." if part.detail else "."
        yield Waste(part.seconds, what, _REMEDIES[part.kind])


def _last_test(track: Track) -> Iterator[Waste]:
    if len(track.cases) < 2 or (workers := len(track.workers)) < 2:
        return
    last, before = heapq.nlargest(2, track.cases, key=lambda case: case.start + case.seconds)
    others = [bar.end for bars in track.besides.values() for bar in bars]
    alone = last.start + last.seconds - max(last.start, before.start + before.seconds, *others)
    if last.fault or alone <= 0:  # A timeout is a part of its own.
        return
    remedy = "Split it into several tests, which workers can share."
    if last.start - track.work[0].start > last.seconds / 2:
        remedy += (
            " Long tests start first once their durations are known: keep `RIGRUN_CACHE_DIR`"
            " between CI jobs, or share it with `--history URL`."
        )
    idle = text.plural(workers - 1, "worker")
    what = f"{last.id} ran alone for the last {text.duration(alone)}, with {idle} idle."
    yield Waste(alone * (1 - 1 / workers), what, remedy)


def _idle_devices(track: Track) -> Iterator[Waste]:
    devices = track.run.header.devices
    used = {device for case in track.cases for device in case.devices}
    idle = [device for device in devices if device not in used]
    # A few tests could not have filled more devices.
    if idle and used and len(track.cases) >= 2 * len(devices):
        seconds = sum(bar.end - bar.start for bar in track.phases if bar.kind == "tests")
        yield Waste(
            seconds * len(idle) / len(devices),
            f"{text.sample(idle, 4)} ran nothing in the {text.duration(seconds)} of tests.",
            "Allow more `--workers`, or run other suites beside this one with `--overlap`."
            " `rigrun devices.list` shows whether another run holds them.",
        )


def _uneven_shards(tracks: Sequence[Track]) -> Iterator[Waste]:
    shards = (track for track in tracks if track.shard and not track.run.header.root)
    for _, own in groupby(shards, lambda track: track.run.header.cell):
        lengths = {track.name: track.end - track.start for track in own}
        slowest, mean = max(lengths, key=lengths.__getitem__), statistics.fmean(lengths.values())
        yield Waste(
            lengths[slowest] - mean,
            f"{slowest} took {text.duration(lengths[slowest])}, and the shards"
            f" {text.duration(mean)} on average.",
            "Balance them: give each this run's durations.json with `--durations-file`.",
        )
