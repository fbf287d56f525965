"""Finding the Python that a session names."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from rigrun.base.errors import MachineError
from rigrun.envs import interpreters
from support.harness import SCRIPTS, need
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


@pytest.fixture
def mirror(project, bare, tmp_path):
    """What uv can download: a Python that starts a real one, of a version that is not in sight."""
    try:
        real = interpreters.find(other_version())
    except MachineError:
        need(None, f"Python {other_version()}")
    root = tmp_path / "python"
    (root / f"lib/python{real.minor}").mkdir(parents=True)
    (root / f"lib/python{real.minor}/_sysconfigdata__linux_any.py").write_text(
        "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}\n"
    )
    (root / "bin").mkdir()
    shutil.copy(Path(real.path).resolve(), root / f"bin/python{real.minor}")
    (root / "pyvenv.cfg").write_text(f"home = {Path(real.path).resolve().parent}")
    with tarfile.open(archive := tmp_path / "python.tar.gz", "w:gz", compresslevel=1) as tar:
        tar.add(root, "python")
    build = dict(zip(("major", "minor", "patch"), map(int, real.version.split(".")), strict=True))
    build |= {"name": "cpython", "os": "linux", "libc": "gnu", "url": archive.as_uri()}
    build["arch"] = {"family": os.uname().machine}
    downloads = project.write("downloads.json", json.dumps({"the-only-one": build}))
    del project.env["UV_PYTHON_INSTALL_MIRROR"]
    project.env |= {"UV_PYTHON_DOWNLOADS_JSON_URL": str(downloads), "UV_PYTHON_DOWNLOADS": "auto"}
    project.write("rigrun.toml", "[suites.own]\ncommand = ['python', '-V']")
    return bare / ".local/share/uv/python"


def test_a_missing_python_is_downloaded(project, mirror):
    result = project.run("nox", "-s", f"own-{other_version()}")
    assert (result.code, len(list(mirror.glob(f"cpython-{other_version()}.*")))) == (0, 1), result
    assert not (mirror.parents[2] / "bin").exists()


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("nox --download-python never -s own-{}", {}),
        ("nox -s own-{}", {"UV_PYTHON_DOWNLOADS": "never"}),
        ("rigrun run own --python {}", {"NOX_DOWNLOAD_PYTHON": "never"}),
    ],
)
def test_where_that_is_forbidden_the_error_says_how_to_get_it(project, mirror, command, env):
    result = project.run(*command.format(other_version()).split(), env=env)
    assert (result.code != 0, list(mirror.glob("cpython*"))) == (True, [])
    assert f"`uv python install {other_version()}`" in result.output


def test_always_passes_over_a_python_that_is_there(project, mirror):
    (project.bin / f"python{other_version()}").symlink_to(interpreters.find(other_version()).path)
    for setting, downloads in (("auto", 0), ("always", 1)):
        argv = ("rigrun", "run", "own", "--python", other_version())
        assert project.run(*argv, env={"NOX_DOWNLOAD_PYTHON": setting}).code == 0
        assert len(list(mirror.glob(f"cpython-{other_version()}.*"))) == downloads
