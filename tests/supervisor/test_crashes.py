"""A process that dies costs one test. Every death here is real."""

import random

import pytest

from support.faults import write

DEATHS = {
    "segfault()": "SIGSEGV",
    "os.abort()": "SIGABRT",
    "os.kill(os.getpid(), 9)": "SIGKILL",
    "os._exit(0)": "status 0",
}


def test_five_faults_among_200_tests_cost_exactly_five(project):
    faults = {17: "segfault()", 60: "os.abort()", 111: "os._exit(0)", 150: "hold_the_gil()"}
    for file in range(4):
        numbers = range(50 * file, 50 * file + 50)
        write(
            project,
            f"test_{file}.py",
            *(f"def test_{n}(): ran({n}); {faults.get(n, '')}" for n in numbers),
        )
    write(project, "test_import.py", "segfault()")
    result = project.pytest("--workers", "2", "--timeout", "5")
    assert result.code == 1
    assert result.counts == {"total": 201, "passed": 196, "failed": 0, "errored": 5, "skipped": 0}
    assert result.found("new") == ["test_111", "test_150", "test_17", "test_60", "test_import.py"]
    assert sorted(map(int, project.lines("ran"))) == list(range(200))
    assert "in hold_the_gil" in result.case("test_150").text
    assert project.processes() == []


def test_a_death_in_any_phase_is_pinned_on_its_test_with_signal_and_last_output(project):
    for number, death in enumerate(DEATHS):
        die = f"print('last words'); {death}"
        write(
            project,
            f"test_{number}.py",
            f"@pytest.fixture\ndef before(): {die}",
            f"@pytest.fixture\ndef after():\n    yield\n    {die}",
            "def test_setup(before): pass",
            f"def test_call(): {die}",
            "def test_teardown(after): pass",
            "def test_fine(): print('not these')",
        )
    result = project.pytest("--workers", "1")
    for number, says in enumerate(DEATHS.values()):
        assert result.case(f"test_{number}.test_fine").outcome == "passed"
        for name in ("test_setup", "test_call", "test_teardown"):
            case = result.case(f"test_{number}.{name}")
            assert (case.outcome, says in case.message) == ("errored", True), case
            assert case.text.count("last words") == 1, case


def test_a_fault_during_import_costs_that_file(project):
    faults = {
        "test_ends": "os._exit(0)",
        "test_hangs": "hold_the_gil()",
        "test_lacks": "import nonesuch",
        "test_quits": "sys.exit(0)",
    }
    for name, fault in faults.items():
        write(project, f"{name}.py", fault, "def test_never(): pass")
    write(project, "test_good.py", "def test_good(): pass")
    result = project.pytest("--timeout", "5")
    assert result.code == 1
    assert result.outcomes == dict.fromkeys(faults, "errored") | {"test_good": "passed"}


def test_a_crash_during_import_of_a_file_named_by_node_id(project):
    write(project, "test_bad.py", "segfault()", "def test_never(): pass")
    write(project, "test_good.py", "def test_good(): pass")
    result = project.pytest("--", "test_bad.py::test_never", "test_good.py")
    assert result.outcomes == {"test_bad": "errored", "test_good": "passed"}


def test_a_crash_while_a_folder_is_collected_costs_the_arguments_within_it(project):
    write(project, "bad/conftest.py", "def pytest_collect_file(): segfault()")
    write(project, "bad/test_bad.py", "def test_never(): pass")
    write(project, "good/test_good.py", "def test_good(): pass")
    result = project.pytest("--", "bad/test_bad.py", "good")
    assert (result.code, result.outcomes) == (1, {"bad": "errored", "test_good": "passed"}), result


@pytest.mark.parametrize(("kills", "outcome"), [(1, "passed"), (9, "errored")])
def test_a_file_is_blamed_for_a_sigkill_only_the_second_time(project, kills, outcome):
    kill = f"if len(open('ran').readlines()) <= {kills}: os.kill(os.getpid(), 9)"
    write(project, "test_a.py", "ran(1)", kill, "def test_a(): pass")
    assert project.pytest("--workers", "1").outcomes == {"test_a": outcome}


@pytest.mark.parametrize("fault", ["segfault()", "os._exit(0)", "import nonesuch"])
def test_a_broken_conftest_is_a_failure(project, fault):
    write(project, "conftest.py", fault)
    write(project, "test_a.py", "def test_never(): pass")
    result = project.pytest()
    assert (result.code, result.outcomes) == (1, {"collection": "errored"})


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        ("import atexit; atexit.register(segfault)", "SIGSEGV at exit"),
        ("import atexit; atexit.register(hold_the_gil)", "hung for 10s at exit"),
        ("c = ctypes.CDLL(None); c['__cxa_atexit'](c.abort, None, None)", "SIGABRT at exit"),
    ],
)
def test_a_fault_at_exit_is_its_own_error(project, ending, says):
    write(project, "test_a.py", f"def test_fine(): {ending}")
    result = project.pytest("--timeout", "5")
    assert (result.code, result.counts["passed"], result.counts["errored"]) == (1, 1, 1)
    assert says in result.output


def test_a_worker_that_can_never_start_ends_the_run(project):
    write(
        project,
        "conftest.py",
        "if os.path.exists('ran'): segfault()",
    )
    write(project, "test_a.py", "def test_1(): ran(1); segfault()", "def test_2(): pass")
    result = project.pytest("--workers", "1", "--fork", "never")
    assert (result.code, result.found("missing")) == (1, ["test_2"])
    assert "could not start" in result.output


def test_real_deaths_at_random_leave_one_verdict_for_each_test(project):
    chance = random.Random(1)
    fates = [chance.choice([*DEATHS, "assert 0", *["pass"] * 12]) for _ in range(120)]
    write(project, "test_a.py", *(f"def test_{n}(): ran({n}); {f}" for n, f in enumerate(fates)))
    result = project.pytest("--workers", "3")
    expected = {"pass": "passed", "assert 0": "failed"}
    assert result.outcomes == {f"test_{n}": expected.get(f, "errored") for n, f in enumerate(fates)}
    assert sorted(map(int, project.lines("ran"))) == list(range(120))
