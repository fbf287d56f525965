"""Gating a run again, in any of its forms, keeps its verdict."""

import random

import pytest

from support.kit import configure, job
from support.random_suites import random_suite
from support.slurm import CPU
from support.suites import entry

FORMS = ("out", "out/junit.xml", "out/journal.jsonl")
LOSS = """
import os
def test_train(record_property): record_property("metric:loss", float(os.environ["LOSS"]))
def test_other(): pass
"""


def grounds(result):
    findings = {kind: len(result.summary[kind]) for kind in ("new", "known", "missing")}
    return result.code, result.summary["verdict"], result.counts, findings


def assert_gating_again_agrees(project, result):
    """Gate each form of the run, and then what the first of those gates wrote."""
    for number, path in enumerate([*FORMS, "gated-0"]):
        again = project.rigrun("report.gate", path, out=f"gated-{number}")
        assert grounds(again) == grounds(result), (path, again)


def test_an_excused_failure_never_excuses_a_crash_with_a_similar_name(project):
    source = """
        import os, pytest
        @pytest.mark.parametrize("op", ["*", "c*h", "crash"])
        def test_op(op): os.abort() if op == "crash" else pytest.fail("wrong")
    """
    project.write("test_a.py", source)
    project.write("known.toml", entry("test_a.py::test_op"))
    result = project.pytest("--known", "known.toml")
    assert (result.code, result.found("new")) == (1, ["test_op[crash]"])
    assert_gating_again_agrees(project, result)


def test_a_skipped_pipeline_stays_skipped(project):
    configure(project, 'suites = ["bad"]\nskip.env.DOCS_ONLY = "1"')
    result = job(project, env={"DOCS_ONLY": "1"})
    assert (result.code, result.summary["verdict"]) == (0, "skipped"), result
    assert_gating_again_agrees(project, result)


def test_a_regression_stays_one(project):
    project.write("test_a.py", LOSS)
    project.pytest("--update-baseline", env={"LOSS": "1"})
    result = project.pytest(env={"LOSS": "2"})
    assert result.code == 1
    assert_gating_again_agrees(project, result)


def test_a_slurm_run_that_moved_the_baseline_stays_green(project, cluster):
    project.write("test_a.py", LOSS)
    project.pytest("--device", "cpu", "--update-baseline", env={"LOSS": "1"}, out="first")
    result = project.pytest(*CPU, "--shards", 2, "--update-baseline", env={"LOSS": "2"})
    assert result.code == 0, result
    assert_gating_again_agrees(project, result)


@pytest.mark.parametrize("seed", range(6))
def test_gating_a_random_run_again_keeps_its_verdict(project, seed):
    chance = random.Random(seed)
    names = ["one", "two"][: 1 + seed % 2]
    project.write("rigrun.toml", "".join(random_suite(project, chance, name) for name in names))
    if seed % 3 == 2:
        project.rigrun("run", ",".join(names), "--update-baseline", out="first")
    result = project.rigrun("run", ",".join(names), env={"LOSS": chance.choice("12")})
    assert result.counts["total"] == 15 * len(names), result
    assert_gating_again_agrees(project, result)
