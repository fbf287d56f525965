"""What `--help` and `nox -l` show."""

import re

import pytest

import rigrun.tasks
from support.suites import GOOD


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
    ("task", "flag"),
    [("run", "--workers=N"), ("report.gate", "--known=FILE"), ("logs.upload", "--to=URL")],
)
def test_help_is_not_taken_for_a_tasks_argument(project, program, task, flag):
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    result = project.run(program, task, "--help")
    assert (result.code, f"  {flag} " in result.output) == (0, True), result


def test_help_groups_the_flags_and_names_their_values(project):
    project.write("rigrun.toml", f"{GOOD}[pipelines.job]\nsuites = ['kernels']\ninputs.line = {{}}")
    shown = project.run("rigrun", "ci.job", "--help").output
    assert re.search(r"Inputs:\n  --line=LINE .*Limits:\n  --timeout=DURATION ", shown, re.S)
    assert {"--workers=N", "--fork=auto|never", "--axis=NAME=VALUE", "--overlap"} <= {
        *shown.split()
    }


def test_a_projects_own_things_come_first_and_bundled_names_still_work(project):
    project.write("rigrun.toml", f"{GOOD}[pipelines.job]\nsuites = ['kernels']")
    project.write(
        "noxfile.py",
        """
        import nox, rigrun.sessions
        rigrun.sessions.register()
        @nox.session(python=False, requires=["llm-3.12(cpu-abi1)"], default=False)
        def docs(session): pass
        """,
    )
    names = re.findall(r"^  (run \S+|\S+)  ", project.run("rigrun", "--help").output, re.M)
    assert (names[:3], "ci.distributed" in names) == (["run kernels", "ci.job", "pytest"], False)
    listed = re.findall(r"^[-*] (\S+)", project.run("nox", "-l").output, re.M)
    assert listed == ["kernels", *(f"kernels-3.{minor}" for minor in range(10, 15)), "docs"]
    for argv in (["nox", "-s", "attention-3.10", "--"], ["rigrun", "ci.distributed"]):
        assert project.run(*argv, "--dry-run").code == 0


def test_the_hint_in_the_list_shows_that_suites_cells_and_no_others(project):
    project.write("rigrun.toml", "[suites.unit-fast]\npytest = []\n[suites.unit]\npytest = []")
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    hint = re.findall(r"^- unit-fast .*: (nox .*)\)", project.run("nox", "-l").output, re.M)
    selected = re.findall(r"^\* (\S+)-3", project.run(*hint[0].split()).output, re.M)
    assert {*selected} == {"unit-fast"}
