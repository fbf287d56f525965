"""The gtest runner, with real binaries."""

from pathlib import Path

import pytest

from support.harness import need, read_junit
from support.suites import compile_gtest, run

GTEST = """
#include <gtest/gtest.h>
#include <unistd.h>
TEST(A, Passes) {}
TEST(A, Fails) { EXPECT_EQ(1, 2); }
TEST(A, Crashes) { puts("last words"); fflush(stdout); abort(); }
TEST(A, Exits) { _exit(0); }
TEST(A, Hangs) { for (;;) pause(); }
TEST(A, Skips) { GTEST_SKIP(); }
TEST(A, DISABLED_Off) { FAIL(); }
TEST(A, Last) { printf("no newline"); }
struct P : testing::TestWithParam<int> {};
TEST_P(P, Odd) { EXPECT_EQ(GetParam() % 2, 1); }
INSTANTIATE_TEST_SUITE_P(Some, P, testing::Values(1, 2));
TEST(B, DiesAtExit) { atexit(abort); }
"""


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    return compile_gtest(GTEST, tmp_path_factory.mktemp("gtest") / "sample_test")


def test_gtest_set_ups_and_output_flags(project):
    source = """
    #include <gtest/gtest.h>
    struct World : testing::Environment { void SetUp() { if (getenv("NO_GPU")) GTEST_SKIP(); } };
    auto* world = testing::AddGlobalTestEnvironment(new World);
    TEST(A, Known) { FAIL(); }
    struct S : testing::Test { static void SetUpTestSuite() { FAIL(); } };
    TEST_F(S, Unready) {}
    """
    compile_gtest(source + "".join(f"TEST(Z, T{n}) {{}}" for n in range(12)), project.path / "t")
    project.write("known.toml", '[[known]]\ntest = "A.Known"\nreason = "tracked"')
    args = ('gtest.binaries = ["./t"]', "--known", "known.toml", "--workers", "1")
    assert run(project, *args).code == 1
    plain = run(project, *args, "--", "--gtest_filter=-S.*", "--gtest_color=yes", "--gtest_brief=1")
    assert (plain.code, plain.counts["passed"]) == (0, 12)
    assert run(project, *args, env={"NO_GPU": "1"}).counts["skipped"] == 14


def test_gtest_outcomes(project, binary):
    table = f'gtest = {{ binaries = ["{binary.parent}/*_test", "./not_built"] }}'
    result = run(project, table, "--timeout", "3", "--workers", "1")
    at_exit = [key for key in result.cases if key.endswith(" exit")]
    assert {key: case.outcome for key, case in result.cases.items() if key not in at_exit} == {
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
        "B.DiesAtExit": "passed",
        "/not_built../not_built": "errored",
    }
    assert "SIGABRT after its last test" in result.cases[at_exit[0]].message
    assert "last words" in result.case("Crashes").text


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
