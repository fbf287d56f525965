"""A command line that is wrong gets exit 2 and one message."""

import pytest

from support.suites import GOOD


@pytest.mark.parametrize(
    ("argv", "says"),
    [
        ("run kernel", "unknown suite 'kernel'; did you mean 'kernels'?"),
        ("run op-regression,op-regression-dev", "did you mean 'op-regression-dev1'?"),
        ("runn kernels", "unknown task 'runn'; did you mean 'run'?"),
        ("pytest --worker 2", "unknown flag '--worker'; did you mean '--workers'?"),
        ("kernels", "kernels is a suite, not a task; use `rigrun run kernels`"),
        ("run", "run needs a suite's name; this project has kernels"),
        ("pytest --min-tests", "--min-tests needs a value; `rigrun pytest --help`"),
        ("--help zzz", "unknown task 'zzz'; `rigrun --help` lists the tasks"),
        ("pytest tests", "arguments for the test runner go after --"),
        ("pytest --workers many", "--workers: expected a whole number"),
        ("pytest --isolate files", "did you mean 'file'?"),
        ("pytest --shard 0/2", "--shard: '0/2' is not a shard"),
        ("pytest --timeout 0", "--timeout: '0' is not a duration"),
        ("pytest --device-count 0", "--device-count: expected a whole number of at least 1"),
        ("pytest -- --nonesuch", "unrecognized arguments: --nonesuch"),
        ("pytest -- nowhere.py", "file or directory not found: nowhere.py"),
        ("debug kernel", "unknown suite 'kernel'; did you mean 'kernels'?"),
        ("debug --pipeline xpuu", "unknown pipeline 'xpuu'; did you mean 'xpu'?"),
    ],
)
def test_wrong_usage(project, argv, says):
    project.write("rigrun.toml", GOOD)
    result = project.run("rigrun", *argv.split())
    assert (result.code, result.output.count(says)) == (2, 1), result
    assert "Traceback" not in result.output


def test_a_project_without_configuration_is_told_how_to_begin(project):
    result = project.run("rigrun", "run", "unit")
    assert (result.code, "'unit'; `rigrun init` writes" in result.output) == (2, True), result
