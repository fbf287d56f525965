"""`--shard I/N` divides the tests."""

import json
import shutil

import pytest

from support.suites import SIX, gate, shard, shards


def test_shards_are_disjoint_and_complete_although_their_machines_differ(project):
    project.write(
        "conftest.py",
        """
        import os

        def pytest_collection_modifyitems(items):
            if "SECOND" in os.environ:
                items.reverse()
        """,
    )
    project.write(
        "test_a.py",
        """
        import os, time, pytest

        @pytest.mark.parametrize("n", range(6))
        def test_n(n):
            time.sleep(0.3 if os.environ.get("SLOW") == str(n) else 0)
        """,
    )
    second = {"RIGRUN_CACHE_DIR": str(project.path / "second-cache"), "SECOND": "1"}
    assert project.pytest(env={"SLOW": "0"}).code == 0
    assert project.pytest(env=second | {"SLOW": "3"}).code == 0

    one, two = shard(project, "1/2"), shard(project, "2/2", env=second)

    assert sorted([*one.outcomes, *two.outcomes]) == [f"test_n[{n}]" for n in range(6)]
    assert len(one.outcomes) == 3
    merged = gate(project)
    assert (merged.code, merged.counts["passed"]) == (0, 6), merged


def test_parameters_that_come_from_a_set_each_run_once(project):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.mark.parametrize("pair", list({(letter, 0) for letter in "abcdefghijkl"}))
        def test_pair(pair):
            print(pair[0], file=open("seen", "a"), flush=True)
        """,
    )
    shards(project, 3)
    assert "".join(sorted(project.lines("seen"))) == "abcdefghijkl"


def test_the_merged_durations_file_balances_the_next_run(project):
    project.write(
        "test_a.py",
        """
        import time, pytest

        @pytest.mark.parametrize("n", range(6))
        def test_n(n):
            time.sleep(1 if n == 4 else 0)
        """,
    )
    shards(project, 2)
    assert gate(project).code == 0

    balanced = shards(project, 2, "--durations-file", "merged/durations.json")

    slow, quick = sorted((list(result.outcomes) for result in balanced), key=len)
    assert (slow, len(quick)) == (["test_n[4]"], 5)


def test_a_test_that_the_durations_file_lacks_counts_as_average(project):
    project.write("test_a.py", SIX)
    seconds = {"test_a.py::test_n[0]": 100, "test_a.py::test_n[1]": 0, "gone.py::test": 0}
    project.write("d.json", json.dumps({"format": 1, "suites": {"pytest": seconds}}))
    one, two = shards(project, 2, "--durations-file", "d.json")
    assert "test_n[0]" in one.outcomes
    assert sorted([*one.outcomes, *two.outcomes]) == [f"test_n[{n}]" for n in range(6)]
    assert {"test_n[2]", "test_n[3]", "test_n[4]"} <= set(two.outcomes)


@pytest.mark.parametrize("content", [None, "{", '{"format": 2}', '{"suites": {"a": {"t": -1}}}'])
def test_a_missing_or_damaged_durations_file_is_refused(project, content):
    project.write("test_a.py", SIX)
    if content:
        project.write("d.json", content)
    result = shard(project, "1/2", "--durations-file", "d.json")
    assert result.code == 2, result
    assert "d.json" in result.output


def test_tests_that_belong_together_stay_in_one_shard(project):
    project.write(
        "test_a.py",
        """
        import pytest

        done = []

        @pytest.mark.together("steps")
        @pytest.mark.parametrize("n", range(4))
        def test_step(n):
            assert len(done) == n
            done.append(n)

        def test_free(): pass
        """,
    )
    results = shards(project, 2)
    assert [(result.code, len(result.cases)) for result in results] == [(0, 4), (0, 1)]


def test_group_file_divides_by_file(project):
    for name in "abc":
        project.write(f"test_{name}.py", SIX)
    results = shards(project, 2, "--group", "file")
    files = [sorted({key.partition(".")[0] for key in result.cases}) for result in results]
    assert files == [["test_a", "test_c"], ["test_b"]]


def test_a_shard_that_is_left_without_tests_is_skipped(project):
    project.write("rigrun.toml", "[suites.smoke]\ncommand = ['true']")
    results = shards(project, 3, task=("run", "smoke"))
    assert [result.code for result in results] == [0, 0, 0]
    assert sorted(r.summary["verdict"] for r in results) == ["passed", "skipped", "skipped"]
    merged = gate(project)
    assert (merged.summary["verdict"], merged.counts["total"]) == ("passed", 1), merged

    (busy,) = (result for result in results if result.cases)
    shutil.rmtree(busy.out)
    assert gate(project).code == 1


def test_small_suites_are_spread_over_the_shards(project):
    names = [f"smoke{n}" for n in range(8)]
    project.write("rigrun.toml", "".join(f"[suites.{n}]\ncommand = ['true']\n" for n in names))
    results = shards(project, 2, task=("run", ",".join(names)))
    assert [result.summary["verdict"] for result in results] == ["passed", "passed"]
    merged = gate(project)
    assert (merged.code, merged.counts["passed"]) == (0, 8), merged
