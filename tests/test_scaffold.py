"""`rigrun init`, and the help of every task."""

import re

import pytest

import rigrun.tasks


def suite_lines(project):
    return [line.partition("  #")[0] for line in project.lines("rigrun.toml")]


def test_what_init_writes_works_at_once_under_rigrun_invoke_and_nox(project):
    project.write(
        "pyproject.toml",
        """
        [project]
        name = "trainer"
        version = "1"
        optional-dependencies.test = ["six"]
        """,
    )
    project.write("trainer/__init__.py", "STEPS = 3")
    project.write("tests/test_a.py", "import six, trainer\ndef test_a(): assert trainer.STEPS == 3")
    project.write("examples/test_slow.py", "raise SystemExit")
    assert project.run("rigrun", "init").code == 0
    assert 'requires = [".[test]"]' in suite_lines(project)
    for argv in (["rigrun", "run", "unit"], ["invoke", "ci.check"], ["nox", "-s", "unit", "--"]):
        out = f"test-reports/{argv[0]}"
        result = project.run(*argv, "--out", out, out=out)
        assert (result.code, result.outcomes) == (0, {"test_a": "passed"}), result


def test_init_overwrites_nothing_and_says_what_to_add(project):
    theirs = {"rigrun.toml": "# mine", "noxfile.py": "import nox", "tasks.py": "import invoke"}
    for name, content in theirs.items():
        project.write(name, content)
    result = project.run("rigrun", "init")
    assert result.code == 0
    assert {name: project.read(name) for name in theirs} == theirs
    assert "    rigrun.sessions.register()\n" in result.output


@pytest.mark.parametrize("ending", ["", "ns = invoke.Collection(build)"])
def test_following_inits_advice_keeps_the_projects_own_tasks(project, ending):
    theirs = f"import invoke\n@invoke.task\ndef build(c): print('built')\n{ending}\n"
    project.write("tasks.py", theirs)
    advice = re.findall(r"^    (.*)", project.run("rigrun", "init").output, re.M)
    project.write("tasks.py", theirs + "\n".join(advice))
    assert project.run("invoke", "build").output == "built\n"
    assert "ci.check" in project.run("invoke", "ci.list").output


def test_init_names_the_test_files_that_it_leaves_out(project):
    project.write("tests/test_a.py")
    project.write("pkg/tests/test_b.py")
    assert "rigrun.toml leaves out pkg/tests/test_b.py\n" in project.run("rigrun", "init").output


def test_init_shadows_neither_a_tool_table_nor_a_tasks_package(project):
    project.write("pyproject.toml", "[tool.rigrun.suites.mine]\ncommand = ['true']")
    project.write("tasks/__init__.py")
    assert project.run("rigrun", "init").code == 0
    names = {path.name for path in project.path.iterdir()}
    assert names == {".git", "pyproject.toml", "tasks", "noxfile.py"}


def test_init_takes_over_what_the_repository_declares(project):
    project.write(
        "pyproject.toml",
        """
        [tool.pytest.ini_options]
        testpaths = ["checks"]
        [dependency-groups]
        test = ["hypothesis; python_version >= \\"3.10\\"", { include-group = "base" }]
        base = ["numpy"]
        """,
    )
    project.write("requirements.txt", "torch>=2.4")
    project.write("requirements/dev.txt")
    project.write("tests/test_a.py")
    project.write("build/CTestTestfile.cmake")
    project.run("rigrun", "init")
    assert {
        "pytest = []",
        "torch = true",
        r'requires = ["hypothesis; python_version >= \"3.10\"", "numpy",'
        ' "-r requirements.txt", "-r requirements/dev.txt"]',
        'ctest = { dir = "build" }',
        'suites = ["unit", "native"]',
    } <= set(suite_lines(project))
    assert project.run("rigrun", "ci.list").code == 0


def test_init_says_when_it_finds_no_tests_outside_environments(project):
    project.write("env/pyvenv.cfg")
    project.write("env/test_theirs.py", "import torch")
    assert "no test_*.py was found" in project.run("rigrun", "init").output
    assert "torch = true" not in suite_lines(project)


def test_every_task_and_flag_has_help(project):
    contexts = rigrun.tasks.collection().to_contexts()
    assert {"init", "doctor", "run", "report.gate"} <= {context.name for context in contexts}
    listing = project.run("rigrun", "--help").output
    for context in contexts:
        assert re.search(rf"^  {re.escape(context.name)} +\w", listing, re.M), context.name
        for flag, argument in context.flags.items():
            assert argument.help, f"{context.name} {flag}"
    assert "The Python to check." in project.run("rigrun", "doctor", "--help").output


@pytest.mark.parametrize("program", ["rigrun", "invoke"])
@pytest.mark.parametrize(
    ("task", "flag"), [("run", "--workers"), ("report.gate", "--known"), ("logs.upload", "--to")]
)
def test_help_is_not_taken_for_a_tasks_argument(project, program, task, flag):
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    result = project.run(program, task, "--help")
    assert (result.code, f"  {flag}=" in result.output) == (0, True), result
