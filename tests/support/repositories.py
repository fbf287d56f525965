"""A project with a git history, and the search for a commit or a torch by itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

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
    """What `rigrun explain` finds, by bare test name."""
    result = project.run("rigrun", "explain", "out", *flags)
    assert result.code == 0, result
    return by_name(json.loads(project.read("out/explained.json"))["failures"])


def by_name(found):
    return {each["test"].rpartition("::")[2]: each for each in found}


def searched(project, monkeypatch, search, suite="own", flags=None, seconds=300, **asked):
    """Like `explained`, but in this process, and with every failure taken for `broken`."""
    import msgspec

    from rigrun.base import deadlines
    from rigrun.config.explain import Explain
    from rigrun.config.flags import RunFlags, apply
    from rigrun.config.load import load
    from rigrun.explain import failures, forks
    from rigrun.plan import cell
    from rigrun.results import journal

    with monkeypatch.context() as patch:
        for name in set(os.environ) - set(project.env):
            patch.delenv(name)
        for name, value in project.env.items():
            patch.setenv(name, value)
        patch.chdir(project.path)
        config, given = (
            load(),
            RunFlags(device="cpu", **{"interpreter": sys.executable} | (flags or {})),
        )
        scratch = Path(project.bin.parent, "scratch")
        scratch.mkdir(exist_ok=True)
        request = cell.Request(config, apply(given, config.suites[suite]), given, parent=scratch)
        run = journal.read(project.out / journal.NAME)
        found = {failure: forks.broken(failure, "") for failure in failures.of(run, ())}
        made = cell.make(request)
        try:
            with deadlines.within(deadlines.Deadline.after(seconds)):
                found.update(search.blame(request, made, dict(found), Explain(**asked)))
        except deadlines.OutOfTime:
            pass
    assert not list(scratch.iterdir())
    return by_name(msgspec.to_builtins(list(found.values())))
