"""A quick part of each bundled suite passes. `nox -s acceptance` runs them whole."""

import pytest

# tests/test_packaging.py runs attention's.
SUITES = ("gpups", "llm", "auto-parallel", "graph-trainer", "determinism", "op-regression")
SIDE_BY_SIDE = ("gpups", "op-regression")  # with ranks, and without


@pytest.mark.parametrize("suite", SUITES)
def test_the_smoke_subset_passes(run_suite, suite):
    result = run_suite(suite, "-m", "smoke", workers=2 if suite in SIDE_BY_SIDE else 1)
    assert result.code == 0, result
    assert result.counts["passed"] > result.counts["skipped"]


def test_the_second_device_suite_fails_where_there_is_none(run_suite):
    result = run_suite("op-regression-dev1")
    assert (result.code, result.counts["passed"], result.counts["skipped"]) == (1, 0, 0)
