import random

from hypothesis import given
from hypothesis import strategies as st

from rigrun.explain.narrowing import narrow


@given(st.integers(1, 300), st.data())
def test_up_to_four_culprits_are_found_exactly_and_more_are_given_up(count, data):
    culprits = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=6))
    found = narrow(range(count), lambda items: items == sorted(items) and culprits <= set(items))
    assert found == (sorted(culprits) if len(culprits) <= 4 else None)


def test_one_culprit_costs_each_item_one_run():
    for culprit in (0, 1234, 2999):
        tried = []
        assert narrow(range(3000), lambda items: tried.extend(items) or culprit in items)  # noqa: B023
        assert len(tried) < 3020


def test_no_item_is_named_if_nothing_fails():
    assert narrow(range(100), lambda items: False) == []


def test_a_failure_that_comes_only_sometimes_blames_no_bystander():
    chance = random.Random(0)
    found = [narrow(range(50), lambda its: 20 in its and chance.random() < 0.6) for _ in range(300)]
    assert {tuple(each or ()) for each in found} == {(), (20,)}
