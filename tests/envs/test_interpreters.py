"""Finding the Python that a session names."""

import json
import os
import shutil

import pytest

from support.harness import SCRIPTS
from support.wheels import PYTHON, with_sessions


@pytest.fixture
def project(project, tmp_path):
    return with_sessions(project, tmp_path)


@pytest.fixture
def bare(project, tmp_path):
    """A machine on which only rigrun's own Python can be found."""
    (home := tmp_path / "home").mkdir()
    for name in [
        name for name in project.env if name.startswith(("PYENV", "CONDA", "MAMBA", "XDG"))
    ]:
        del project.env[name]
    project.env |= {"HOME": str(home), "PATH": f"{project.bin}{os.pathsep}{SCRIPTS}"}
    return home


def other_version():
    return "3.12" if PYTHON == "3.13" else "3.13"


def test_a_missing_interpreter_is_a_failure_not_a_skip(project, bare):
    (project.bin / f"python{other_version()}").symlink_to(shutil.which("false"))  # a pyenv shim
    result = project.run("nox", "-s", f"own-{other_version()}")
    assert (result.code, result.output.count(f"Python {other_version()} was not found")) == (1, 1)


@pytest.mark.parametrize("shelf", [".pyenv/versions/x", "miniforge3/envs/x"])
def test_interpreters_are_found_in_pyenv_and_conda(project, bare, shelf):
    (python := bare / shelf / f"bin/python{other_version()}").parent.mkdir(parents=True)
    facts = json.dumps({"path": str(python), "version": f"{other_version()}.0"})
    python.write_text(f"#!/bin/sh\necho '{facts}'")
    python.chmod(0o755)
    result = project.run("nox", "--no-venv", "-s", f"own-{other_version()}", "--", "--dry-run")
    assert str(python) in result.output
