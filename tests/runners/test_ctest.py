"""The ctest runner, with real ctest."""

import json
import shutil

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


def test_the_gate_reads_ctests_own_report(build):
    build.run("ctest", "--test-dir", "build", "-E", "hangs", "--output-junit", "../ctest.xml")
    result = build.rigrun("report.gate", "ctest.xml")
    assert result.counts == {"total": 11, "passed": 5, "failed": 3, "errored": 1, "skipped": 2}
    assert result.found("missing") == ["absent"]
