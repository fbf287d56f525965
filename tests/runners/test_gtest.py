"""The gtest runner, with real binaries."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.harness import need, read_junit
from support.suites import compile_gtest, run

# One program plays every part, as compiling is slow. Its file's name says which tests it has.
GTEST = r"""
#include <gtest/gtest.h>
#include <fstream>
#include <functional>
#include <unistd.h>
using namespace testing;
using Body = std::function<void()>;
static bool is(const char* part) { return strstr(program_invocation_short_name, part); }

struct Plain : Test {
  Body body;
  void TestBody() override {
    auto* self = UnitTest::GetInstance()->current_test_info();
    std::ofstream("ran", std::ios::app) << self->test_suite_name() << "." << self->name() << "\n";
    body();
  }
};
struct Unready : Plain { static void SetUpTestSuite() { FAIL(); } };
template <class T = Plain> void add(const char* suite, const char* name, Body body = [] {}) {
  RegisterTest(suite, name, nullptr, nullptr, __FILE__, __LINE__, [=] {
    auto* test = new T;
    test->body = body;
    return test;
  });
}
struct World : Environment { void SetUp() override { if (getenv("NO_GPU")) GTEST_SKIP(); } };
struct P : TestWithParam<int> {};
TEST_P(P, Odd) { EXPECT_EQ(GetParam() % 2, 1); }
INSTANTIATE_TEST_SUITE_P(Some, P, Values(1, 2));

int main(int argc, char** argv) {
  puts("Loading.\n  kernels");
  InitGoogleTest(&argc, argv);
  AddGlobalTestEnvironment(new World);
  auto& listeners = UnitTest::GetInstance()->listeners();
  if (is("quiet")) delete listeners.Release(listeners.default_result_printer());
  Body fail = [] { puts("1\n2\n3\n4"); FAIL() << "the reason"; };
  add("A", "Passes", [] { Test::RecordProperty("flops", 7); });
  add("A", "Fails", fail);
  add("A", "Skips", [] { GTEST_SKIP(); });
  add("A", "DISABLED_Off", fail);
  if (is("faults")) {
    add("A", "Crashes", [] { puts("last words"); fflush(stdout); abort(); });
    add("A", "Exits", [] { _exit(0); });
    add("A", "Hangs", [] { for (;;) pause(); });
    add("A", "Last", [] { printf("no newline"); });
    if (!is("quiet")) add("B", "DiesAtExit", [] { atexit(abort); });
  }
  if (is("names")) {
    add("M/<float, int>", "a  # b", fail);
    add("N/std::pair", "a-b");
    add("N/std::pair", "a:b", fail);
    add("N/std::pair", "a*", [] { puts("[ RUN      ] N/std::pair.a?b"); });
    add("N/std::pair", "a?b");
    add("N/std::pair", "é&\"");
    add("Twin", "Twin");
    add("Twin", "Twin", fail);
    add("R", "SecondTime", [] { static int runs; EXPECT_NE(++runs, 2); });
  }
  if (is("unready")) add<Unready>("S", "Unready");
  return RUN_ALL_TESTS();
}
"""
NO_TWINS = {"GTEST_FILTER": "-Twin.*"}


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    return compile_gtest(GTEST, tmp_path_factory.mktemp("gtest") / "program")


@pytest.fixture
def suite(project, compiled):
    """Gives the table of a suite of binaries with these names."""

    def make(*names):
        for name in names:
            shutil.copy(compiled, project.path / name)
        return f"gtest.binaries = {list(names)}"

    return make


def outcomes(path):
    """Each case's suite, name and outcome, in a report of gtest's or of rigrun's."""
    found = []
    for case in ElementTree.parse(path).iter("testcase"):
        tags = {child.tag for child in case}
        skipped = "skipped" in tags or case.get("status") == "notrun"
        outcome = "failed" if tags & {"failure", "error"} else "skipped" if skipped else "passed"
        found.append((case.get("classname"), case.get("name").removesuffix(" (2)"), outcome))
    return sorted(found)


def take(project, name):
    lines = project.lines(name)
    (project.path / name).unlink()
    return lines


@pytest.mark.parametrize(
    ("binary", "args", "env"),
    [
        ("names", "", {}),
        ("quiet_names", "--gtest_filter=-*a-b --gtest_color=yes", {"GTEST_BRIEF": "1"}),
        ("names", "", {"GTEST_SHARD_INDEX": "1", "GTEST_TOTAL_SHARDS": "2"}),
        (
            "names",
            "--gtest_shuffle --gtest_random_seed=7 --gtest_also_run_disabled_tests",
            NO_TWINS,
        ),
        ("names", "--gtest_fail_fast", {"GTEST_FILTER": "A.*:R.*"}),
    ],
)
def test_the_same_tests_and_outcomes_as_the_binary(project, suite, binary, args, env):
    table, args = suite(binary), args.split()
    theirs = project.run(f"./{binary}", *args, "--gtest_output=xml:theirs.xml", env=env)
    ran = take(project, "ran")
    ours = run(
        project, table, "--workers", "2", "--", *args, "--gtest_output=xml:ours.xml", env=env
    )
    assert (ours.code, ours.summary["problems"]) == (theirs.code, []), ours
    expected = outcomes(project.path / "theirs.xml")
    assert outcomes(ours.out / "junit.xml") == outcomes(project.path / "ours.xml") == expected
    assert len(ours.cases) == len(expected)
    order = list if "--gtest_shuffle" in args else sorted
    assert order(project.lines("ran")) == order(ran)
    assert ('name="flops"' in project.read("ours.xml")) == ("flops" in project.read("theirs.xml"))


