"""`--list` and pytest's own questions: the answer is alone on stdout, and no report is written."""

import shutil
import subprocess
import sys

import pytest

from support.harness import need

CONFIG = """
[suites]
unit = { pytest = ["tests"], exclude = ["exclude.txt"], ranks = 2 }
native = { ctest = { dir = "build" } }
script = { command = ["touch", "ran"] }
sized = { command = ["touch", "ran"], matrix.size = [1, 2] }

[pipelines.job]
suites = ["unit", "script"]
setup = [{ run = "echo noise" }]
teardown = [{ run = "touch torn-down" }]
upload = "published"
"""
TESTS = """
import pytest
print("noise")
@pytest.fixture
def made_here():
    "Documented here."
    print("was set up")
@pytest.mark.parametrize("word", ["a b", "c"])
def test_a(word, made_here): open("ran", "w").close()
def test_excluded(): pass
"""
UNIT = ["tests/test_a.py::test_a[a b]", "tests/test_a.py::test_a[c]"]


@pytest.fixture
def project(project):
    project.write("rigrun.toml", CONFIG)
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    project.write("tests/test_a.py", TESTS)
    project.write("exclude.txt", "tests/test_a.py::test_excluded")
    project.write("build/CTestTestfile.cmake", 'add_test(one "touch" "../ran")')
    yield project
    made = {path.name for path in project.path.iterdir()}
    assert made.isdisjoint({"ran", "test-reports", "published"})
    assert not (project.bin.parent / "cache/history").exists()


def ask(project, command):
    done = subprocess.run(
        command.split(), cwd=project.path, env=project.env, capture_output=True, text=True
    )
    return done.returncode, done.stdout.splitlines(), done.stderr


def test_every_door_lists_the_selection(project):
    need(shutil.which("ctest"), "ctest")
    assert ask(project, "rigrun run unit,native,script --list")[:2] == (0, [*UNIT, "one", "script"])
    assert ask(project, "nox --no-venv -s unit script -- --co")[:2] == (0, [*UNIT, "script"])
    assert ask(project, "rigrun ci.job --list")[:2] == (0, [*UNIT, "script"])
    assert (project.path / "torn-down").exists()
    shard = ask(project, "invoke run unit --shard 2/2 --list")
    assert shard[:2] == (0, UNIT[1:])
    code, listed, said = ask(project, "rigrun run sized --list")
    assert (code, listed, said.count(": 1 test\n")) == (0, ["sized", "sized"], 2), said


def test_a_broken_file_and_an_empty_selection_fail_the_list(project):
    code, listed, said = ask(project, "rigrun run unit -- --collect-only -k nothing")
    assert (code, listed, "the selection is empty" in said) == (1, [], True)
    project.write("tests/test_b.py", "import nonesuch")
    code, listed, said = ask(project, "rigrun run unit --list --allow-empty")
    assert (code, listed) == (1, UNIT)
    assert "tests/test_b.py" in said
    assert "No module named 'nonesuch'" in said


def test_pytest_answers_its_own_questions_once(project):
    reference = ask(project, f"{sys.executable} -m pytest --version")[:2]
    assert ask(project, "rigrun run unit -- --version")[:2] == reference
    for question, answer in {
        "--help": "--fixtures-per-test",
        "--fixtures": "Documented here.",
        "--markers": "@pytest.mark.together(name)",
        "--setup-only -k c]": "was set up",
    }.items():
        code, lines, said = ask(project, f"rigrun run unit -- {question}")
        assert (code, "\n".join(lines).count(answer)) == (0, 1), (lines, said)
