"""An unmodified suite means the same under rigrun as under plain pytest."""

import subprocess
import sys

import pytest

from support.harness import read_junit

EVERYTHING = """
    import unittest
    import pytest

    @pytest.fixture
    def bad_setup(): raise RuntimeError("set-up")

    @pytest.fixture
    def bad_teardown():
        yield
        raise RuntimeError("teardown")

    def test_passes(): pass
    def test_fails(): assert 1 + 1 == 3
    def test_setup(bad_setup): pass
    def test_teardown(bad_teardown): pass
    def test_skips(): pytest.skip("not today")
    @pytest.mark.xfail(reason="bug")
    def test_xfail(): assert 0
    @pytest.mark.xfail
    def test_xpass(): pass
    @pytest.mark.xfail(strict=True)
    def test_strict_xpass(): pass
    @pytest.mark.parametrize("value", ["a::b", "x[y]", "é", "a/b.py", "<&>"])
    def test_ids(value): pass
    @pytest.mark.slow
    def test_from_conftest(answer): assert answer == 42
    def test_capsys(capsys):
        print("hi")
        assert capsys.readouterr().out == "hi\\n"

    class TestNested:
        class TestInner:
            def test_deep(self): pass

    class Old(unittest.TestCase):
        @classmethod
        def setUpClass(cls): cls.ready = True
        def test_ready(self): self.assertTrue(self.ready)
        @unittest.expectedFailure
        def test_expected(self): self.fail()
        def test_subtests(self):
            for i in range(3):
                with self.subTest(i=i): self.assertNotEqual(i, 1)
"""
CONFTEST = """
    import pytest
    collect_ignore = ["test_ignored.py"]

    @pytest.fixture(scope="session")
    def answer(): return 42

    def pytest_collection_modifyitems(items):
        items[:] = [item for item in items if item.name != "test_dropped"]
"""


def both(project, *args, python=sys.executable):
    project.run(python, "-m", "pytest", "--junitxml=plain.xml", *args)
    result = project.pytest("--workers", "2", "--interpreter", python, "--", *args)
    plain = read_junit(project.path / "plain.xml")
    assert {key: case.outcome for key, case in result.cases.items()} == {
        key: case.outcome for key, case in plain.items()
    }
    return result


@pytest.fixture
def suite(project):
    project.write("pytest.ini", "[pytest]\nmarkers = slow")
    project.write("tests/conftest.py", CONFTEST)
    project.write("tests/test_all.py", EVERYTHING)
    project.write("tests/test_ignored.py", "raise SystemExit")
    project.write("tests/sub/test_more.py", "def test_dropped(): assert 0\ndef test_kept(): pass")
    project.write("tests/test_optional.py", "import pytest\npytest.importorskip('nonesuch')")
    return project


@pytest.mark.parametrize(
    ("args", "total"),
    [([], 21), (["-k", "ids or Old"], 9), (["-m", "slow"], 2), (["--junit-prefix=p", "-vv"], 21)],
)
def test_ids_and_outcomes_are_those_of_plain_pytest(suite, args, total):
    assert both(suite, *args).counts["total"] == total


def test_pytest_7_is_served_too(suite, tmp_path):
    python = tmp_path / "old/bin/python"
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable, tmp_path / "old"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", python, "pytest==7.0.1"], check=True)
    assert both(suite, python=python).counts["total"] == 21


@pytest.mark.parametrize("package", ["networkx.algorithms.shortest_paths", "sympy.crypto"])
def test_suites_that_other_people_wrote(project, package):
    assert both(project, "--pyargs", package).counts["passed"] > 40


def test_fixtures_are_set_up_once_for_their_scope_and_torn_down_in_order(project):
    project.write(
        "conftest.py",
        """
        import pytest
        def traced(name):
            print("up", name, file=open("trace", "a"))
            yield
            print("down", name, file=open("trace", "a"))
        @pytest.fixture(scope="session", autouse=True)
        def whole(): yield from traced("session")
        @pytest.fixture(scope="module", autouse=True)
        def module(request): yield from traced(request.module.__name__)
        """,
    )
    for name in "ab":
        project.write(f"test_{name}.py", "".join(f"def test_{i}(): pass\n" for i in range(30)))
    assert project.pytest("--workers", "1").code == 0
    assert project.lines("trace") == [
        *("up session", "up test_a", "down test_a", "up test_b", "down test_b", "down session")
    ]


