"""`rigrun explain OUT`, around the experiments: folders, budget, cancelling and what it writes."""

import json
import re
import shutil
import signal

import pytest

from release.kit import WRITTEN
from support.harness import contents, wait_for
from support.kit import commit

SECRET = "hunter2-hunter2"
TESTS = """
    import os, pytest
    dirt = []
    def test_dirty(): dirt.append(os.environ["HUB_TOKEN"])
    def test_victim(): assert not dirt, f"<i>{dirt[0]}"
    def test_excused(): assert False
"""
HANGS_AGAIN = """
    import os, time
    def test_a():
        if os.path.exists("again"):
            open("hanging", "w").close()
            time.sleep(600)
        assert False
"""


def explain(project, *args, **options):
    return project.run("rigrun", "explain", *args, **options)


def explained(folder):
    data = json.loads((folder / "explained.json").read_text())
    assert data["format"] == 1
    return data["failures"]


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in paths if p.name not in ("report.html", "explained.json")}


@pytest.fixture
def tmp(project):
    """The project's temporary folder."""
    project.env["TMPDIR"] = str(folder := project.bin / "tmp")
    folder.mkdir()
    return folder


def test_a_moved_run_is_explained_and_its_verdict_stays(project, tmp):
    project.env["HUB_TOKEN"] = SECRET
    project.write("test_a.py", TESTS)
    project.write("known.toml", "[[known]]\ntest = 'test_a.py::test_excused'\nreason = 'old'")
    project.write("rigrun.toml", "suites.a = { pytest = [], known = 'known.toml' }")
    shutil.rmtree(project.path / ".git")
    commit(project.path, {"README": "one"})
    first = project.run("rigrun", "run", "a", "--workers", "1", "--shard", "1/1")
    assert re.search(r'reproduce: .* --workers 1 --out="\$\(mktemp -d\)" --only', first.output)

    project.path = project.path.rename(project.path.with_name("elsewhere"))
    project.write("README", "two")
    out, summary = project.path / "test-reports", project.bin / "summary.md"
    before = files_of(out), files_of(project.bin.parent / "cache" / "history")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    result = explain(project, "test-reports", env=github)

    assert result.code == 0, result
    (found,) = explained(out)
    assert (found["test"], found["cause"]) == ("test_a.py::test_victim", "polluted")
    assert "test_victim: polluted, culprit test_a.py::test_dirty" in result.output
    assert re.search("note: .* is not here.*\nnote: the checkout has changed", result.output)
    assert "polluted, culprit" in summary.read_text()
    assert "&lt;i&gt;***" in summary.read_text()
    assert "polluted, culprit" in next(out.glob("*/report.html")).read_text()
    assert not any(SECRET in text for text in (result.output, *contents(out)))
    assert (files_of(out), files_of(project.bin.parent / "cache" / "history")) == before
    assert list(tmp.glob("rigrun-*")) == []

    again = project.run("sh", "-c", found["command"])
    assert (again.code, "new: test_a.py::test_victim" in again.output) == (1, True), again
    assert files_of(out) == before[0]

    explain(project, "test-reports", "--only", "test_a.py::test_excused", "--budget", "0.01")
    assert [(each["test"][11:], each["cause"]) for each in explained(out)] == [
        ("test_victim", "polluted"),
        ("test_excused", "unknown"),
    ]
    project.run("rigrun", "run", "a", "--shard", "1/1", "--only", "test_a.py::test_dirty")
    assert not (out / "explained.json").exists()


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["absent"], "absent does not exist"),
        (["mixed/junit.xml"], "is not a folder"),
        (["empty"], "has no journal.jsonl that can be read"),
        (["mixed", "--only", "check_mixed.py::test_absent"], "did not fail in this run; these did"),
        (["mixed", "--budget", "soon"], "--budget: 'soon' is not a duration"),
    ],
)
def test_bad_input_is_refused(project, args, complaint):
    shutil.copytree(WRITTEN / "mixed", project.path / "mixed")
    project.write("empty/journal.jsonl", "not ours")
    result = explain(project, *args)
    assert (result.code, complaint in result.output) == (2, True), result
    assert list(project.path.rglob("explained.json")) == []


@pytest.mark.parametrize("run", ["passed", "excused", "killed", "pipeline-set-up-failed"])
def test_without_a_failed_test_the_list_is_empty(project, run):
    shutil.copytree(WRITTEN / run, project.out)
    assert (explain(project, "out").code, explained(project.out)) == (0, [])


def test_a_cell_that_cannot_run_here_is_unknown_and_says_why(project):
    shutil.copytree(WRITTEN / "pipeline", project.out)
    result = explain(project, "out")
    assert (result.code, {each["cause"] for each in explained(project.out)}) == (0, {"unknown"})
    assert "pipeline 'nightly'" in explained(project.out)[0]["evidence"][0]


def test_a_hanging_trial_ends_at_the_budget_or_a_signal_and_leaves_nothing(project, tmp):
    project.write("test_a.py", HANGS_AGAIN)
    project.pytest()
    project.write("again")
    for number, code in ((signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        running = project.start("rigrun", "explain", "out")
        project.wait_for("hanging")
        meanwhile = explain(project, "out")
        assert (meanwhile.code, "is still going" in meanwhile.output) == (2, True), meanwhile
        running.process.send_signal(number)
        assert running.finish().code == code
        wait_for(lambda: not (project.processes() or list(tmp.glob("rigrun-*"))))
        (project.path / "hanging").unlink()
    assert not (project.out / "explained.json").exists()

    assert explain(project, "out", "--budget", "2").code == 0
    (found,) = explained(project.out)
    assert (found["cause"], "time ran out" in found["evidence"][-1]) == ("unknown", True)
