import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigrun.explain.narrowing import likeliest, narrow


@given(st.integers(1, 300), st.data())
def test_up_to_four_culprits_are_found_exactly_and_more_are_given_up(count, data):
    culprits = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=6))
    found = narrow(range(count), lambda items: items == sorted(items) and culprits <= set(items))
    assert found == (sorted(culprits) if len(culprits) <= 4 else None)


@pytest.mark.parametrize("at_once", [1, 2, 15])
@pytest.mark.parametrize("culprit", [0, 1234, 2999])
def test_workers_share_the_search_for_one_culprit(culprit, at_once):
    longest = []

    def each_fails(parts):
        assert len(parts) <= at_once
        longest.append(max(map(len, parts)))
        return [culprit in part for part in parts]

    assert list(likeliest(range(3000), each_fails, at_once)) == [culprit]
    assert sum(longest) < 3000 / at_once + 20


def test_no_item_is_named_if_nothing_fails():
    assert narrow(range(100), lambda items: False) == []


def test_a_failure_that_comes_only_sometimes_blames_no_bystander():
    chance = random.Random(0)
    found = [narrow(range(50), lambda its: 20 in its and chance.random() < 0.6) for _ in range(300)]
    assert {tuple(each or ()) for each in found} == {(), (20,)}
