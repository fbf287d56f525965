"""Lock files, dependency groups and extras. uv writes the lock files, from indexes on this disk."""

import json
import re

import pytest

from rigrun.base.errors import UsageError
from support.wheels import PYTHON, build, configure, installed, publish, with_sessions

PROJECT = """
[project]
name = "ours"
version = "1"
requires-python = "=={python}.*"
dependencies = [{dependencies}]
optional-dependencies = {{ fast = ["speed"] }}

[dependency-groups]
dev = ["linter"]
test = ["helper"]
"""
# A back end that needs no index, and that knows its extras only once it runs, like a setup.py.
BACK_END = """
import os, zipfile

def build_wheel(folder, *_, editable=False, **__):
    with zipfile.ZipFile(f"{folder}/ours-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("ours.pth", os.getcwd()) if editable else wheel.write("ours.py")
        fields = "Name: ours\\nVersion: 1\\nProvides-Extra: fast\\n"
        fields += "Requires-Dist: speed; extra == 'fast'"
        wheel.writestr("ours-1.dist-info/METADATA", f"Metadata-Version: 2.1\\n{fields}")
        wheel.writestr("ours-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("ours-1.dist-info/RECORD", "")
    return "ours-1-py3-none-any.whl"

def build_editable(folder, *_, **__):
    return build_wheel(folder, editable=True)
"""
BUILT = "[build-system]\nrequires = []\nbuild-backend = 'back_end'\nbackend-path = ['.']\n"
BOTH = pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])


@pytest.fixture
def project(project, tmp_path):
    """It was locked when every package was at 1.0, and torch at 2.9.1. All have moved on since."""
    with_sessions(project, tmp_path)
    names = ("base", "speed", "linter", "helper")
    for name in names:
        publish(tmp_path / "default", name, "1.0")
    publish(tmp_path / "default", "torchvision", "0.24.1", "torch==2.9.1")
    declare(project, "base", "torch", "torchvision")
    relock(project)
    for name in names:
        publish(tmp_path / "default", name, "2.0")
    publish(tmp_path / "default", "torch", "2.11.0")
    publish(tmp_path / "default", "torchvision", "0.26.0", "torch==2.11.0")
    return project


def declare(project, *dependencies):
    listed = ", ".join(map(json.dumps, dependencies))
    project.write("pyproject.toml", PROJECT.format(python=PYTHON, dependencies=listed))


def relock(project, *options):
    export = project.run("uv", "export", "--format=pylock.toml", "-o", "pylock.toml", *options)
    assert export.code == 0, export


def run(project):
    return project.run("nox", "-s", "own", "--", "--device", "cpu")


def packages(project, *keys, **flags):
    configure(project, *keys)
    return build(project, **flags)[0]


def refusal(project, *keys):
    with pytest.raises(UsageError) as refused:
        packages(project, *keys)
    return str(refused.value)


@BOTH
def test_locked_versions_win_and_the_checkout_is_left_as_it_was(project, tmp_path, lock):
    publish(tmp_path / "default", "added", "1.0", "base")
    before = project.read(lock)
    configure(project, f"lock = '{lock}'", "requires = ['added']")
    project.write("rigrun.toml", project.read("rigrun.toml") + "\n[torch]\nbuild = '2.11'")
    assert run(project).code == 0
    assert installed(json.loads(project.read("seen"))[0]) == {
        **dict.fromkeys(["base", "linter", "added"], "1.0"),
        "torch": "2.9.1",
        "torchvision": "0.24.1",
    }
    assert (project.read(lock), (project.path / ".venv").exists()) == (before, False)


@BOTH
def test_the_environment_is_rebuilt_when_the_lock_changes(project, lock):
    assert packages(project, f"lock = '{lock}'")["base"] == "1.0"
    relock(project, "--upgrade-package=base")
    assert packages(project, f"lock = '{lock}'")["base"] == "2.0"


def test_named_groups_and_extras_come_from_the_lock_instead_of_the_default_groups(project):
    found = packages(project, "lock = 'uv.lock'", "groups = ['test']", "extras = ['fast']")
    assert (found["helper"], found["speed"], "linter" in found) == ("1.0", "1.0", False)


def test_a_requirement_takes_its_locked_version_from_a_group_that_was_not_named(project):
    assert packages(project, "lock = 'uv.lock'", "requires = ['helper']")["helper"] == "1.0"