def test_a_failing_module_teardown_is_pinned_on_the_last_test_of_the_module(project):
    project.write(
        "test_a.py",
        """
        def teardown_module(): raise RuntimeError("leak")
        def test_first(): pass
        def test_last(): pass
        """,
    )
    project.write("test_b.py", "def test_next(): pass")
    result = project.pytest("--workers", "1")
    assert result.outcomes == {
        "test_first": "passed",
        "test_last": "errored",
        "test_next": "passed",
    }


def test_x_stops_the_run_and_accounts_for_the_rest(project):
    project.write("test_a.py", "".join(f"def test_{i}(): assert {i} != 20\n" for i in range(50)))
    result = project.pytest("--workers", "1", "--", "-x")
    assert result.code == 1
    assert result.counts == {"total": 50, "passed": 20, "failed": 1, "errored": 29, "skipped": 0}
    assert result.found("new") == ["test_20"]


def test_workers_agree_on_ids_that_come_from_a_set(project):
    project.write(
        "test_a.py",
        """
        import time, pytest
        @pytest.mark.parametrize("i, word", enumerate(set("abcdefgh")))
        def test_word(i, word): time.sleep(0.3)
        """,
    )
    assert project.pytest("--workers", "3", "--fork", "never").counts["passed"] == 8


def test_a_test_given_twice_runs_twice(project):
    project.write("test_a.py", "def test_one(): print(file=open('ran', 'a'))")
    result = project.pytest("--", "--keep-duplicates", "test_a.py", "test_a.py")
    assert (result.counts["passed"], len(project.lines("ran"))) == (2, 2)


@pytest.mark.parametrize(
    "how", [["--group", "file"], ["--", "-p", "xdist.plugin", "--dist", "loadfile"]]
)
def test_grouping_by_file_keeps_its_tests_together_and_in_order(project, how):
    steps = "".join(f"def test_{i}(): assert next(steps) == {i}; sleep(.02)\n" for i in range(80))
    for name in "ab":
        project.write(
            f"test_{name}.py", f"from time import sleep\nsteps = iter(range(80))\n{steps}"
        )
    assert project.pytest("--workers", "4", *how).counts["passed"] == 160


@pytest.mark.parametrize(("isolate", "processes"), [("none", 1), ("file", 2), ("test", 4)])
def test_isolation_gives_each_unit_a_process(project, isolate, processes):
    note = "print(os.getpid(), file=open('pids', 'a'))"
    for name in "ab":
        project.write(f"test_{name}.py", f"import os\ndef test_1(): {note}\ndef test_2(): {note}")
    assert project.pytest("--workers", "1", "--isolate", isolate).code == 0
    assert len(set(project.lines("pids"))) == processes


def test_the_suites_own_xdist_junitxml_and_basetemp_keep_their_meaning(project):
    project.write("pytest.ini", "[pytest]\naddopts = -n 2 --junitxml=own.xml --basetemp=scratch")
    project.write("scratch/stale")
    project.write(
        "test_a.py",
        """
        import os, time, pytest
        AT_IMPORT = os.environ["PYTEST_XDIST_WORKER"]
        @pytest.mark.parametrize("i", range(2))
        def test_meet(i, worker_id, tmp_path):
            assert worker_id == AT_IMPORT
            (tmp_path / worker_id).touch()
            while len(list(tmp_path.parent.parent.glob("*/test_meet_?_0/gw*"))) < 2:
                time.sleep(0.05)
        """,
    )
    result = project.pytest("--timeout", "60", "--", "-p", "xdist.plugin")
    assert result.code == 0
    assert read_junit(project.path / "own.xml") == result.cases
    assert not (project.path / "scratch/stale").exists()


@pytest.mark.parametrize(("method", "outcome"), [("signal", "failed"), ("thread", "errored")])
def test_pytest_timeout_costs_one_test(project, method, outcome):
    project.write(
        "test_a.py",
        f"""
        import time, pytest
        @pytest.mark.timeout(0.5, method="{method}")
        def test_slow(): time.sleep(600)
        def test_after(): pass
        """,
    )
    result = project.pytest("--workers", "1", "--", "-p", "pytest_timeout")
    assert result.outcomes == {"test_slow": outcome, "test_after": "passed"}
    assert "Timeout" in result.case("test_slow").text


