"""The last screen, and the live view in a real terminal."""

import re
import shutil
import subprocess

from support.harness import need, wait_for


def test_the_last_screen_names_each_finding_and_ends_with_the_verdict(project):
    project.write(
        "test_a.py",
        """
        def test_new(): print("last words"); raise ValueError("wrong sum")
        def test_known(): assert False
        def test_fixed(): pass
        """,
    )
    entries = (f"{{ test = '*test_{name}', reason = 'driver bug' }}" for name in ("known", "fixed"))
    project.write("known.toml", f"known = [{', '.join(entries)}]")
    result = project.pytest("--device", "cpu", "--known", "known.toml")
    *lines, verdict = result.output.splitlines()[-5:]
    assert lines == [
        "known: test_a.py::test_known: driver bug",
        "fixed: test_a.py::test_fixed: driver bug",
        "new: test_a.py::test_new: ValueError: wrong sum",
        f"reports: {result.out}",
    ]
    assert re.fullmatch(
        r"FAILED pytest-3\.\d+-cpu: 1 passed, 2 failed \(1 known\) in [\d.ms]+", verdict
    )
    assert "  | last words" in result.output
    assert re.search(r"reproduce: cd .* --only=test_a.py::test_new\n", result.output)
    assert "\x1b" not in result.output


def test_a_secret_is_masked_before_its_line_is_cut_short(project):
    project.write("test_a.py", "import os\ndef test_a(): raise OSError(os.environ['HUB_TOKEN'])")
    result = project.pytest(env={"HUB_TOKEN": "hunter2" * 40})
    assert "OSError: ***" in result.output
    assert "hunter2" not in result.output


def test_the_command_for_a_ctest_failure_runs_only_that_test(project):
    need(shutil.which("ctest"), "ctest")
    project.write("build/CTestTestfile.cmake", "add_test(gate false)\nadd_test(gate_fused false)")
    project.write("rigrun.toml", "suites.native.ctest.dir = 'build'")
    first = project.rigrun("run", "native")
    command = re.findall(r"reproduce: (.*)", first.output)[0]
    again = project.paste(command)
    assert again.outcomes == {"gate": "failed"}


def test_many_failures_still_fit_on_a_screen(project):
    words = (f"{'x' * (n % 25)} {'y' * (n // 25)}z" for n in range(500))
    cases = "".join(f"<testcase name='t{w}'><failure>{w}</failure></testcase>" for w in words)
    project.write("theirs.xml", f"<testsuite>{cases}</testsuite>")
    lines = project.run("rigrun", "report.gate", "theirs.xml").output.splitlines()
    assert lines[-2:] == ["new: and 480 more", "FAILED theirs.xml: 500 failed in 0s"]
    assert sum(line.startswith("FAILED t") for line in lines[:-1]) == 10
    assert lines[::-1].index("") <= 24


def test_several_suites_end_with_a_table_and_repeat_no_problem(project):
    project.write(
        "rigrun.toml",
        """
        suites.good = { command = ["true"] }
        suites.few = { command = ["true"], min_tests = 2 }
        suites.late = { command = ["true"] }
        """,
    )
    result = project.rigrun("run", "good,few,late", "--fail-fast")
    assert re.search(r"^passed +good-\S+ +\S+ +1 passed\nfailed +few-", result.output, re.M)
    assert result.output.count("min_tests is 2") == 1
    assert result.output.count("late did not run") == 1


def test_a_terminal_shows_what_is_running_and_then_only_the_result(project, tmp_path):
    argv = [need(shutil.which("tmux"), "tmux"), "-S", tmp_path / "t", "-f", "/dev/null"]

    def tmux(*words):
        options = {"cwd": project.path, "env": project.env, "text": True}
        return subprocess.check_output([*argv, *words], **options)

    def screen_with(words):
        return wait_for(lambda: words in (screen := tmux("capture-pane", "-pJ")) and screen)

    project.write(
        "test_a.py",
        """
        import os, time, pytest
        def test_fails(): raise ValueError("[bold]wrong")
        @pytest.mark.parametrize("name", ["red"])
        def test_waits(name):
            while not os.path.exists("go"): time.sleep(0.05)
        """,
    )
    tmux("new-session", "-d", "-x", "120", "-y", "60", "rigrun pytest --workers 2; cat")
    try:
        screen_with("test_a.py::test_waits[red]")
        assert "ValueError: [bold]wrong" in screen_with("1 failed of 2")
        project.write("go")
        last = screen_with("1 passed, 1 failed in")
        assert "test_waits" not in last
        assert "failed of 2" not in last
        assert "\x1b[31mFAILED pytest-" in tmux("capture-pane", "-pe")
    finally:
        tmux("kill-server")


def test_one_common_cause_does_not_crowd_out_the_others(project):
    for number in range(25):
        project.write(f"test_{number:02}.py", "import nonesuch")
    project.write("test_last.py", "def test_real(): assert 1 == 2")
    named = [line for line in project.pytest().output.splitlines() if line.startswith("new: ")]
    assert [line.split(": ")[1] for line in named] == [
        "test_00.py and 24 more",
        "test_last.py::test_real",
    ]