def test_a_pylock_that_has_groups_and_extras_is_asked_for_them(project):
    relock(project, "--all-groups", "--all-extras")
    text = project.read("pylock.toml")
    for name, marker in {
        "helper": "'test' in dependency_groups",
        "speed": "'fast' in extras",
    }.items():
        text = text.replace(f'name = "{name}"', f'name = "{name}"\nmarker = "{marker}"')
    project.write(
        "locks/pylock.ci.toml", f"dependency-groups = ['test']\nextras = ['fast']\n{text}"
    )
    lock = "lock = 'locks/pylock.ci.toml'"
    assert {"helper", "speed"}.isdisjoint(packages(project, lock))
    found = packages(project, lock, "groups = ['test']", "extras = ['fast']")
    assert (found["helper"], found["speed"]) == ("1.0", "1.0")
    assert "did you mean 'test'" in refusal(project, lock, "groups = ['tests']")


def test_a_member_of_a_workspace_gets_its_own_groups(project):
    project.write("member/pyproject.toml", project.read("pyproject.toml").replace("ours", "member"))
    root = "[project]\nname = 'root'\nversion = '1'\n[tool.uv.workspace]\nmembers = ['member']"
    project.write("pyproject.toml", root.replace("\n[", f"\nrequires-python = '=={PYTHON}.*'\n["))
    relock(project)
    configure(project, "lock = '../uv.lock'", "groups = ['test']")
    (project.path / "rigrun.toml").rename(project.path / "member/rigrun.toml")
    project.env["RIGRUN_CONFIG"] = str(project.path / "member/rigrun.toml")
    assert build(project)[0]["helper"] == "1.0"


@BOTH
def test_asking_for_another_torch_replaces_only_torch_and_its_companions(project, lock):
    configure(project, f"lock = '{lock}'")
    found, notes = build(project, torch="2.11")
    assert f"torch 2.9.1 of {lock} is replaced" in notes
    assert found == {"base": "1.0", "linter": "1.0", "torch": "2.11.0", "torchvision": "0.26.0"}


def test_the_locked_torch_stays_if_it_is_in_the_range_that_was_asked_for(project):
    assert packages(project, "lock = 'uv.lock'", torch=">=2.9")["torch"] == "2.9.1"


def test_a_torch_index_serves_its_build_of_the_locked_version(project, tmp_path):
    for version, vision in (("2.9.1", "0.24.1"), ("2.11.0", "0.26.0")):
        publish(tmp_path / "cpu", "torch", f"{version}+cpu")
        index = publish(tmp_path / "cpu", "torchvision", f"{vision}+cpu", f"torch=={version}")
    found = packages(project, "lock = 'uv.lock'", torch_index=index)
    assert (found["torch"], found["torchvision"]) == ("2.9.1+cpu", "0.24.1+cpu")


def test_torch_is_added_to_a_lock_that_has_none(project):
    declare(project, "base")
    relock(project)
    found = packages(project, "lock = 'uv.lock'")
    assert (found["base"], found["torch"]) == ("1.0", "2.11.0")
    assert "does not fit" in refusal(project, "lock = 'uv.lock'", "requires = ['base>=2']")


@BOTH
def test_a_lock_that_has_gone_stale_is_refused_though_its_environment_was_built(project, lock):
    packages(project, f"lock = '{lock}'")
    declare(project, "base>=2", "torch", "torchvision")
    before = project.read(lock)
    project.env["UV_FROZEN"] = "1"
    assert f"{lock} is stale" in refusal(project, f"lock = '{lock}'")
    assert project.read(lock) == before


@pytest.mark.parametrize(
    ("lock", "old", "new", "said"),
    [
        ("uv.lock", "version = 1", "<<<<<<< HEAD", "`uv lock` writes it anew"),
        ("uv.lock", "version = 1\n", "version = 99\n", "unsupported schema version"),
        ("pylock.toml", "lock-version", "version", "missing required field `lock-version`"),
        ("pylock.toml", 'lock-version = "1.0"', 'lock-version = "2.0"', "is broken"),
        ("pylock.toml", 'sha256 = "....', 'sha256 = "0000', "has a wrong hash"),
    ],
)
def test_a_broken_lock_is_refused(project, lock, old, new, said):
    project.write(lock, re.sub(old, new, project.read(lock)))
    assert said in refusal(project, f"lock = '{lock}'")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("lock = 'poetry.lock'", "is not a uv.lock, pylock.toml or pylock.NAME.toml"),
        ("lock = 'other/uv.lock'", "does not exist"),
        ("lock = 'uv.lock'\nrequires = ['base>=2']", "does not fit"),
        ("lock = 'uv.lock'\ngroups = ['tests']", "Group `tests` is not defined"),
        ("lock = 'uv.lock'\nextras = ['slow']", "Extra `slow` is not defined"),
        ("lock = 'pylock.toml'\nextras = ['slow']", "unknown extra 'slow'; choose from fast"),
        ("groups = ['tests']", "unknown dependency group 'tests'; did you mean 'test'?"),
    ],
)
def test_what_cannot_be_followed_is_refused(project, keys, said):
    assert said in refusal(project, keys)