def test_a_failure_in_any_round_counts_and_equal_names_stay_apart(project, suite):
    args = ("--", "--gtest_repeat=3", "--gtest_filter=R.*:A.Passes", "--gtest_output=xml:reports/")
    result = run(project, suite("names", "plain"), *args)
    assert {key: case.outcome for key, case in result.cases.items()} == {
        "names.A.Passes": "passed",
        "plain.A.Passes": "passed",
        "R.SecondTime": "failed",
    }
    assert project.lines("ran").count("R.SecondTime") == 3
    assert read_junit(project.path / "reports/plain.xml").keys() == {"A.Passes"}
    assert project.run("./names", *args[1:]).code == result.code == 1


def test_a_failed_set_up_is_red_whether_run_or_gated(project, suite):
    table, only = suite("unready", "quiet_unready"), "--gtest_filter=A.Fails:S.*"
    project.write("known.toml", '[[known]]\ntest = "*A.Fails"\nreason = "tracked"')
    result = run(project, table, "--known", "known.toml", "--workers", "1", "--", only)
    assert ["set-up" in finding["message"] for finding in result.summary["new"]] == [True, True]

    project.run("./unready", "--gtest_filter=A.Passes:S.*", "--gtest_output=xml:x/failed.xml")
    project.run("./unready", "--gtest_output=xml:x/skipped.xml", env={"NO_GPU": "1"})
    gated = project.rigrun("report.gate", "x", out="gated")
    assert gated.counts == {"total": 9, "passed": 1, "failed": 0, "errored": 1, "skipped": 7}
    assert run(project, table, env={"NO_GPU": "1"}).counts["skipped"] == 14


def test_each_fault_costs_one_test_whatever_the_listener(project, suite):
    table = suite("faults", "quiet_faults").replace("]", ", './not_built']")
    result = run(project, table, "--timeout", "2", "--workers", "2")
    each = {
        "A.Passes": "passed",
        "A.Fails": "failed",
        "A.Crashes": "errored",
        "A.Exits": "errored",
        "A.Hangs": "errored",
        "A.Skips": "skipped",
        "A.DISABLED_Off": "skipped",
        "A.Last": "passed",
        "Some/P.Odd/0": "passed",
        "Some/P.Odd/1": "failed",
    }
    expected = {f"{b}.{name}": each[name] for b in ("faults", "quiet_faults") for name in each}
    (at_exit,) = (key for key in result.cases if key.endswith(" exit"))
    expected |= {"B.DiesAtExit": "passed", "/not_built../not_built": "errored", at_exit: "errored"}
    assert {key: case.outcome for key, case in result.cases.items()} == expected
    assert "SIGABRT after its last test" in result.cases[at_exit].message
    assert "last words" in result.cases["quiet_faults.A.Crashes"].text
    assert "the reason" in result.cases["quiet_faults.A.Fails"].text
    assert "the reason" in result.cases["faults.A.Fails"].message


def test_a_quiet_batch_is_narrowed_down_to_the_test_with_the_fault(project, suite):
    args = ("--timeout", "2", "--workers", "1", "--", "--gtest_filter=-*Fails:*Odd*")
    result = run(project, suite("quiet_faults"), *args)
    assert result.found("new") == ["A.Crashes", "A.Exits", "A.Hangs"]
    assert (result.counts["passed"], result.counts["skipped"]) == (2, 2)
    assert "without saying which test was running" in result.output


def test_a_misspelt_flag_is_refused(project, suite):
    result = run(project, suite("plain"), "--", "--gtest_fliter=A.*")
    assert (result.code, "--gtest_fliter" in result.output) == (2, True), result


def test_torchs_gtest_binaries_read_the_same_run_or_gated(project, torch_python):
    (folder,) = Path(torch_python).parent.parent.glob("lib/*/site-packages/torch")
    need((folder / "test/c10_intrusive_ptr_test").exists(), "a torch wheel with its gtest binaries")
    project.run(folder / "test/c10_intrusive_ptr_test", "--gtest_output=xml:own.xml")
    own = read_junit(project.path / "own.xml")
    table = 'gtest = { binaries = ["{torch}/test/c10_intrusive_ptr_test"] }'
    ours = run(project, table, "--interpreter", torch_python)
    gated = project.rigrun("report.gate", "own.xml", out="gated")
    assert ours.cases.keys() == gated.cases.keys() == own.keys()
    assert ours.counts == gated.counts
    assert ours.counts["passed"] > 100


def test_repeat_runs_each_test_so_often(project, suite):
    result = run(project, suite("plain"), "--repeat", 3, "--workers", 2)
    assert sorted(project.lines("ran")) == sorted(["A.Passes", "A.Fails", "A.Skips"] * 3), result
    rates = {each["test"]: (each["failed"], each["runs"]) for each in result.summary["rates"]}
    assert (rates["plain::A.Passes"], rates["plain::A.Fails"]) == ((0, 3), (3, 3))
