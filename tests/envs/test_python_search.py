"""A Python is found wherever PATH, pyenv, uv or conda has put it."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from rigrun.base.errors import MachineError
from rigrun.config.values import PYTHONS
from rigrun.envs import interpreters
from support.harness import need

OWN = f"3.{sys.version_info.minor}"
FIND = "import sys; from rigrun.envs.interpreters import find; print(find(sys.argv[1]).path)"


@pytest.fixture(scope="module")
def other():
    """A real Python of another version, since the search runs what it finds."""
    for minor in PYTHONS:
        with suppress(MachineError):
            if minor != OWN:
                return interpreters.find(minor)
    return need(None, "a second version of Python")


@pytest.mark.parametrize(
    "prefix",
    [
        "on-path",
        ".pyenv/versions/{version}",
        ".local/share/uv/python/cpython-{version}-linux-x86_64-gnu",
        "miniforge3/envs/work",
        "miniforge3",
    ],
)
def test_a_python_is_found_past_a_shim_that_does_not_work(tmp_path, other, prefix):
    (shims := tmp_path / "shims").mkdir()
    (shims / f"python{other.minor}").symlink_to("/bin/false")
    home = tmp_path / prefix.format(version=other.version)
    subprocess.run([other.path, "-m", "venv", "--without-pip", home], check=True)
    env = {"HOME": str(tmp_path), "PATH": f"{shims}{os.pathsep}{tmp_path}/on-path/bin"}
    argv = [sys.executable, "-c", FIND, other.minor]
    found = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (found.stdout.startswith(f"{home}/bin/python"), found.stderr) == (True, "")


def test_rigruns_own_environment_comes_first():
    assert interpreters.find(OWN).path.startswith(f"{sys.prefix}/bin/python")