def test_groups_and_extras_need_no_lock_and_are_found_from_another_cwd(project):
    project.write("pyproject.toml", f"{BUILT}[dependency-groups]\ntest = ['helper']")
    project.write("back_end.py", BACK_END)
    project.write("tests/conftest.py")
    found = packages(project, "cwd = 'tests'", "groups = ['test']", "extras = ['fast']")
    assert (found["helper"], found["speed"], found["ours"]) == ("2.0", "2.0", "1")
    assert "unknown extra 'slow'; choose from fast" in refusal(project, "extras = ['slow']")


def test_a_project_that_is_locked_as_a_copy_is_still_tested_as_it_is_now(project):
    project.write("pyproject.toml", BUILT)
    project.write("back_end.py", BACK_END)
    entry = "[[packages]]\nname = 'ours'\ndirectory = { path = '.' }"
    project.write("pylock.toml", f"lock-version = '1.0'\ncreated-by = 'pip'\n{entry}")
    command = "command = ['python', '-I', '-c', 'import ours']\nlock = 'pylock.toml'"
    for word in ("first", "second"):
        project.write("ours.py", f"print('{word}')")
        project.write("rigrun.toml", f"[suites.own]\n{command}\nexpect = '{word}'")
        assert run(project).code == 0


@pytest.mark.parametrize(
    ("present", "key", "managed", "said"),
    [
        ("uv.lock", "", "always", 'uv.lock is not followed; set lock = "uv.lock"'),
        ("pylock.ci.toml", "", "never", "pylock.ci.toml is not followed"),
        ("uv.lock", "lock = 'uv.lock'", "never", "uv.lock is not followed, since"),
        ("poetry.lock", "", "always", "poetry.lock is not followed; export it"),
        ("poetry.lock", "", "never", ""),
        ("uv.lock", "lock = false", "always", ""),
    ],
)
def test_a_lock_that_is_there_and_not_followed_gets_a_note(project, present, key, managed, said):
    for lock in project.path.glob("*lock*"):
        lock.unlink()
    project.write(present)
    project.write("rigrun.toml", f"[suites.own]\ncommand = ['true']\n{key}")
    notes = build(project, managed)[1]
    assert (said in notes, bool(notes)) == (True, bool(said))


def test_a_user_sees_the_note_and_the_refusal_with_its_exit_code(project):
    project.write("rigrun.toml", "[suites.own]\ncommand = ['true']\nlock = 'uv.lock'")
    noted = project.rigrun("run", "own", "--device", "cpu")
    assert (noted.code, "uv.lock is not followed" in noted.output) == (0, True), noted
    declare(project, "base>=2")
    refused = project.rigrun("run", "own", "--device", "cpu", "--torch", "2.9")
    assert (refused.code, "uv.lock is stale" in refused.output) == (2, True), refused


def run_with_an_axis(project, *keys):
    """The commands that would run each cell again. `ran` has the versions of `base` they saw."""
    project.write("show.py", "import base\nprint(base.__version__, file=open('ran', 'a'))")
    project.write(
        "rigrun.toml", "\n".join(["[suites.own]\ncommand = ['python', 'show.py']", *keys])
    )
    result = project.rigrun("run", "own")
    assert (result.code, project.lines("ran")) == (0, ["1.0", "2.0"]), result
    return [cell["header"]["command"] for cell in result.summary["cells"]]


def test_an_axis_in_requires_is_installed_or_else_checked(project):
    old, _ = run_with_an_axis(project, "requires = ['base{v}']", "matrix.v = ['<2', '>=2']")
    assert project.run(*old).code == 0
    wrong = project.run(*(word.replace("v=<2", "v=>=2") for word in old))
    assert (wrong.code, "is for base>=2, but" in wrong.output) == (3, True), wrong


def test_an_axis_may_choose_a_lock_file_or_none(project):
    pins = f"matrix.pins = {{ locked = '{project.path}/uv.lock', newest = '' }}"
    locked, _ = run_with_an_axis(project, "requires = ['base']", "lock = '{pins}'", pins)
    assert (project.run(*locked).code, project.lines("ran")[-1]) == (0, "1.0")
    unchecked = project.run(*locked, "--interpreter", "python")
    assert (unchecked.code, "does not tell whether" in unchecked.output) == (3, True), unchecked
