"""`rigrun explain --good`."""

import shutil
import subprocess
import sys

from rigrun.explain import commits
from support.harness import need
from support.repositories import commit, explained, git, searched, snapshot

TEST = "import calc\ndef test_add(): assert calc.ADD == 1"
CHECK = '[suites.own]\ncommand = ["bash", "check.sh"]\n'


def calc(add=1, mul=1):
    """Every version has one size, so that bytecode could be taken for another's."""
    return {"lib/src/calc/__init__.py": f"ADD = {add}\nMUL = {mul}\n"}


def said(found):
    return " ".join(found["evidence"])


def test_it_names_the_commit_past_one_that_does_not_build_and_leaves_the_checkout_alone(project):
    build = "test ! -e ../unbuildable; cp template.py made.py"
    files = {
        "lib/rigrun.toml": f'[suites.own]\npytest = ["tests"]\nbuild = "{build}"',
        "lib/template.py": "",
        "lib/tests/test_calc.py": f"import made\n{TEST}",
        ".gitignore": "made.py",
    }
    good = commit(project, "start", calc() | files)
    unbuildable = [commit(project, subject, {"unbuildable": ""}) for subject in "abcd"]
    (project.path / "unbuildable").unlink()
    commit(project, "builds")
    culprit = commit(project, "Speed up adding", calc(add=2))
    git(project.path, "checkout", "-q", "-b", "side", good)
    commit(project, "move the test", {"lib/tests/test_calc.py": f"import made\n\n\n{TEST}"})
    git(project.path, "merge", "-q", "--no-edit", "main")
    project.write("lib/made.py")
    project.write("lib/template.py", "# stashed")
    git(project.path, "stash")
    git(project.path, "bisect", "start")
    project.write("lib/template.py", "# not committed")
    project.write(
        ".git/hooks/post-checkout", f"#!/bin/sh\ntouch {project.path}/hooked", executable=True
    )
    project.env["RIGRUN_CONFIG"] = str(project.path / "lib/rigrun.toml")
    project.env["PYTHONPATH"] = f"{project.path}/lib/src:{project.path}/lib"
    project.env["GIT_DIR"] = str(project.path / ".git")  # As in a hook.
    project.env["TMPDIR"] = str(scratch := project.bin.parent / "tmp")
    scratch.mkdir()
    assert project.rigrun("run", "own").code == 1
    before = snapshot(project)

    refused = project.run("rigrun", "explain", "out", "--good", "nonsense")
    assert (refused.code, "no commit 'nonsense'" in refused.output) == (2, True), refused
    result, found = explained(project, "--good", good[:8])

    assert any(f"trying {each[:12]}" in result.output for each in unbuildable)
    assert (found["cause"], found["culprit"]) == ("commit", culprit), found
    assert "Speed up adding" in said(found)
    assert snapshot(project) == before
    assert not [path for path in scratch.iterdir() if "pytest" not in path.name]


def test_each_failure_gets_its_own_commit_through_an_editable_install(project, monkeypatch):
    """The finder stands for setuptools', which maps a name to a folder of the checkout."""
    (project.bin / "sitecustomize.py").write_text(
        "import sys, importlib.machinery as m\n"
        "class Finder:\n"
        "    def find_spec(name, path=None, target=None):\n"
        f"        return m.PathFinder.find_spec(name, ['{project.path}/lib/src'])\n"
        "sys.meta_path.append(Finder)"
    )
    project.env["PYTHONPATH"] = str(project.bin)
    suite = '[suites.own]\npytest = ["test_a.py", "test_late.py", "test_gone.py"]'
    files = {"rigrun.toml": suite, "test_a.py": TEST}
    files["test_gone.py"] = "from calc import ADD\ndef test_it(): ..."
    good = commit(project, "start", calc() | files)
    first = commit(project, "first", {"lib/src/calc/__init__.py": "MUL = 2"})
    late = "import calc\ndef test_mul(): assert calc.MUL == 1\ndef test_new(): assert not calc"
    second = commit(project, "second", {"test_late.py": late})
    project.rigrun("run", "own")

    found = searched(project, monkeypatch, commits, good=good)

    culprits = {"test_add": first, "test_gone.py": first, "test_mul": first, "test_new": second}
    assert {name: each["culprit"] for name, each in found.items()} == culprits, found
    assert "added the test" in said(found["test_new"])


