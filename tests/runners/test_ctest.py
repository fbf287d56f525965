"""The ctest runner, with real ctest."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from support import standins
from support.harness import need
from support.suites import run

CTEST = """
add_test(passes "true")
add_test(passes_too "true")
add_test("odd.name[1]+" "true")
add_test(fails "sh" "-c" "echo the reason; exit 1")
add_test(crashes "sh" "-c" "kill -SEGV $$")
add_test(hangs "sleep" "600")
add_test(own_limit "sleep" "600")
add_test(absent "./never-built")
add_test(skips "sh" "-c" "exit 77")
add_test(disabled "false")
add_test(second "test" "-e" "first-ran")
add_test(first "sh" "-c" "sleep 0.5; touch first-ran")
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(disabled PROPERTIES DISABLED ON)
set_tests_properties(own_limit PROPERTIES TIMEOUT 0.5)
set_tests_properties(second PROPERTIES DEPENDS first)
"""


@pytest.fixture
def build(project):
    need(shutil.which("ctest"), "ctest")
    project.write("build/CTestTestfile.cmake", CTEST)
    return project


def test_ctest_outcomes(build):
    result = run(build, 'ctest = { dir = "build" }', "--timeout", "4", "--workers", "3")
    by_outcome = {
        "passed": ["passes", "passes_too", "odd.name[1]+", "first", "second"],
        "failed": ["fails"],
        "errored": ["crashes", "hangs", "own_limit", "absent"],
        "skipped": ["skips", "disabled"],
    }
    expected = {
        f"{name}.{name}": outcome for outcome, names in by_outcome.items() for name in names
    }
    assert {key: case.outcome for key, case in result.cases.items()} == expected
    assert "the reason" in result.case("fails").text


def test_ten_listed_names_of_which_one_matches_fail_naming_the_rest(build):
    names = [" passes ", "passes_to", *(f"gone_{n}" for n in range(8))]
    result = run(build, f'ctest = {{ dir = "build", tests = {json.dumps(names)} }}')
    assert (result.code, result.counts["passed"], result.found("missing")) == (
        1,
        1,
        sorted(names[1:]),
    )
    assert "did you mean 'passes_too'" in result.case("passes_to").message


def test_a_ctest_configuration_can_add_a_listed_test(build):
    only = 'if(CTEST_CONFIGURATION_TYPE MATCHES "Release")\nadd_test(fast "true")\nendif()'
    build.write("build/CTestTestfile.cmake", only)
    result = run(build, 'ctest = { dir = "build", tests = ["fast"], args = ["-C", "Release"] }')
    assert (result.code, result.outcomes) == (0, {"fast": "passed"})


def test_a_ctest_folder_that_is_not_there_is_named(build):
    result = run(build, 'ctest = { dir = "biuld" }')
    assert (result.code, "cannot list the tests in biuld" in result.output) == (2, True), result


def test_a_missing_executable_is_not_a_skip(build):
    result = run(build, 'ctest = { dir = "build", tests = ["passes", "absent"] }')
    assert (result.code, result.found("missing")) == (1, ["absent"])


def test_a_list_of_disabled_names_is_left_out_and_counted(build):
    build.write("disabled.txt", "fails\nnot_built_here\n")
    tests = '["passes", "fails", "not_built_here"]'
    result = run(build, f'ctest = {{ dir = "build", tests = {tests} }}\nexclude = ["disabled.txt"]')
    assert (result.code, result.counts["total"], result.summary["excluded"]) == (0, 1, 1)


@pytest.mark.parametrize(("folder", "code"), [("empty", 1), ("nowhere", 2)])
def test_a_folder_without_ctest_tests_fails(build, folder, code):
    build.write("empty/readme")
    assert run(build, f'ctest = {{ dir = "{folder}" }}').code == code


def test_ctest_jobs_share_pairs_of_devices(build):
    standins.nvidia(build, 4)
    note = '"sh" "-c" "echo $CUDA_VISIBLE_DEVICES >> ../masks; sleep 0.5"'
    build.write("build/CTestTestfile.cmake", "".join(f"add_test(t{n} {note})\n" for n in range(8)))
    assert (
        run(build, 'ctest = { dir = "build" }\ndevice_count = 2\nworkers_per_device = 2').code == 0
    )
    assert set(build.lines("masks")) == {"0,1", "2,3"}


AWKWARD = r"""
add_test(start mkdir running)
add_test(query test -d running)
add_test("a b;c" test -d running)
add_test(stop rmdir running)
set_tests_properties(start PROPERTIES FIXTURES_SETUP server)
set_tests_properties(query "a b;c" PROPERTIES FIXTURES_REQUIRED server)
set_tests_properties(stop PROPERTIES FIXTURES_CLEANUP server)
add_test(bad_start false)
add_test(unserved touch ran)
add_test(bad_stop true)
set_tests_properties(bad_start PROPERTIES FIXTURES_SETUP broken)
set_tests_properties(unserved PROPERTIES FIXTURES_REQUIRED broken)
set_tests_properties(bad_stop PROPERTIES FIXTURES_CLEANUP broken)
add_test(unconfigured NOT_AVAILABLE)
add_test(absent ./never-built)
add_test(nowhere true)
set_tests_properties(nowhere PROPERTIES WORKING_DIRECTORY no/such)
add_test(off false)
set_tests_properties(off PROPERTIES DISABLED ON)
add_test(skips sh -c "exit 77")
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
add_test("^(-R)*\\$ é\n2" true)
add_test(twin true)
foreach(name left right serial wide)
  add_test(${name} sh -c "mkdir busy && sleep 0.2 && rmdir busy")
