"""A configuration that is wrong gets exit 2 and one message."""

import pytest

from rigrun.base.errors import UsageError
from rigrun.config.load import load
from support.suites import GOOD


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (
            GOOD + "min_test = 1",
            "suites.kernels: unknown key 'min_test'; did you mean 'min_tests'?",
        ),
        (GOOD + 'name = "x"', "suites.kernels: unknown key 'name'"),
        (GOOD + '[suites.b]\npytest = "tests"', "suites.b.pytest: expected a list, got a string"),
        (
            GOOD + 'device = "cdua"',
            "suites.kernels.device: unknown value 'cdua'; did you mean 'cuda'?",
        ),
        (GOOD + 'silence = "soon"', "suites.kernels.silence: 'soon' is not a duration"),
        (GOOD + "ranks = 0", "suites.kernels.ranks: expected a whole number of at least 1"),
        (GOOD + "lock = true", 'lock: expected the path of a lock file, such as "uv.lock"'),
        (
            "[defaults]\ntorch = '2.11'",
            "defaults.torch: expected true or false; to choose a version",
        ),
        (GOOD + "history = true", "expected a table or a string, got true or false"),
        (GOOD + 'command = ["true"]', "suites.kernels: set exactly one of"),
        ('[suites.a]\nctest = { dir = "b", test = [] }', "suites.a.ctest: unknown key 'test'"),
        ("[suite.a]", "unknown key 'suite'; did you mean 'suites'?"),
        ('[suites."../a"]\npytest = []', "use letters, digits"),
        ("[suites.a]\npytest = [", "rigrun.toml: "),
        ("format = 2", "has format 2, and this rigrun reads 1"),
        ("a = " + "[" * 5000, "rigrun.toml: "),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_configuration_names_file_key_and_the_nearest_name(project, content, says):
    project.write("rigrun.toml", content)
    with pytest.raises(UsageError) as refusal:
        load(project.path)
    (line,) = str(refusal.value).splitlines()
    assert (says in line, "rigrun.toml" in line) == (True, True), line


def test_a_bad_configuration_gets_exit_2_and_one_line(project):
    project.write("rigrun.toml", GOOD + "min_test = 1")
    result = project.rigrun("run", "kernels")
    (line,) = result.output.splitlines()
    assert (result.code, "rigrun.toml: suites.kernels: unknown key" in line) == (2, True), result


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("rigrun.toml", GOOD.replace("\n", "\r\n").encode("utf-8-sig")),
        ("rigrun.toml", GOOD.encode("utf-16")),
        ("pyproject.toml", GOOD.replace("[suites", "[tool.rigrun.suites").encode()),
    ],
)
def test_configuration_is_found_from_a_subfolder_however_it_was_saved(project, name, saved):
    (project.path / name).write_bytes(saved)
    project.write("tests/test_a.py", "def test_one(): pass")
    result = project.run("sh", "-c", "cd tests && rigrun run kernels --out ../out")
    assert result.outcomes == {"test_one": "passed"}


@pytest.mark.parametrize("name", ["class", "context", "workers"])
def test_an_input_may_not_take_a_reserved_name(project, name):
    project.write("rigrun.toml", f'{GOOD}[pipelines.p]\nsuites = ["kernels"]\ninputs.{name} = {{}}')
    result = project.run("rigrun", "ci.list")
    assert (result.code, f"inputs.{name}: choose a name" in result.output) == (2, True), result
