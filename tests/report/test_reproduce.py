"""The command on the page, pasted into a shell, fails as the run did and changes nothing."""

import pytest

TEST = """
import os

def test_passes(): pass

def test_fails():
    seen = [os.environ.get(name) for name in os.environ["WANTED"].split()]
    raise OSError(f"saw {seen} and {hash('word')}")
"""


def files_in(*folders):
    return {path: path.read_bytes() for f in folders for path in f.rglob("*") if path.is_file()}


def pasted(project, browser, out, *kept):
    """Run the first failure's command from elsewhere. Returns what the test said, both times."""
    page = browser.open(project.path / out / "report.html")
    command = page.texts("#new .command")[0]
    said = page.texts("#new .traceback")[0].partition("OSError: saw")[2].partition("\n")[0]
    before = files_in(*(project.path / name for name in (out, *kept)))
    again = project.run("sh", "-c", f"cd / && {command}", env={"TMPDIR": str(project.bin)})
    assert again.code == 1, again
    assert "1 failed in" in again.output.splitlines()[-1]
    assert f"OSError: saw{said}\n" in again.output
    assert files_in(*(project.path / name for name in (out, *kept))) == before
    return said


def test_a_pipelines_failure_comes_again_with_all_its_variables(project, browser):
    project.write("test_a.py", TEST)
    project.write("activate", "export SOURCED=yes")
    project.write(
        "ci.toml",
        """
        [suites.unit]
        pytest = ["test_a.py", "--junitxml=kept/junit.xml"]
        matrix.dtype = ["fp16", "bf16"]
        env.DTYPE = "{dtype}"

        [pipelines.pr]
        upload = "store"
        history = "history"
        setup = [{ source = "activate" }]
        inputs.mode.default = "usual"
        env = { MODE = "{mode}", WANTED = "MODE SCOPE VARIANT SOURCED DTYPE RIGRUN_BRANCH" }
        scopes.quick = { suites = ["unit"], env.SCOPE = "quick" }
        scopes.full = { suites = ["unit"], env.SCOPE = "full", default = false }
        variants.old.env.VARIANT = "old"
        variants.new.env.VARIANT = "new"
        """,
    )
    flags = "--mode", "it's odd", "--ut", "full", "--variant", "new", "--axis", "dtype=bf16"
    env = {"RIGRUN_CONFIG": "ci.toml", "BRANCH": "main"}
    assert project.run("rigrun", "ci.pr", *flags, env=env).code == 1
    assert files_in(project.path / "history")
    said = pasted(project, browser, "test-reports", "store", "history", "kept")
    assert """["it's odd", 'full', 'new', 'yes', 'bf16', 'main']""" in said


@pytest.mark.parametrize(
    "words",
    [
        ("rigrun", "pytest", "--shard", "1/1", "--out", "out", "--", "test_a.py"),
        ("nox", "--no-venv", "-s", "unit", "--", "--out", "out"),
    ],
    ids=["shard", "nox"],
)
def test_a_failure_comes_again_with_the_variables_that_stand_for_flags(project, browser, words):
    project.write("test_a.py", TEST)
    project.write("plugins/wishes.py", "import os; os.environ['WANTED'] = 'WANTED'")
    project.write("rigrun.toml", "suites.unit.pytest = ['test_a.py']")
    project.write("noxfile.py", "import rigrun.sessions; rigrun.sessions.register()")
    env = {"PYTHONPATH": "plugins", "PYTEST_ADDOPTS": "-p wishes"}
    assert project.run(*words, env=env).code == 1
    assert "['WANTED']" in pasted(project, browser, "out")
