"""What many runs of a cell show: flaky tests, slow ones, and hosts that fail more than others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from statistics import median, median_low
from typing import NamedTuple

from rigrun.base.rates import Rate
from rigrun.history.record import Stamp
from rigrun.history.table import Result, Table

_BRIEF = 2
"""So many runs in a row with one outcome may be chance. More are a break, or its repair."""
_RECENT, _EARLY = 3, 10
_SLOWER_BY, _SLOWER_SECONDS = 1.5, 0.1
_CHANCE = 0.05


class Slowdown(NamedTuple):
    """A test's seconds as they were and as they are, and the first run that was slow."""

    before: float
    now: float
    since: Stamp


class BadHost(NamedTuple):
    """In how many runs a test failed there that passed elsewhere, and the same for the others."""

    host: str
    own: Rate
    others: Rate


def flakiness(results: Sequence[Result]) -> int:
    """How often a test has recovered from a failure, if it is flaky. Zero if it is not.

    It takes two signs on one branch: an outcome that was brief, or a recovery with no change of the
    code. A single failure that was both is enough.
    """
    flaky, recoveries = False, 0
    for own in _by_branch(results):
        stretches = [list(alike) for _, alike in groupby(own, lambda result: result.failed)]
        signs = 1 if stretches[-1][0].failed and len(stretches[-1]) == 1 else 0
        for number, (stretch, following) in enumerate(pairwise(stretches)):
            brief = len(stretch) <= _BRIEF
            if stretch[0].failed:
                by_itself = _is_same_code(stretch[-1].stamp, following[0].stamp)
                recoveries += 1
                if brief or by_itself:
                    signs += 2 if by_itself and len(stretch) == 1 else 1
            elif brief and number:  # The first passes may have begun before the records do.
                signs += 1
        flaky |= signs > 1
    retried = sum(result.outcome == "flaky" for result in results)
    return recoveries + retried if flaky or retried else 0


def _is_same_code(one: Stamp, other: Stamp) -> bool:
    return bool(one.commit) and one.commit == other.commit and not (one.modified or other.modified)


def usual_seconds(results: Sequence[Result]) -> float:
    """Of the latest passes, since a failure may have come early, or at the time limit."""
    passes = [result for result in results if result.outcome == "passed"]
    return median(result.seconds for result in (passes or results)[-_RECENT:])


def may_have_slowed(seconds: Sequence[float]) -> bool:
    """A quick check that spares most tests `slowdown`. The newest come first."""
    return max(seconds[:_EARLY]) - min(seconds) >= _SLOWER_SECONDS


def slowdown(results: Sequence[Result]) -> Slowdown | None:
    """Only passes count, and only those on the model of device that had the last one."""
    passes = [result for result in results if result.outcome == "passed"]
    passes = [result for result in passes if result.stamp.model == passes[-1].stamp.model]
    if len(passes) < 4:
        return None
    recent = min(_RECENT, len(passes) // 2)
    older = [result.seconds for result in passes[:-recent]]
    now = median_low(result.seconds for result in passes[-recent:])
    before = min(median(older), median(older[: min(_EARLY, max(2, len(older) // 2))]))
    if now < max(before * _SLOWER_BY, before + _SLOWER_SECONDS):
        return None
    slow = [result.seconds > (before + now) / 2 for result in passes]
    lately = sum(takewhile(bool, reversed(slow)))
    # One slow run is noise, and so are several of a test that has often been as slow.
    if lately < 2 or sum(slow) - lately > 1 + len(slow) // 20:
        return None
    return Slowdown(before, now, passes[-lately].stamp)


def bad_hosts(table: Table) -> Iterator[BadHost]:
    """A host is not blamed for the tests or the commits that it happened to be given."""
    odd = {(s.host, s.run) for test in table.troubled for s in _odd_failures(table.results(test))}
    failures = Counter(host for host, _ in odd)
    runs = Counter(host for host, _ in {(stamp.host, stamp.run) for stamp in table.stamps})
    for host, count in failures.most_common():
        own, others = Rate(count, runs[host]), Rate(len(odd) - count, runs.total() - runs[host])
        if own.chance_beside(others) * (len(runs) - 1) <= _CHANCE:
            yield BadHost(host, own, others)


def _odd_failures(results: Sequence[Result]) -> Iterator[Stamp]:
    """The failures that are peculiar to a host.

    Other hosts mostly passed at that commit or, if none tried it, just before and after.
    """
    total = Counter((r.stamp.commit, r.failed) for r in results)
    own = Counter((r.stamp.commit, r.failed, r.stamp.host) for r in results)
    for branch in _by_branch(results):
        for number, result in enumerate(branch):
            if not result.failed:
                continue
            commit, host = result.stamp.commit, result.stamp.host
            passed, failed = (total[commit, bad] - own[commit, bad, host] for bad in (False, True))
            beside = [*branch[max(0, number - 1) : number], *branch[number + 1 : number + 2]]
            if passed or failed:
                odd = passed >= failed
            else:
                odd = not any(r.failed for r in beside) and any(
                    r.stamp.host != host for r in beside
                )
            if odd:
                yield result.stamp


def _by_branch(results: Sequence[Result]) -> Iterable[list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.stamp.branch].append(result)
    return groups.values()
