"""Gating the shards' reports together."""

import json
import shutil

import pytest

from support.suites import SIX, gate, shard, shards


def test_the_gate_wants_each_shard_once_and_ignores_a_copied_report(project):
    project.write("test_a.py", SIX)
    assert [shard(project, which).code for which in ("1/3", "3/3")] == [0, 0]
    merged = gate(project)
    assert (merged.code, "shard 2/3 is missing" in merged.output) == (1, True), merged
    assert project.run("rigrun", "report.gate", "merged/junit.xml").code == 1

    shard(project, "2/3")
    shutil.copytree(project.path / "shards/1", project.path / "shards/copy")
    merged = gate(project)
    assert (merged.code, merged.counts["total"]) == (0, 6), merged

    shard(project, "1/3", out="shards/again")
    merged = gate(project)
    assert (merged.code, "shard 1/3 is there 2 times" in merged.output) == (1, True), merged


def test_the_gate_fails_on_shards_that_were_divided_differently(project):
    project.write("test_a.py", SIX)
    seconds = {"test_a.py::test_n[5]": 100, "test_a.py::test_n[1]": 1}
    project.write("d.json", json.dumps({"suites": {"pytest": seconds}}))
    assert shard(project, "1/2").code == 0
    for other in [("--durations-file", "d.json"), ("--", "-k", "not 5")]:
        assert shard(project, "2/2", *other).code == 0
        merged = gate(project)
        assert (merged.code, "divided the tests differently" in merged.output) == (1, True), merged


@pytest.mark.parametrize(("least", "code"), [(6, 0), (7, 1)])
def test_min_tests_holds_on_the_whole(project, least, code):
    project.write("test_a.py", SIX)
    assert [result.code for result in shards(project, 2, "--min-tests", least)] == [0, 0]
    merged = gate(project)
    assert merged.code == code, merged
    assert ("only 6 tests ran, and min_tests is 7" in merged.output) == bool(code)


def test_a_file_that_is_broken_or_skips_itself_counts_once(project):
    project.write("test_a.py", SIX)
    project.write("test_broken.py", "import no_such_module")
    project.write("test_skips.py", "import pytest\npytest.importorskip('no_such_module')")
    assert [result.code for result in shards(project, 2)] == [1, 1]
    merged = gate(project)
    assert merged.counts == {"total": 8, "passed": 6, "failed": 0, "errored": 1, "skipped": 1}


def test_a_shard_without_its_interpreter_breaks_the_whole(project):
    project.write("test_a.py", SIX)
    shard(project, "1/2", "--interpreter", "no-such-python")
    shard(project, "2/2")
    merged = gate(project)
    assert merged.code == 3, merged
    assert "is missing" not in merged.output


def test_an_empty_selection_fails_in_every_shard(project):
    project.write("test_a.py", SIX)
    assert [result.code for result in shards(project, 2, "--", "-k", "nothing")] == [1, 1]
    assert gate(project).code == 1
