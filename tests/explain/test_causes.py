"""Each cause is planted in a real suite, and the command that is given for it is run."""

import random

import pytest

from support import standins
from support.planted import Planted, explain
from support.suites import compile_gtest


@pytest.mark.parametrize(
    "causes", ["broken polluted_by_two polluted_by_an_import", "device", "crowded"]
)
def test_a_planted_cause_is_named(project, causes):
    suite = Planted(random.Random(1))
    for cause in causes.split():
        getattr(suite, cause)()
    suite.fail(project)
    explained = explain(project)
    for test, (name, culprits) in suite.expected.items():
        found, expected = explained[test], ", ".join(culprits)
        if name == "device":
            index = project.read("device-0")
            expected = f"cuda:{index} ({standins.uuid(index)})"
        assert (found["cause"], found["culprit"]) == (name, expected), found
        if name != "crowded":
            shown = project.run("sh", "-c", found["command"])
            assert (shown.code, f"new: {test}" in shown.output) == (1, True), shown


def test_a_flaky_test_has_its_rate_and_no_device_is_blamed_for_it(project):
    """It fails every second time, which is in step with trials on two devices in turns."""
    standins.nvidia(project, 2)
    project.write(
        "test_a.py",
        """
        def test_every_second():
            with open("count", "a") as file: assert file.tell() % 2 * file.write(".")
        """,
    )
    project.pytest()
    (found,) = explain(project).values()
    assert (found["cause"], found["rate"]) == ("flaky", pytest.approx(0.5, abs=0.15))
    assert found["interval"][0] < found["rate"] < found["interval"][1]
    assert project.run("sh", "-c", found["command"]).code == 1


def test_failures_with_the_same_words_are_told_apart_by_their_causes(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        STATE = set()
        def test_spoils_0(): STATE.add(0)
        def test_spoils_1(): STATE.add(1)
        def test_leaves_a_file(): open("left", "w").close()
        def test_removes_it():
            if os.path.exists("left"): os.remove("left"); assert 0
        @pytest.mark.parametrize("i", range(6))
        def test_victim(i):
            if i % 2 in STATE: raise RuntimeError("wrong result")
        """,
    )
    project.pytest("--workers", "1")
    project.write("left")
    culprits = [each["culprit"].partition("::test_")[2] for each in explain(project).values()]
    assert culprits == ["leaves_a_file", *["spoils_0", "spoils_1"] * 3]


def test_a_test_that_fails_in_every_fork_but_not_in_every_process_is_flaky(project):
    project.write(
        "test_a.py",
        """
        with open("imports", "a") as file: IMPORTS = file.tell() + file.write(".")
        def test_drawn(): assert IMPORTS > 2
        """,
    )
    project.pytest("--workers", "1")
    (found,) = explain(project).values()
    assert found["cause"] == "flaky", found
    assert "With a new collection each time, it failed 1 of" in found["evidence"][0]


def test_what_cannot_be_shown_again_is_unknown(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        FIRST = "FIRST" in os.environ
        def test_spoils(): open("spoilt", "w").close()
        def test_spoilt_on_disk(): assert not os.path.exists("spoilt")
        def test_otherwise():
            assert not FIRST
            raise KeyError("another way")
        def test_skips(): assert not FIRST; pytest.skip("no data")
        def test_gone(): assert 0
        """,
    )
    project.pytest("--workers", "1", env={"FIRST": "1"})
    (project.path / "spoilt").unlink()
    project.write("test_a.py", project.read("test_a.py").replace("test_gone", "gone"))
    found = {test.partition("::test_")[2]: each for test, each in explain(project).items()}
    assert {each["cause"] for each in found.values()} == {"unknown"}, found
    said = {name: " ".join(each["evidence"]) for name, each in found.items()}
    assert "outside its process" in said["spoilt_on_disk"]
    assert "KeyError: 'another way'" in said["otherwise"]
    assert "skipped: no data" in said["skips"]
    assert "no test of this name" in said["gone"]


def test_a_slow_failure_does_not_use_up_the_time_of_others(project):
    project.write(
        "test_a.py",
        """
        import os, time
        def test_hangs_now(): time.sleep(0 if "FIRST" in os.environ else 3600); assert 0
        def test_spoils(): os.environ["SPOILT"] = "1"
        def test_only_moves(tmp_path): os.chdir(tmp_path)
        def test_victim(): time.sleep(0.01); assert "SPOILT" not in os.environ
        """,
    )
    project.pytest("--workers", "1", env={"FIRST": "1"})
    hang, victim = explain(project, "--budget", "20s").values()
    assert (hang["cause"], "time ran out" in hang["evidence"][-1]) == ("unknown", True)
    assert (victim["cause"], victim["culprit"]) == ("polluted", "test_a.py::test_spoils")


