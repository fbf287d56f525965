import pytest

from rigrun.base.rates import Rate


@pytest.mark.parametrize(
    ("failed", "runs", "interval"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611))],
)
def test_the_interval_is_wilsons(failed, runs, interval):
    assert Rate(failed, runs).interval == pytest.approx(interval, abs=1e-4)


def test_chance_is_that_of_fishers_eight_cups_of_tea():
    assert Rate(4, 4).chance_beside(Rate(0, 4)) == pytest.approx(1 / 70)
    assert Rate(3, 4).chance_beside(Rate(1, 4)) == pytest.approx(17 / 70)


def test_a_rare_failure_does_not_read_as_none():
    assert str(Rate(1, 300)) == "failed 1 of 300 runs (0.3%; 95% interval 0.1% to 2%)"
