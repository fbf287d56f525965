"""`rigrun debug` at a real terminal."""

import termios

from support import standins
from support.harness import contents, wait_for
from support.kit import configure
from support.terminal import Terminal

CTRL_C = "\x03"


def test_breakpoints_and_post_mortems_work_and_the_last_run_is_left_alone(project):
    standins.nvidia(project, 2)
    project.write(
        "rigrun.toml",
        """
        [suites.own]
        pytest = ["-p", "xdist", "-n", "2", "--junitxml=out/own.xml"]
        env = { GREETING = "hello" }
        min_tests = 3
        """,
    )
    project.write(
        "test_a.py",
        """
        import os
        def test_passes(): pass
        def test_fails():
            print("said at once")
            if os.isatty(0):
                breakpoint()
            value = 6 * 7
            assert not value
        """,
    )
    result = project.rigrun("run", "own", "--fork", "never")
    assert (result.code, " --fork never --out=" in result.output) == (1, True), result
    kept = (project.out, project.bin.parent / "cache/history")
    before = contents(*kept)

    argv = ("rigrun", "debug", "--out", "out", "--last-failed", "own", "--", "--pdb")
    with Terminal(project, *argv) as terminal:
        terminal.expect("said at once")
        terminal.answer("p os.environ['GREETING'], os.environ['CUDA_VISIBLE_DEVICES']")
        terminal.expect("'hello', '0'")
        terminal.expect(r"\(Pdb\) ")
        held = project.run("rigrun", "devices.list").output
        assert held.count("own-3.") == 1, held
        terminal.type(CTRL_C)
        terminal.expect("KeyboardInterrupt")
        terminal.answer("c")
        terminal.expect("assert not 42")
        terminal.answer("p value + 1")
        terminal.expect("43")
        terminal.answer("c")
        terminal.expect("FAILED own-.*: 1 failed in")
        assert terminal.finish() == 1
    assert contents(*kept) == before
    assert not (project.path / "test-reports").exists()


def test_two_ranks_get_the_terminal_in_turn_and_have_no_time_limit_at_a_prompt(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        def test_plain():
            assert "RANK" not in os.environ
        @pytest.mark.ranks(2)
        @pytest.mark.timeout(0.5)
        def test_pair():
            rank = int(os.environ["RANK"])
            breakpoint()
            rank += 10
            assert os.environ["WORLD_SIZE"] == "2"
        """,
    )
    argv = ("invoke", "debug", "--timeout", "3", "--", "-p", "pytest_timeout", "--strict-markers")
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    with Terminal(project, *argv) as terminal:
        seen = []
        for pause in (3.5, 0):
            rank = int(terminal.expect(r"rank (\d) has the terminal")[1])
            terminal.answer(f"import time; time.sleep({pause})")
            terminal.answer("until 10")
            terminal.answer("p 'it is', rank")
            assert terminal.expect(r"'it is', (\d+)")[1] == str(rank + 10)
            terminal.answer("c")
            seen.append(rank)
        terminal.expect("PASSED .*: 2 passed in")
        assert (terminal.finish(), sorted(seen)) == (0, [0, 1])


def test_ctrl_c_lets_every_rank_tear_down_and_a_kill_leaves_nothing(project):
    project.write(
        "test_a.py",
        """
        import os, subprocess, time, pytest
        @pytest.fixture(autouse=True)
        def server():
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            yield
            open("torn-down-" + os.environ["RANK"], "w").close()
        def test_waits():
            print("waiting", flush=True)
            time.sleep(600)
        def test_next():
            open("went-on", "w").close()
        """,
    )
    with Terminal(project, "rigrun", "debug", "--ranks", "2") as terminal:
        terminal.expect("(?s)waiting.*waiting")
        terminal.type(CTRL_C)
        assert terminal.finish() == 130, terminal.screen
    assert sorted(path.name for path in project.path.glob("*-*")) == ["torn-down-0", "torn-down-1"]
    assert project.processes() == []

    for end in ("terminate", "kill"):
        with Terminal(project, "rigrun", "debug", "--ranks=2", "--", "--trace") as terminal:
            modes = termios.tcgetattr(terminal.device)
            # The other rank's banner may come between any two letters of the prompt.
            terminal.expect(r"(?s)flush=True\).*\(.*\)")
            getattr(terminal.process, end)()
            assert terminal.finish() == {"terminate": 143, "kill": -9}[end]
            wait_for(lambda: not project.processes())
            assert end == "kill" or termios.tcgetattr(terminal.device) == modes


def test_a_prompt_inside_a_pipelines_container_after_its_set_up(project, podman):
    project.write("vars.sh", "export FROM_SET_UP=sourced")
    project.write("test_a.py", "import os\ndef test_a():\n    assert False\ndef test_b(): pass")
    keys = """
        upload = "published"
        timeout = 0.1
        when = { labels = ["never"] }
        env = { OF_PIPELINE = "{fork}" }
        inputs = { fork = { required = true } }
        scopes.other = { suites = ["bad"], setup = [{ run = "touch wrong-scope" }] }
        scopes.unit = { suites = ["good", "inside"], default = false, env = { OF_SCOPE = "unit" } }
        setup = [{ source = "vars.sh" }]
        teardown = [{ run = "cp /in-image torn-down" }]
    """
    configure(project, keys + podman.table(), '[suites.inside]\npytest = ["test_a.py"]')
    argv = "rigrun debug inside --pipeline job --fork mild --only test_a.py::test_a -- --pdb"
    with Terminal(project, *argv.split()) as terminal:
        terminal.answer("p [os.environ[n] for n in ('FROM_SET_UP', 'OF_PIPELINE', 'OF_SCOPE')]")
        terminal.expect("'sourced', 'mild', 'unit'")
        terminal.answer("p os.path.exists('/in-image'), os.isatty(0), os.isatty(1)")
        terminal.expect("True, True, True")
        terminal.answer("q")
        assert terminal.finish() == 1, terminal.screen
    assert (podman.names(), project.read("torn-down")) == ([], "yes")
    made = {path.name for path in project.path.iterdir()}
    assert made.isdisjoint({"published", "test-reports", "wrong-scope"})
