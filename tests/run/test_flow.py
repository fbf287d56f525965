"""Several suites in one command."""

import json
import random

import pytest

from support import standins
from support.harness import read_junit
from support.random_suites import random_suite
from support.suites import NOXFILE, entry, several


def test_a_failed_suite_does_not_hide_the_next_and_outranks_a_broken_one(project):
    suites = {"red": 'command = ["false"]', "gpu": 'command = ["true"]\ndevice = "xpu"'}
    suites["green"] = 'command = ["true"]'
    project.write(
        "rigrun.toml", "".join(f"[suites.{name}]\n{keys}\n" for name, keys in suites.items())
    )
    result = project.rigrun("run", "red,gpu,green")
    assert (result.code, result.outcomes) == (1, {"red": "failed", "green": "passed"})
    assert project.rigrun("run", "gpu,green").code == 3
    halted = project.rigrun("run", "red,green", "--fail-fast")
    assert (halted.found("new"), halted.found("missing")) == (["red"], ["green"])


def test_a_later_gate_knows_that_fail_fast_left_a_suite_out(project):
    project.write("test_a.py", "def test_one(): pass\ndef test_fails(): assert 0")
    project.write("known.toml", entry("*test_fails"))
    project.write("rigrun.toml", "[suites.a]\npytest = []\n[suites.b]\npytest = []")
    project.rigrun("run", "a,b", "--fail-fast")
    for path in ("out", "out/junit.xml"):
        result = project.run("rigrun", "report.gate", path, "--known", "known.toml")
        assert (result.code, "b did not run" in result.output) == (1, True), result


DOORS = ("run", "nox", "pipeline")
SUITES = """
[suites]
red = { command = ["false"], device = "cpu" }
green = { command = ["touch", "green-ran"], device = "cpu" }
fine = { command = ["true"], device = "cpu" }
waits = { command = ["sh", "-c", "touch at; until [ -e go ]; do sleep .05; done"], device = "cpu" }
latecomer = { command = ["sh", "-c", "touch at; sleep 600"], device = "cuda" }
"""


@pytest.mark.parametrize("door", DOORS)
def test_a_run_killed_between_two_suites_fails_the_gate_naming_the_second(project, door):
    project.write("rigrun.toml", SUITES)
    standins.nvidia(project, 1)
    # The second suite's search for its device is the first thing that follows the first suite.
    answers = (project.bin / "nvidia-smi").read_text()
    hang = f"cd {project.path}; [ -e green-ran ] && touch at && exec sleep 600"
    standins.script(project, "nvidia-smi", f"{hang}\n{answers}")
    running = project.start(*several(project, door, "green", "latecomer"), "--out", "out")
    project.wait_for("at")
    running.process.kill()
    running.finish()
    for path in ("out", "out/journal.jsonl", "out/**/*.xml", "out/*/junit.xml"):
        result = project.run("rigrun", "report.gate", path)
        assert (result.code, "latecomer" in result.output) == (1, True), result


def test_a_second_run_into_a_busy_folder_is_refused(project):
    project.write("rigrun.toml", SUITES)
    commands = [several(project, door, "green", "fine") for door in DOORS]
    first = project.start("rigrun", "run", "red,waits", "--out", "out")
    project.wait_for("at")
    others = [project.run(*command, "--out", "out") for command in commands]
    project.write("go")
    assert first.finish().outcomes == {"red": "failed", "waits": "passed"}
    assert [other.code for other in others] == [1 if d == "nox" else 2 for d in DOORS], others
    assert not (project.path / "green-ran").exists()


@pytest.mark.parametrize("door", DOORS)
def test_without_out_a_second_run_takes_another_folder(project, door):
    project.write("rigrun.toml", SUITES)
    command = several(project, door, "green", "fine")
    first = project.start("rigrun", "run", "red,waits")
    project.wait_for("at")
    second = project.run(*command)
    project.write("go")
    assert (first.finish().code, second.code) == (1, 0), second
    summaries = [json.loads(path.read_text()) for path in project.path.rglob("summary.json")]
    merged = [summary["verdict"] for summary in summaries if summary["counts"]["total"] == 2]
    assert sorted(merged) == ["failed", "passed"]


def report_of(project, *argv, out):
    result = project.run(*argv, "--out", out, "--", f"--junitxml={out}.xml", out=out)
    own = read_junit(project.path / f"{out}.xml")
    return {
        "verdict": (result.code, result.summary["verdict"], result.counts),
        "cells": [
            (c["header"]["cell"], c["verdict"], c["counts"]) for c in result.summary["cells"]
        ],
        "problems": len(result.summary["problems"]),
        "cases": {name: (case.outcome, case.message) for name, case in result.cases.items()},
        "--junitxml": {name: case.outcome for name, case in own.items()},
    } | {
        kind: sorted(sorted(finding.items()) for finding in result.summary[kind])
        for kind in ("new", "known", "fixed", "flaky", "missing")
    }


@pytest.mark.parametrize("seed", range(2))
def test_a_bare_run_a_pipeline_and_slurm_give_the_same_report(project, cluster, seed):
    chance, names = random.Random(seed), ("one", "two")
    project.write("rigrun.toml", "".join(random_suite(project, chance, name) for name in names))
    command = several(project, "run", *names)
    bare = report_of(project, *command, out="bare")
    assert len(bare["cases"]) == len(bare["--junitxml"]) == 30
    assert report_of(project, *several(project, "pipeline", *names), out="pipeline") == bare
    assert report_of(project, *command, "--slurm", "--shards", 1 + seed % 2, out="slurm") == bare


def test_one_session_among_others_replaces_the_merged_report_too(project):
    project.write("rigrun.toml", SUITES)
    assert project.run(*several(project, "nox", "green", "fine"), "--out", "out").code == 0
    project.write("noxfile.py", f"{NOXFILE}\nimport nox\n@nox.session\ndef lint(session): pass")
    result = project.run("nox", "--no-venv", "-s", "lint", "red", "--", "--out", "out")
    assert (result.code, result.summary["verdict"]) == (1, "failed"), result
    assert result.outcomes == {"red": "failed"}


@pytest.mark.parametrize("first", ["red", "broken"])
def test_a_session_that_nox_never_reaches_is_missing(project, first):
    project.write("rigrun.toml", SUITES)
    other = "import nox\n@nox.session\ndef broken(session): session.error()"
    project.write("noxfile.py", f"{NOXFILE}\n{other}")
    result = project.run("nox", "--no-venv", "-x", "-s", "fine", first, "green", "--", "--out=out")
    assert (result.code, result.summary["verdict"]) == (1, "failed"), result
    assert result.found("missing") == ["green"]


@pytest.mark.parametrize("door", DOORS)
def test_merged_reports_are_at_the_root_and_an_earlier_runs_cell_is_not_in_them(project, door):
    project.write("rigrun.toml", SUITES)
    result = project.run(*several(project, door, "red", "green"), "--out", "out")
    assert (result.code, result.summary["verdict"]) == (1, "failed"), result
    assert result.outcomes == {"red": "failed", "green": "passed"}
    assert {"report.html", "journal.jsonl"} <= {path.name for path in result.out.iterdir()}

    project.write("rigrun.toml", SUITES)
    result = project.run(*several(project, door, "red", "green"), "--fail-fast", "--out", "out")
    gated = project.rigrun("report.gate", "out", out="gated")
    assert gated.outcomes == result.outcomes == {"red": "failed", "green": "errored"}