def test_it_says_why_it_names_no_commit(project, monkeypatch, tmp_path):
    def why(**asked):
        project.rigrun("run", "own")
        found = searched(project, monkeypatch, commits, **asked)["own"]
        assert (found["cause"], found["culprit"]) == ("broken", ""), found
        return said(found)

    good = commit(project, "start", {"rigrun.toml": CHECK, "check.sh": "exit 0"})
    project.write("check.sh", "exit 1")
    assert "uncommitted changes, to check.sh" in why(good=good)

    hidden = commit(project, "fails, and does not build", {"unbuildable": ""})
    (project.path / "unbuildable").unlink()
    builds = commit(project, "builds")
    ambiguous = why(good=good, build="test ! -e unbuildable || { echo no rule; exit 2; }")
    assert f"one of these 2: {hidden[:12]}, {builds[:12]}" in ambiguous
    assert "no rule" in ambiguous
    older = "it failed as in the run. If the fault is older, give an earlier --good."
    assert f"at the good one, {builds[:12]}, {older}" in why(good=builds)

    git(project.path, "tag", "old", good)
    whole = project.path.rename(tmp_path / "whole")
    git(tmp_path, "clone", "-q", "--depth=1", whole.as_uri(), project.path)
    git(project.path, "fetch", "-q", "--depth=1", "origin", "tag", "old")
    assert "shallow clone" in why(good="old")


def test_it_follows_a_submodule_and_copies_ignored_data(project, monkeypatch, tmp_path):
    (library := tmp_path / "library").mkdir()
    git(library, "init", "-q")
    for value in ("right", "wrong"):
        (library / "value").write_text(value)
        git(library, "add", "value")
        git(library, "commit", "-q", "-m", value)
    check = "cmp data/expected library/value; status=$?; echo >> data/log; exit $status"
    commit(project, "start", {"rigrun.toml": CHECK, "check.sh": check, ".gitignore": "data"})
    git(project.path, "submodule", "add", "-q", library)
    git(project.path / "library", "checkout", "-q", "HEAD~")
    good = commit(project, "add the library", {"data/expected": "right"})
    git(project.path / "library", "checkout", "-q", "-")
    culprit = commit(project, "update the library")
    commit(project, "last")
    shutil.rmtree(library)
    project.rigrun("run", "own")
    before = snapshot(project)

    assert searched(project, monkeypatch, commits, good=good)["own"]["culprit"] == culprit
    assert snapshot(project) == before


def test_a_pipelines_step_installs_into_an_environment_of_its_own(project, monkeypatch, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "outer.py").write_text("")
    (packages / "calc.py").write_text("exit(1)")
    check = "python -c 'import outer, calc'"
    good = commit(project, "start", {"rigrun.toml": CHECK, "check.sh": check, "src/calc.py": ""})
    culprit = commit(project, "break", {"src/calc.py": "exit(1)"})
    flags = {"interpreter": str(tmp_path / "env/bin/python")}
    project.rigrun("run", "own", "--interpreter", flags["interpreter"])
    build = "cp src/calc.py $(python -c 'import site; print(site.getsitepackages()[0])')"

    found = searched(project, monkeypatch, commits, flags=flags, setup=[build], good=good)

    assert found["own"]["culprit"] == culprit, found
    assert (packages / "calc.py").read_text() == "exit(1)"


def test_a_ctest_suite_is_configured_as_its_build_folder_was(project, monkeypatch):
    need(shutil.which("cmake"), "cmake")
    lists = """
        cmake_minimum_required(VERSION 3.21)
        project(p NONE)
        enable_testing()
        configure_file(check.sh check.sh)
        if(WITH_TESTS)
          add_test(check bash check.sh)
        endif()
    """
    files = {"CMakeLists.txt": lists, "check.sh": "exit 0", ".gitignore": "build"}
    good = commit(project, "start", files | {"rigrun.toml": '[suites.own]\nctest.dir = "build"'})
    culprit = commit(project, "break", {"check.sh": "exit 1"})
    commit(project, "last")
    project.run("cmake", "-B", "build", "-DWITH_TESTS=ON")
    project.rigrun("run", "own")
    before = snapshot(project)

    found = searched(project, monkeypatch, commits, good=good)

    assert found["check"]["culprit"] == culprit, found
    assert snapshot(project) == before