endforeach()
set_tests_properties(left right PROPERTIES RESOURCE_LOCK card LABELS slow)
set_tests_properties(serial PROPERTIES RUN_SERIAL ON)
set_tests_properties(wide PROPERTIES PROCESSORS 3)
subdirs(sub)
"""


def outcomes(path):
    """Each case's name and outcome in a report of ctest's or of rigrun's, red ones as "bad"."""
    found = []
    for case in ElementTree.parse(path).iter("testcase"):
        tags = {child.tag: child.get("message", "") for child in case}
        not_run = case.get("status") == "notrun" and not tags["skipped"].startswith("SKIP_")
        skipped = "skipped" in tags or case.get("status") == "disabled"
        bad = not_run or "failure" in tags or "error" in tags
        name = case.get("name").split()
        found.append((name, "bad" if bad else "skipped" if skipped else "passed"))
    return sorted(found)


@pytest.mark.parametrize(
    "args",
    ["-j3 --no-tests=error", "-j1 -E ^(start|absent)$ -I 6,15,1,2", "-R query|twin -FC server"],
)
def test_the_same_tests_and_outcomes_as_ctest(build, args):
    for folder in ("theirs", "build"):
        build.write(f"{folder}/CTestTestfile.cmake", AWKWARD)
        build.write(f"{folder}/sub/CTestTestfile.cmake", "add_test(twin false)")
    args = [*args.split(), "--output-junit", "report.xml"]
    theirs = build.run("ctest", "--test-dir", "theirs", *args)
    ours = run(build, 'ctest = { dir = "build" }', "--", *args)
    assert (ours.code, theirs.code) == (1, 8), ours
    expected = outcomes(build.path / "theirs/report.xml")
    assert outcomes(ours.out / "junit.xml") == expected
    assert outcomes(build.path / "build/report.xml") == expected
    for left in ("running", "ran"):
        assert (build.path / "build" / left).exists() == (build.path / "theirs" / left).exists()
    if "-j3" in args:
        assert "-C Release" in ours.case("unconfigured").message
        assert [ours.case(n).outcome for n in ("twin.twin", "twin (2).twin")] == [
            "passed",
            "failed",
        ]
        assert build.rigrun("report.gate", "theirs/report.xml", out="gated").counts == ours.counts
        failed = "Testing/Temporary/LastTestsFailed.log"
        assert sorted(build.lines(f"build/{failed}")) == sorted(build.lines(f"theirs/{failed}"))
        again = run(build, 'ctest = { dir = "build" }', "--", "--rerun-failed", "-FA", ".")
        assert len(again.cases) == len(build.lines(f"theirs/{failed}"))


