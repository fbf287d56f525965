"""RIGRUN_TESTS_SEEDS=50 tries fifty mixed suites. That is too slow for every change."""

import os

import pytest

from support import planted

SEEDS = int(os.environ.get("RIGRUN_TESTS_SEEDS", "0"))


@pytest.mark.skipif(not SEEDS, reason="slow; set RIGRUN_TESTS_SEEDS")
@pytest.mark.parametrize("seed", range(SEEDS or 1))
def test_no_planted_cause_is_taken_for_another(project, seed):
    suite = planted.seeded(seed)
    suite.fail(project)
    found = planted.explain(project)
    assert found.keys() == suite.expected.keys()
    unknown = [each for each in found.values() if each["cause"] == "unknown"]
    for test, (cause, culprits) in suite.expected.items():
        if found[test] not in unknown:
            assert found[test]["cause"] == cause, found[test]
            assert not culprits or found[test]["culprit"] == ", ".join(culprits)
    if unknown:
        pytest.xfail(f"unknown: {unknown}")