@pytest.mark.parametrize(
    ("fork", "selection", "code"), [("auto", "not three", 1), ("never", "test", 0)]
)
def test_coverage_is_judged_on_the_merged_data(project, fork, selection, code):
    words = ("one", "two", "three")
    project.write("lib.py", "".join(f"def {word}():\n    return 1\n" for word in words))
    project.write(
        "test_a.py", "import lib\n" + "".join(f"def test_{w}(): lib.{w}()\n" for w in words)
    )
    coverage = ["-p", "pytest_cov", "--cov=lib", "--cov-fail-under=100", "--cov-report=xml"]
    result = project.pytest("--isolate", "test", "--fork", fork, "--", *coverage, "-k", selection)
    assert result.code == code, result
    assert result.counts["passed"] == result.counts["total"]
    assert ('lines-covered="6"' in project.read("coverage.xml")) == (code == 0)


def test_a_bare_cov_measures_only_the_project(project):
    project.write("test_a.py", "def test_one(): pass")
    result = project.pytest("--", "-p", "pytest_cov", "--cov", "--cov-fail-under=100")
    assert (result.code, "pytest_plugin/" in result.output) == (0, False), result


def test_a_test_may_patch_json(project):
    project.write(
        "test_a.py",
        """
        import json, pytest
        @pytest.mark.parametrize("name", ["loads", "dumps"])
        def test_patch(monkeypatch, name): monkeypatch.setattr(json, name, lambda *a, **k: {})
        """,
    )
    assert project.pytest().counts["passed"] == 2


def test_a_suite_may_block_the_network_and_mock_cuda(project):
    project.write(
        "torch.py",
        """
        class cuda:
            _initialized = False
            def is_initialized(): return False
            def synchronize(): raise RuntimeError("no device")
        """,
    )
    project.write(
        "test_a.py",
        """
        import socket, pytest, torch
        @pytest.fixture(scope="module", autouse=True)
        def offline():
            with pytest.MonkeyPatch.context() as patch:
                for name in ("send", "sendall", "recv", "recvmsg"):
                    patch.setattr(socket.socket, name, None)
                patch.setattr(torch.cuda, "is_initialized", lambda: True)
                yield
        def test_one(): pass
        def test_two(): pass
        """,
    )
    result = project.pytest("--workers", "1")
    assert (result.code, result.counts["passed"]) == (0, 2), result


def test_workers_keep_each_others_snapshots(project):
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.parametrize("i", range(4))
        def test_shape(snapshot, i): assert i == snapshot
        """,
    )
    args = ("--isolate", "test", "--", "-p", "syrupy")
    assert project.pytest(*args, "--snapshot-update").code == 0
    assert project.read("__snapshots__/test_a.ambr").count("# name:") == 4
    assert project.pytest(*args).code == 0


def test_a_basetemp_that_holds_the_reports_is_refused(project):
    project.write("test_a.py", "def test_one(): pass")
    result = project.pytest("--", "--basetemp=out")
    assert (result.code, result.summary["verdict"]) == (2, "broken")
    assert "--basetemp is emptied" in result.output


def test_a_group_stays_whole_when_one_of_its_tests_must_run_alone(project):
    project.write(
        "test_a.py",
        """
        import pytest
        seen = []
        def test_first(): seen.append(1)
        @pytest.mark.alone
        def test_second(): seen.append(2)
        def test_third(): assert seen == [1, 2]
        """,
    )
    assert project.pytest("--group", "file").code == 0


@pytest.mark.parametrize("task", ["run a,b", "ci.both"])
def test_several_suites_share_one_junitxml(project, task):
    project.write("test_a.py", "def test_a(): assert 0")
    project.write("test_b.py", "def test_b(): pass")
    project.write(
        "rigrun.toml",
        """
        suites = { a.pytest = ["test_a.py"], b.pytest = ["test_b.py"] }
        pipelines.both.suites = ["a", "b"]
        """,
    )
    project.rigrun(*task.split(), "--", "--junitxml=all.xml")
    assert read_junit(project.path / "all.xml").keys() == {"test_a.test_a", "test_b.test_b"}


def test_arguments_keep_their_boundaries(project):
    project.write("a b/test_a.py", "def test_one(): pass\ndef test_two(): pass")
    assert project.pytest("--", "a b", "-k", "not two").outcomes == {"test_one": "passed"}