SERVED = """
add_test(start sh -c "echo start >> ../order; sleep 600 >/dev/null 2>&1 & echo $! > pid")
add_test(flaky sh -c "echo flaky >> ../order; kill -0 `cat pid` && ! mkdir tried")
add_test(hangs sleep 600)
add_test(stop sh -c "echo stop >> ../order; kill `cat pid` && rm pid")
set_tests_properties(start PROPERTIES FIXTURES_SETUP server)
set_tests_properties(flaky hangs PROPERTIES FIXTURES_REQUIRED server)
set_tests_properties(stop PROPERTIES FIXTURES_CLEANUP server)
"""


def test_a_fixture_serves_a_retry_and_a_lone_test_and_outlives_a_hang(build):
    build.write("build/CTestTestfile.cmake", SERVED)
    table = 'ctest = { dir = "build" }\nisolate = "test"'
    lone = run(build, table, "--only", "flaky", "--retries", "1")
    assert (lone.code, lone.found("flaky")) == (0, ["flaky"]), lone
    assert build.lines("order") == ["start", "flaky", "flaky", "stop"]
    whole = run(build, table, "--timeout", "2")
    assert (whole.counts["passed"], whole.found("new")) == (3, ["hangs"])
    assert build.lines("order")[4:] == ["start", "flaky", "stop"]


def test_ctests_own_repeat_and_stop(build):
    tests = 'add_test(a sh -c "! mkdir tried")\nadd_test(b false)\nadd_test(c touch ran)'
    build.write("build/CTestTestfile.cmake", tests)
    args = ("--", "--repeat", "until-pass:2", "--stop-on-failure", "-Q")
    result = run(build, 'ctest = { dir = "build" }', *args, env={"CTEST_PARALLEL_LEVEL": "1"})
    assert [result.found(kind) for kind in ("flaky", "new", "missing")] == [["a"], ["b"], ["c"]]
    assert not (build.path / "build/ran").exists()


def test_resource_groups_get_their_own_cards_and_see_them(build):
    standins.nvidia(build, 3)
    cards = [{"id": str(n), "slots": 100} for n in (1, 2)]
    spec = {"version": {"major": 1, "minor": 0}, "local": [{"gpus": cards}]}
    hold = "c=${CTEST_RESOURCE_GROUP_0_GPUS%,*}; mkdir $c && sleep 0.4 && rmdir $c"
    build.write("build/hold", f"{hold} && echo $c $CUDA_VISIBLE_DEVICES >> ../seen")
    build.write(
        "build/CTestTestfile.cmake",
        f"""
        set(CTEST_RESOURCE_SPEC_FILE "{build.write("spec.json", json.dumps(spec))}")
        foreach(name a b c pair triple)
          add_test(${{name}} sh hold)
        endforeach()
        set_tests_properties(a b c PROPERTIES RESOURCE_GROUPS "gpus:100")
        set_tests_properties(pair PROPERTIES RESOURCE_GROUPS "2,gpus:100")
        set_tests_properties(triple PROPERTIES RESOURCE_GROUPS "3,gpus:100")
        """,
    )
    ours = run(build, 'ctest = { dir = "build" }', "--workers", "2")
    assert set(build.lines("seen")) == {"id:1 0,1,2", "id:2 0,1,2"}, ours
    build.run("ctest", "--test-dir", "build", "-j2", "--output-junit", "../theirs.xml")
    assert outcomes(ours.out / "junit.xml") == outcomes(build.path / "theirs.xml")
    assert "Insufficient resources" in ours.case("triple").message
