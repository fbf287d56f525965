"""The command runner."""

import json

import pytest

from support.suites import run


def command(script, *keys):
    return "\n".join([f"command = {json.dumps(['sh', '-c', script])}", *keys])


def report(body):
    return f"echo '<testsuite>{body}</testsuite>' > r.xml"


PASS, FAIL = '<testcase name="a"/>', '<testcase name="b"><failure/></testcase>'
JUNIT = 'junit = "r.xml"'


@pytest.mark.parametrize(
    ("table", "code", "says"),
    [
        (command("true"), 0, "exit status only"),
        (command("exit 4"), 1, "exited with status 4"),
        (command("kill -SEGV $$"), 1, "SIGSEGV"),
        (command("sleep 600", "timeout = 1"), 1, "timed out after 1s"),
        ('command = ["no-such-program"]', 1, "cannot start no-such-program"),
        (command("echo step 10", "expect = '^step \\d+$'"), 0, "1 passed"),
        (command("echo nothing to do", "expect = 'step'"), 1, "does not match 'step'"),
        (command("touch $RIGRUN_OUT/a.pt", 'files = ["{out}/*.pt"]'), 0, "1 passed"),
        (command("true", 'files = ["stale.xml"]'), 1, "left from an earlier run"),
        (command(report(PASS + PASS.replace('"a"', '"c"')), JUNIT), 0, "2 passed"),
        (command(report(PASS + FAIL) + "; exit 1", JUNIT), 1, "1 passed, 1 failed in"),
        (command(report(PASS + FAIL), JUNIT), 1, "status 0, but its report has failures"),
        (command(report(PASS) + "; exit 1", JUNIT), 1, "status 1, but its report has no failure"),
        (command(report(""), JUNIT), 1, "has no test cases"),
        (command(report('<testcase name="a"><skipped/></testcase>'), JUNIT), 1, "no tests ran"),
        (command(f"echo '<testsuite>{PASS}' > r.xml", JUNIT), 1, "cut off"),
        (command("true", JUNIT), 1, "r.xml is missing"),
        (command("true", 'junit = "stale.xml"'), 1, "left from an earlier run"),
        (
            command("test $RANK = 0 && sleep 600; exit 5", "ranks = 2"),
            1,
            "rank 1: exited with status 5",
        ),
    ],
)
def test_a_command_is_held_to_its_evidence(project, table, code, says):
    project.write("stale.xml", f"<testsuite>{PASS}</testsuite>")
    result = run(project, table)
    assert (result.code, says in result.output) == (code, True), result


def test_a_known_failure_does_not_hide_a_signal_that_a_shell_reports(project):
    project.write("known.toml", '[[known]]\ntest = "b"\nreason = "tracked"')
    for status, code in ((1, 0), (139, 1)):
        table = command(f"{report(PASS + FAIL)}; exit {status}", JUNIT)
        assert run(project, table, "--known", "known.toml").code == code


def test_a_required_folder_counts_as_written_when_a_file_in_it_is(project):
    project.write("ckpt/model.bin")
    assert run(project, command("true", 'files = ["ckpt"]')).code == 1
    assert run(project, command("echo 1 > ckpt/model.bin", 'files = ["ckpt"]')).code == 0


@pytest.mark.parametrize(
    ("first", "flaky"), [(f"{report(PASS + FAIL)}; exit 1", "b"), ("kill -SEGV $$", "s")]
)
def test_a_retried_command_names_what_was_flaky(project, first, flaky):
    second = report(PASS + '<testcase name="b"/>')
    script = f"if test -e tried; then {second}; else touch tried; {first}; fi"
    result = run(project, command(script, JUNIT), "--retries", "1")
    assert (result.code, result.found("flaky")) == (0, [flaky])


def test_the_gate_counts_a_commands_own_report_once(project):
    run(project, command(f"cd $RIGRUN_OUT; {report(PASS)}", 'junit = "{out}/r.xml"'))
    assert project.rigrun("report.gate", "out", out="gated").counts["total"] == 1


def test_a_hung_python_command_logs_its_stack(project):
    project.write("train.py", "import time\ndef stuck(): time.sleep(600)\nstuck()")
    result = run(project, 'command = ["python", "train.py"]', "--timeout", "3")
    assert "in stuck" in result.case("s").text
