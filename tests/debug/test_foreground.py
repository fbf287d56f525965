"""`rigrun debug` without a terminal: piped input, faults, exit codes and the other runners."""

import shutil

import pytest

from rigrun.debug.terminal_queue import TerminalQueue
from support import standins
from support.harness import need


def debug(project, *args, typed=""):
    with project.write("typed", typed).open() as stdin:
        return project.run("rigrun", "debug", *args, stdin=stdin)


def test_piped_commands_are_shared_among_ranks_and_a_fault_costs_one_test(project):
    project.write(
        "test_a.py",
        """
        import os, signal, time
        RANK = os.environ["RANK"]
        def test_stops():
            breakpoint()
            pass
        def test_leaves_its_peer_waiting():
            assert RANK == "0", "only here"
            time.sleep(600)
        def test_crashes():
            if RANK == "1":
                os.kill(os.getpid(), signal.SIGSEGV)
        def test_last(): pass
        def test_excluded(): assert False
        """,
    )
    project.write("exclude.txt", "test_a.py::test_excluded")
    typed = "p 'I am ' + RANK\nc\n" * 2
    result = debug(project, "--ranks", "2", "--exclude", "exclude.txt", typed=typed)
    assert result.code == 1, result
    for words in (
        "'I am 0'",
        "'I am 1'",
        "new: test_a.py::test_leaves_its_peer_waiting: rank 1: AssertionError: only here",
        "new: test_a.py::test_crashes: rank 1: pytest was killed by SIGSEGV",
        "2 passed, 1 failed, 1 errored, 1 excluded",
    ):
        assert words in result.output, result


@pytest.mark.parametrize(
    ("args", "typed", "code", "says"),
    [
        ("--allow-empty -- -k nothing", "", 1, "the selection is empty"),
        ("-- -k skips", "", 1, "all 1 were skipped"),
        ("-- -k passes --trace", "q\n", 1, "the session was quit"),
        ("-- --nonesuch", "", 2, "unrecognized arguments: --nonesuch"),
        ("--timeout 1 -- test_a.py", "", 1, "1 passed, 1 errored, 1 skipped"),
        ("-- broken", "", 1, "while loading conftest"),
    ],
)
def test_exit_codes(project, args, typed, code, says):
    project.write("pytest.ini", "[pytest]\ntestpaths = test_a.py")
    project.write("broken/conftest.py", "import nonesuch")
    project.write(
        "test_a.py",
        """
        import time, pytest
        def test_hangs(): time.sleep(600)
        def test_passes(): pass
        def test_skips(): pytest.skip()
        """,
    )
    result = debug(project, *args.split(), typed=typed)
    assert (result.code, says in result.output) == (code, True), result


def test_a_test_gets_the_devices_that_its_marker_asks_for(project):
    standins.nvidia(project, 2)
    project.write(
        "test_a.py",
        """
        import os, pytest
        def test_one(): assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
        @pytest.mark.devices(2)
        def test_two(): assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
        @pytest.mark.devices(3)
        def test_three(): pass
        """,
    )
    result = debug(project)
    assert (result.code, "2 passed, 1 not run" in result.output) == (1, True), result
    assert "missing: test_a.py::test_three: not run" in result.output


def test_other_runners_show_their_output_and_are_judged_as_ever(project):
    need(shutil.which("ctest"), "ctest")
    project.write(
        "build/CTestTestfile.cmake",
        'add_test(talks "echo" "from ctest")\nadd_test(fails "false")',
    )
    project.write(
        "rigrun.toml",
        """
        [suites]
        native = { ctest = { dir = "build" } }
        script = { command = ["python", "-c", "x = 20; breakpoint(); x"], expect = "done" }
        """,
    )
    result = debug(project, "native", "--only", "talks")
    assert (result.code, "from ctest" in result.output) == (0, True), result
    assert "backtraceGraph" not in result.output
    result = debug(project, "script", typed="p x + 1\nc\n")
    assert (result.code, "(Pdb) 21" in result.output) == (1, True), result
    assert "its output does not match 'done'" in result.output


def test_a_rank_keeps_the_terminal_while_it_steps_and_loses_it_when_it_blocks():
    turns = TerminalQueue()
    turns.ask(1)
    turns.ask(0)
    assert (turns.grant(0), turns.grant(100)) == (1, None)
    turns.resume(1, 100)
    assert turns.grant(100.1) is None
    turns.ask(1)
    assert turns.grant(100.2) == 1
    turns.resume(1, 101)
    assert turns.grant(103) == 0
    turns.ask(1)
    turns.leave(0)
    assert turns.grant(103) == 1
