"""Several suites in one command."""

from support.suites import entry


def test_a_failed_suite_does_not_hide_the_next_and_outranks_a_broken_one(project):
    suites = {"red": 'command = ["false"]', "gpu": 'command = ["true"]\ndevice = "xpu"'}
    suites["green"] = 'command = ["true"]'
    project.write(
        "rigrun.toml", "".join(f"[suites.{name}]\n{keys}\n" for name, keys in suites.items())
    )
    result = project.rigrun("run", "red,gpu,green")
    assert (result.code, result.outcomes) == (1, {"red": "failed", "green": "passed"})
    assert project.rigrun("run", "gpu,green").code == 3
    assert project.rigrun("run", "red,green", "--fail-fast").outcomes == {"red": "failed"}


def test_a_later_gate_knows_that_fail_fast_left_a_suite_out(project):
    project.write("test_a.py", "def test_one(): pass\ndef test_fails(): assert 0")
    project.write("known.toml", entry("*test_fails"))
    project.write("rigrun.toml", "[suites.a]\npytest = []\n[suites.b]\npytest = []")
    project.rigrun("run", "a,b", "--fail-fast")
    for path in ("out", "out/junit.xml"):
        result = project.run("rigrun", "report.gate", path, "--known", "known.toml")
        assert (result.code, "b did not run" in result.output) == (1, True), result
