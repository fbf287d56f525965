"""Managed environments. Tiny wheels stand in for torch builds."""

import os
import shutil

import pytest

from support.harness import wait_for
from support.wheels import PYTHON, SESSION, configure, index, nox, wheel, with_sessions


@pytest.fixture
def project(project, tmp_path):
    return with_sessions(project, tmp_path)


def test_cells_with_the_same_needs_share_an_environment_until_the_needs_change(project, tmp_path):
    first, prefix, *_ = nox(project, SESSION)
    again, shared, *_ = nox(project, f"twin-{PYTHON}(cpu-abi1)")
    assert (shared, "building" in first.output, "building" in again.output) == (prefix, True, False)

    configure(project, 'requires = ["-r needs.txt"]')
    prefixes = {prefix}
    for version in ("1.0", "2.0"):
        project.write("needs.txt", str(wheel(tmp_path, version, name="extra")))
        prefixes.add(nox(project, SESSION)[1])
    assert len(prefixes) == 3


def test_an_interrupted_build_is_done_again(project, tmp_path):
    os.mkfifo(slow := tmp_path / "slow.toml")  # uv waits for its configuration, for ever
    argv = ("rigrun", "run", "own", "--torch", ">=2.7")
    running = project.start(*argv, env={"UV_CONFIG_FILE": str(slow)})
    wait_for(lambda: "building" in running.output and len(project.processes()) > 1)
    running.process.kill()
    running.finish()
    wait_for(lambda: not project.processes())

    _, prefix, *_ = nox(project, SESSION)
    (marker,) = tmp_path.glob("cache/envs/*/.rigrun-ready")
    marker.unlink()
    shutil.rmtree(next(marker.parent.glob("lib/*/site-packages/torch")))
    result, rebuilt, *_ = nox(project, SESSION)
    assert (rebuilt, "building" in result.output) == (prefix, True)


def test_two_runs_at_once_build_it_once(project):
    runs = [project.start("nox", "-s", SESSION) for _ in range(2)]
    results = [run.finish() for run in runs]
    assert [result.code for result in results] == [0, 0], results
    assert sum("building" in result.output for result in results) == 1


def test_the_abi_selects_the_build_and_is_exported(project):
    assert nox(project, f"{SESSION}(cpu-abi0)")[2:4] == ("2.5.1", "0")
    assert nox(project, SESSION)[2:4] == ("2.9.1", "1")


def test_the_user_chooses_torch(project, tmp_path):
    own = index(tmp_path / "own", ("2.8.0",), ("2.10.0.dev20260101",))
    assert nox(project, SESSION, "--torch", "2.9.0")[2] == "2.9.0"
    assert nox(project, SESSION, "--torch", wheel(tmp_path, "3.0.0a0+git1"))[2] == "3.0.0a0+git1"
    assert nox(project, SESSION, "--torch", own)[2] == "2.8.0"
    nightly = nox(project, SESSION, "--torch", "nightly", "--torch-index", own)
    assert nightly[2] == "2.10.0.dev20260101"
    # The default index has this version, and must not be asked.
    assert project.run("nox", "-s", SESSION, "--", "--torch", "2.9", "--torch-index", own).code == 1


def test_a_cpu_cell_prefers_a_cpu_build_and_says_when_it_has_none(project, tmp_path):
    notice = "no CPU build of torch"
    assert notice in nox(project, SESSION)[0].output
    for env, version in [
        ({"RIGRUN_TORCH_CPU_INDEX": index(tmp_path / "cpu", ("2.8.0+cpu",))}, "2.8.0+cpu"),
        ({"PIP_FIND_LINKS": str(wheel(tmp_path / "links", "2.7.0+cpu").parent)}, "2.7.0+cpu"),
    ]:
        result, _, installed, *_ = nox(project, SESSION, env=env)
        assert (installed, notice in result.output) == (version, False)


def test_the_abi_is_read_from_a_real_torch(project, torch_python):
    asked = ("--interpreter", torch_python, "--abi")
    assert project.rigrun("run", "own", *asked, "0").code == 3
    assert project.rigrun("run", "own", *asked, "1").code == 0


@pytest.mark.parametrize("requirement", ["lib/", "-r needs.txt"])
def test_a_local_project_is_never_a_stale_copy(project, tmp_path, requirement):
    extra = wheel(tmp_path / "wheels", "1.0", name="extra")
    del project.env["UV_DEFAULT_INDEX"]  # for the build back end
    # flit_core builds in a fraction of the time that setuptools takes to import.
    table = "build-system = { requires = ['flit_core'], build-backend = 'flit_core.buildapi' }\n"
    table += "[project]\nname = 'lib'\nversion = '1'\ndescription = 'Ours'\n"
    project.write("lib/pyproject.toml", table)
    project.write("lib/lib.py", "print('first')")
    project.write("needs.txt", "./lib  # ours")
    command = "command = ['python', '-I', '-c', 'import lib']\nexpect = 'second'"
    project.write("rigrun.toml", f"[suites.own]\n{command}\nrequires = ['{requirement}']")
    assert "does not match" in project.run("nox", "-s", SESSION).output
    project.write("lib/lib.py", "print('second')")
    assert project.run("nox", "-s", SESSION).code == 0
    project.write("lib/pyproject.toml", f"{table}dependencies = ['extra @ {extra.as_uri()}']")
    project.write("lib/lib.py", "import extra; print('second')")
    assert project.run("nox", "-s", SESSION).code == 0
