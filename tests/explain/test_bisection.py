"""The search over points, with results that are given."""

import itertools
from functools import partial

import pytest

from rigrun.base import deadlines
from rigrun.explain.bisection import Inconclusive, Points, Result
from rigrun.explain.versions import Series

POINTS = "01234567"


def search(verdict):
    trials = Points([], None, str, lambda point: f"{point} (its subject)")
    trials.at = lambda point, _, again=False: Result(verdict(int(point), again), "it ran")
    return trials.first_bad(None, Series(POINTS))[0]


def test_it_gives_the_culprit_or_the_skipped_points_that_hide_it():
    for first, skips in itertools.product(range(1, 8), itertools.product((0, 1), repeat=6)):
        verdicts = ["good"] * first + ["bad"] * (8 - first)
        for point in itertools.compress(range(1, 7), skips):
            verdicts[point] = "skip"
        left = POINTS[8 - verdicts[::-1].index("good") : verdicts.index("bad") + 1]
        searching = partial(search, lambda point, _, given=verdicts: given[point])
        if len(left) == 1:
            assert searching() == left
        else:
            with pytest.raises(Inconclusive, match=f"one of these {len(left)}: {', '.join(left)}"):
                searching()


@pytest.mark.parametrize("second_opinion", ["good", "bad", "skip"])
def test_a_culprit_that_does_not_differ_again_from_the_point_before_is_not_named(second_opinion):
    with pytest.raises(Inconclusive, match="led to 3, which could not be confirmed"):
        search(lambda point, again: second_opinion if again else "bad" if point >= 3 else "good")


def test_when_the_time_runs_out_it_tells_what_is_left():
    def verdict(point, _):
        if point != 4:
            raise deadlines.OutOfTime
        return "good"

    with pytest.raises(Inconclusive, match="one of these 3: 5, 6, 7"):
        search(verdict)


def test_a_culprit_that_there_is_no_time_to_confirm_is_described():
    def verdict(point, again):
        if again:
            raise deadlines.OutOfTime
        return "bad" if point >= 3 else "good"

    with pytest.raises(Inconclusive, match=r"probably began to fail at 3 \(its subject\), but"):
        search(verdict)