@pytest.mark.parametrize(
    "flags", [("--ranks", "2"), ("--fork", "never", "--", "-p", "xdist.plugin", "-n", "1")]
)
def test_a_polluter_is_found_however_workers_are_made(project, flags):
    project.write(
        "test_a.py",
        """
        STATE = []
        def test_spoils(): STATE.append(1)
        def test_victim(): assert not STATE
        """,
    )
    project.pytest("--workers", "1", *flags)
    (found,) = explain(project).values()
    assert (found["cause"], found["culprit"]) == ("polluted", "test_a.py::test_spoils"), found


def test_a_test_that_passed_its_retry_is_explained_on_request(project):
    project.write(
        "test_a.py",
        """
        import os
        STATE = []
        def test_spoils_and_fails():
            STATE.append(1)
            if not os.path.exists("tried"): open("tried", "w").close(); assert 0
        def test_victim(): assert not STATE
        """,
    )
    assert project.pytest("--workers", "1", "--retries", "1").code == 0
    assert not explain(project)
    (found,) = explain(project, "--only", "test_a.py::test_victim").values()
    assert (found["cause"], found["culprit"]) == ("polluted", "test_a.py::test_spoils_and_fails")


def test_one_of_many_alike_is_tried_and_the_files_of_plugins_stay(project):
    project.write(
        "test_a.py",
        """
        import logging, pytest
        STATE = []
        def test_spoils(tmp_path): STATE.append((tmp_path / "kept").touch()); logging.error("hi")
        @pytest.fixture
        def clean():
            if STATE: raise RuntimeError("not clean")
        @pytest.mark.parametrize("i", range(6))
        def test_many(clean, i): pass
        def test_odd(): assert not STATE
        """,
    )
    plugins = ("-p", "pytest_reportlog.plugin", "-p", "pytest_cov.plugin", "--cov=.")
    files = ("--report-log=log", "--junitxml=own.xml", "--basetemp=temp", "--log-file=logged")
    project.pytest("--workers", "1", "--", *plugins, *files)

    def contents():
        paths = (path for path in project.path.rglob("*") if path.is_file())
        return {p: p.read_bytes() for p in paths if p.name not in ("explained.json", "report.html")}

    before = contents()
    many, odd = explain(project).values()
    assert (many["test"], len(many["alike"])) == ("test_a.py::test_many[0]", 5)
    assert many["culprit"] == odd["culprit"] == "test_a.py::test_spoils"
    assert contents() == before


def test_a_polluter_is_found_in_a_gtest_binary(project):
    source = """
        #include <gtest/gtest.h>
        int state;
        TEST(A, Innocent) {}
        TEST(A, Spoils) { state = 1; }
        TEST(B, Innocent) {}
        TEST(B, Victim) { EXPECT_EQ(state, 0); }
        """
    compile_gtest(source, project.path / "unit")
    project.write("rigrun.toml", '[suites.unit]\ngtest = { binaries = ["unit"] }\nworkers = 1')
    project.rigrun("run", "unit")
    (found,) = explain(project).values()
    assert (found["cause"], found["culprit"]) == ("polluted", "unit::A.Spoils"), found


def test_a_ctest_has_its_fixture_in_every_trial(project):
    project.write(
        "build/CTestTestfile.cmake",
        """
        add_test(up touch ready)
        add_test(down rm ready)
        add_test(odd sh -c "echo >> count; test -e ready && test $(($(wc -l < count) % 2)) = 0")
        set_tests_properties(up PROPERTIES FIXTURES_SETUP ready)
        set_tests_properties(down PROPERTIES FIXTURES_CLEANUP ready)
        set_tests_properties(odd PROPERTIES FIXTURES_REQUIRED ready)
        """,
    )
    project.write("rigrun.toml", '[suites.unit]\nctest = { dir = "build" }')
    project.rigrun("run", "unit")
    (found,) = explain(project, "--budget", "20s").values()
    assert (found["test"], found["cause"]) == ("odd", "flaky"), found
    assert not (project.path / "build/ready").exists()
