"""`rigrun init`."""

import re

import pytest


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


def test_init_names_the_test_files_that_it_leaves_out_and_the_option_for_a_device(project):
    project.write("tests/test_a.py")
    project.write("tests/conftest.py", 'addoption("--device-count")\naddoption(\n  "--device",\n)')
    project.write("pkg/tests/test_b.py")
    output = project.run("rigrun", "init").output
    assert "rigrun.toml leaves out pkg/tests/test_b.py\n" in output
    assert 'add "--device={device}" to `pytest`' in output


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
        'groups = ["test"]',
        'requires = ["-r requirements.txt", "-r requirements/dev.txt"]',
        'ctest = { dir = "build" }',
        'suites = ["unit", "native"]',
    } <= set(suite_lines(project))
    assert project.run("rigrun", "ci.list").code == 0


def test_init_says_when_it_finds_no_tests_outside_environments(project):
    project.write("env/pyvenv.cfg")
    project.write("env/test_theirs.py", "import torch")
    assert "no test_*.py was found" in project.run("rigrun", "init").output
    assert "torch = true" not in suite_lines(project)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", "setup(extras_require={'docs': [], 'testing': []})"),
        ("setup.py", "setup(extras_require=dict(dev=[], testing=[]))"),
        ("setup.py", "more = {}\nmore['dev'] = more['testing'] = []\nsetup(extras_require=more)"),
        ("setup.py", "ALL: dict = {'testing': []}\nsetup(extras_require=ALL, x={'test': 1})"),
        ("setup.py", "E = {'testing': []}\nsetup(**{'extras_require': E})"),
        ("setup.cfg", "[options.extras_require]\ntesting =\n  six"),
        ("pyproject.toml", "[tool.setuptools.dynamic.optional-dependencies]\ntesting = {}"),
    ],
)
def test_init_finds_the_test_extra_without_running_the_projects_code(project, name, text):
    project.write("setup.py", "raise SystemExit")
    project.write(name, text)
    assert project.run("rigrun", "init").code == 0
    assert 'requires = [".[testing]"]' in suite_lines(project)


@pytest.mark.parametrize(
    "name",
    ["requirements/_tests.txt", "requirements/requirements-dev.txt", "tests/requirements.txt"],
)
def test_init_finds_the_tests_requirements_among_others(project, name):
    for each in (name, "requirements/audio_test.txt", "docs/requirements.txt"):
        project.write(each)
    project.run("rigrun", "init")
    assert f'requires = ["-r {name}"]' in suite_lines(project)


@pytest.mark.parametrize(
    ("lock", "expected"),
    [
        ("uv.lock", {'extras = ["test"]', "requires = []"}),
        ("pylock.toml", {'requires = [".[test]"]'}),
    ],
)
def test_init_follows_a_lock_file_instead_of_requirement_files(project, lock, expected):
    project.write("pyproject.toml", "project.optional-dependencies.test = []")
    project.write("requirements.txt")
    project.write(lock)
    project.run("rigrun", "init")
    assert {f'lock = "{lock}"', *expected} <= set(suite_lines(project))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "requirements/base.txt",
            ['requires = ["-r requirements/base.txt", "-r test-requirements.txt"]'],
        ),
        (
            "uv.lock requirements.txt",
            ['lock = "uv.lock"', 'requires = ["-r test-requirements.txt"]'],
        ),
        ("pylock.docs.toml", ['requires = ["-r test-requirements.txt"]']),
        (
            "pylock.docs.toml pylock.test.toml",
            ['lock = "pylock.test.toml"', 'requires = ["-r test-requirements.txt"]'],
        ),
    ],
)
def test_init_tells_the_tests_files_from_others(project, names, expected):
    for name in ("test-requirements.txt", *names.split()):
        project.write(name)
    project.run("rigrun", "init")
    assert [line for line in suite_lines(project) if line.startswith(("lock", "req"))] == expected


WORKFLOW = """
jobs:
  test:
    steps:
      - run: pip install pytest
      - name: Data for pytest
        working-directory: tests/unit
        run: unzip data.zip
      - name: Test
        working-directory: {}
        run: |
          python -m pytest -n auto
"""


@pytest.mark.parametrize(
    ("written", "cwd"),
    [
        ({".github/workflows/ci.yml": WORKFLOW.format("./tests")}, "tests"),
        ({".github/workflows/ci.yml": WORKFLOW.format("."), "tests/pytest.ini": "[pytest]"}, "."),
        ({"Makefile": "docs:\n\tcd tests/unit\ntest:\n\tcd tests && pytest unit"}, "tests"),
        ({"tox.ini": "[testenv]\nchangedir = {toxinidir}/tests\ncommands = pytest"}, "tests"),
        ({"tests/pytest.ini": "[pytest]"}, "tests"),
        ({"tests/unit/__init__.py": "", "tests/unit/test_b.py": "import unit"}, "tests"),
        ({}, "."),
    ],
)
def test_init_runs_the_tests_in_the_folder_that_the_project_runs_them_in(project, written, cwd):
    check = f"import os\ndef test_a(): assert os.path.samefile('.', {str(project.path / cwd)!r})"
    for name, text in {"tests/unit/test_a.py": check, "requirements.txt": "", **written}.items():
        project.write(name, text)
    project.run("rigrun", "init")
    assert f'requires = ["-r {"../" if cwd != "." else ""}requirements.txt"]' in suite_lines(
        project
    )
    assert project.rigrun("run", "unit").outcomes == {"test_a": "passed"}


def test_init_writes_a_ci_job_and_leaves_other_jobs_alone(project):
    project.write(".gitlab-ci.yml", "theirs: {script: [make]}")
    said = project.run("rigrun", "init", "--ci", "gitlab").output
    assert ("- local: .gitlab/rigrun.yml" in said, "RIGRUN_SOURCE" in said) == (True, True)
    assert project.read(".gitlab-ci.yml") == "theirs: {script: [make]}"
    assert '["unit"]' in project.read(".gitlab/rigrun.yml")
    assert project.run("rigrun", "init", "--ci", "github").code == 0
    assert "rigrun ci.matrix" in project.read(".github/workflows/rigrun.yml")
