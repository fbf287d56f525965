"""`rigrun explain --good-torch`, with wheels that stand in for torch."""

import sys

import pytest
from packaging.version import Version

from rigrun.envs import available, install
from rigrun.envs.torch import Source
from rigrun.explain import versions
from support import wheels
from support.repositories import commit, explained, searched, snapshot

SUITE = '[suites.own]\ncommand = ["python", "check.py"]\ntorch = true\n'


@pytest.fixture
def index(project, tmp_path):
    project.env.pop("PIP_FIND_LINKS", None)
    project.env["UV_DEFAULT_INDEX"] = (tmp_path / "nothing").as_uri()
    project.env["UV_CACHE_DIR"] = str(tmp_path / "uv")
    return tmp_path / "index"


def test_it_names_the_first_bad_version_and_clears_the_commits(project, index, tmp_path):
    url = wheels.index(index, *[(f"2.{minor}.0",) for minor in (3, 4, 5, 7, 8, 9, 10)])
    wheels.publish(index, "torch", "2.6.0", "no-such-package")
    check = "import torch; exit(torch.__version__ in ('2.8.0', '2.9.0'))"
    good = commit(
        project, "start", {"rigrun.toml": SUITE + 'matrix.torch = ["2.9"]', "check.py": check}
    )
    commit(project, "harmless")
    assert project.rigrun("run", "own", "--torch-index", url).code == 1
    before, environments = snapshot(project), sorted(tmp_path.glob("cache/envs/*"))

    refused = project.run("rigrun", "explain", "out", "--good-torch", "old")
    assert (refused.code, "'old' is not a version" in refused.output) == (2, True), refused
    _, found = explained(project, "--good-torch", "2.4", "--good", good)

    assert (found["cause"], found["culprit"]) == ("torch", "2.8.0"), found
    assert (snapshot(project), sorted(tmp_path.glob("cache/envs/*"))) == (before, environments)
    assert project.run("bash", "-c", found["command"].replace('"$(mktemp -d)"', "out")).code == 1
    assert '"2.8.0"' in project.read("out/summary.json")


def test_nightlies_are_searched_in_a_copy_that_is_built_for_each(project, index, monkeypatch):
    days = [f"2.12.0.dev2026120{day}" for day in range(1, 6)]
    flags = {"interpreter": None, "torch": days[4]}
    flags["torch_index"] = wheels.index(index, *[(f"{day}+cpu",) for day in days])
    commit(project, "start", {"rigrun.toml": SUITE, "check.py": "", ".gitignore": "built"})
    project.write("check.py", f"exit(open('built').read() > '{days[2]}')")
    project.write("built", days[4])
    project.rigrun("run", "own", "--torch", days[4], "--torch-index", flags["torch_index"])
    before = snapshot(project)

    def search(good):
        build = "python -c 'import torch; print(torch.__version__)' > built"
        return searched(project, monkeypatch, versions, flags=flags, good_torch=good, build=build)[
            "own"
        ]

    assert search("2.11")["culprit"] == days[2]
    assert f"from the good one on, {days[3]}, it failed" in search(days[3])["evidence"][-1]
    assert "not older" in search("2.13")["evidence"][-1]
    assert snapshot(project) == before


def test_only_versions_for_this_python_are_listed(tmp_path, monkeypatch):
    folder = tmp_path / "wheels"
    for version in ("2.8.0", "2.9.0.dev1", "2.9.0+cpu", "2.9.0+cu130", "2.9.1", "2.10.0", "2.11.0"):
        path = wheels.wheel(folder, version)
        if version == "2.9.1":
            path.rename(folder / "torch-2.9.1-cp38-cp38-win_amd64.whl")
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "nothing").as_uri())
    uv = install.create(tmp_path / "env", tmp_path, sys.executable, "", tmp_path / "uv")

    other = Source("torch", origin=wheels.index(tmp_path / "other", ("2.7.0",)), notice="other")

    def listed(oldest, newest):
        sources = [Source(f"torch>={oldest},<={newest}"), other]
        return [str(v) for v in available.versions(uv, sources, Version(oldest), Version(newest))]

    assert listed("2.8", "2.10") == ["2.8.0", "2.9.0", "2.10.0"]
    assert listed("2.7", "2.8") == ["2.7.0", "2.8.0"]
    assert listed("2.9.0.dev1", "2.10") == ["2.9.0.dev1", "2.9.0", "2.10.0"]
