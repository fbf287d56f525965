"""Nox sessions and their arguments."""

import json

import pytest

from support.wheels import PYTHON, SESSION, nox, with_sessions


@pytest.fixture
def project(project, tmp_path):
    return with_sessions(project, tmp_path)


def test_every_cell_has_a_session_and_tags(project):
    sessions = json.loads(project.run("nox", "--list", "--json", "-t", "xpu-py3.12-abi0").output)
    assert {"own-3.12(xpu-abi0)", "attention-3.12(xpu-abi0)"} <= {s["session"] for s in sessions}
    listing = project.run("nox", "--no-venv", "-l", "-k", "attention").output.split()
    assert sum(word.startswith("attention-3.1") for word in listing) == 5 * (1 + 4 * 2)


def test_run_flags_come_out_of_the_arguments_and_the_rest_keep_their_boundaries(project):
    posargs = ("--workers", "2", "-k", "a or b", "--out", "out", "--", "--timeout", "5")
    result, *_, argv = nox(project, SESSION, *posargs)
    assert (argv, result.counts["passed"]) == (["-k", "a or b", "--timeout", "5"], 1)


def test_sessions_that_share_out_get_a_folder_each(project):
    assert project.run("nox", "-s", SESSION, f"twin-{PYTHON}", "--", "--out", "out").code == 0
    assert len(list(project.out.glob("*/junit.xml"))) == 2


@pytest.mark.parametrize(
    ("argv", "says"),
    [
        (["-s", f"{SESSION}(xpu-abi1)"], "device xpu was asked for"),
        (["-s", SESSION, "--", "--torch", "2.5.1"], "C++ ABI 1 was asked for, but torch 2.5.1"),
        (["-s", f"{SESSION}(cpu-abi1)", "--", "--abi", "0"], "--abi contradicts the session"),
        (["-s", SESSION, "--no-venv"], "needs torch"),
        (["-s", SESSION, "--", "--interpreter", "/no/python"], "/no/python was not found"),
        (["-s", SESSION, "--", "--torch", "nightly"], "needs the index"),
    ],
)
def test_a_cell_that_cannot_run_here_fails_with_one_message(project, argv, says):
    result = project.run("nox", *argv)
    assert (result.code, result.output.count(says)) == (1, 1), result
    assert not (project.path / "seen").exists()


@pytest.mark.parametrize("python", [PYTHON, "3.99"])
def test_force_python_is_never_a_green_run_of_another_python(project, python):
    assert project.run("nox", "-s", "own", "--force-python", python).code == 1
    assert not (project.path / "seen").exists()
