"""A project with a git history, and the search for a commit or a torch by itself."""

import json
import os
import subprocess
import sys
from unittest.mock import patch

import msgspec

from rigrun.base import deadlines
from rigrun.config.explain import Explain
from rigrun.config.flags import RunFlags, apply
from rigrun.config.load import load
from rigrun.config.pipelines import Step
from rigrun.explain import failures, forks
from rigrun.explain.folder import Recorded
from rigrun.plan import cell
from rigrun.results import journal

IDENTITY = ("-c", "user.name=T", "-c", "user.email=t@example.invalid", "-c", "commit.gpgSign=false")


def git(folder, *args):
    argv = ["git", *IDENTITY, "-c", "protocol.file.allow=always", *map(str, args)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(project, subject, files=None):
    """Write these files, commit all that is not ignored, and return the hash."""
    if not (project.path / ".git/HEAD").exists():
        git(project.path, "init", "-q", "-b", "main")
        (project.path / ".git/info/exclude").write_text("out/\n__pycache__/\n.pytest_cache/\n")
    for name, content in (files or {}).items():
        project.write(name, content)
    git(project.path, "add", "-A")
    git(project.path, "commit", "-q", "--allow-empty", "-m", subject)
    return git(project.path, "rev-parse", "HEAD")


def snapshot(project):
    """Every file of the checkout and its repository, but for what any run of the tests leaves."""
    left_by_a_run = {"out", "__pycache__", ".pytest_cache"}
    paths = (path.relative_to(project.path) for path in project.path.rglob("*") if path.is_file())
    return {p: (project.path / p).read_bytes() for p in paths if left_by_a_run.isdisjoint(p.parts)}


def explained(project, *flags):
    """How `rigrun explain` ends, and what it finds of the run's one failure."""
    result = project.run("rigrun", "explain", "out", *flags)
    assert result.code == 0, result
    (found,) = json.loads(project.read("out/explained.json"))["failures"]
    return result, found


def searched(project, monkeypatch, search, flags=None, setup=(), **asked):
    """By bare test name, what one search makes of the suite `own`'s failures, as if `broken`.

    This spares the hundreds of trials that come first. `setup` has a pipeline's scripts.
    """
    (scratch := project.bin.parent / "scratch").mkdir(exist_ok=True)
    given = RunFlags(**{"device": "cpu", "interpreter": sys.executable} | (flags or {}))
    within = cell.InPipeline("job", given, {}, tuple(Step(run=script) for script in setup), {})
    run = journal.read(project.out / journal.NAME)
    found = {failure: forks.broken(failure, "") for failure in failures.of(Recorded(run, None), ())}
    with (
        patch.dict(os.environ, project.env, clear=True),
        monkeypatch.context() as changes,
        deadlines.within(deadlines.Deadline.after(600)),
    ):
        changes.chdir(project.path)
        config = load()
        suite = apply(given, config.suites["own"])
        request = cell.Request(config, suite, given, parent=scratch, pipeline=within)
        found.update(search.blame(request, cell.make(request), dict(found), Explain(**asked)))
    assert not list(scratch.iterdir())
    return {each.test.rpartition("::")[2]: msgspec.to_builtins(each) for each in found.values()}
