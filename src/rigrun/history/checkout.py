"""The commit and the branches that a run belongs to, from the CI service or else from git."""

from dataclasses import dataclass
from pathlib import Path

from rigrun.base import git
from rigrun.ci import trigger

_USUAL_BASES = ("main", "master", "develop", "trunk")


@dataclass(frozen=True)
class Checkout:
    """The code that a run tests. What is unknown is empty."""

    commit: str
    branch: str
    modified: bool
    bases: tuple[str, ...]
    """The base branch is the first of these that has a record."""
    pull_request: bool


def find(root: Path, out: Path) -> Checkout:
    """`out` is the output folder, in which a change is rigrun's own."""
    told = trigger.read(root)
    numbered = told.pr not in ("", "0", "false")
    pull_request = numbered or bool(told.target) or "pull_request" in (told.event, told.behind)
    if named := told.target or told.default_branch:
        bases: tuple[str, ...] = (named,)
    else:
        remote = git.ask_or_empty(
            root, "symbolic-ref", "--short", "--quiet", "refs/remotes/origin/HEAD"
        )
        guesses = filter(None, (told.base, remote, *_USUAL_BASES))
        bases = tuple(guess.removeprefix("origin/") for guess in guesses)
    if told.branch:  # What a CI job's set-up changes is part of how the branch is tested.
        return Checkout(told.commit, told.branch, False, bases, pull_request)
    branch = git.ask_or_empty(root, "symbolic-ref", "--short", "--quiet", "HEAD")
    changed = git.ask_or_empty(root, "diff", "--name-only", "--relative", "-z", "HEAD", "--")
    names = changed.split("\0")
    modified = any(name and not (root / name).is_relative_to(out) for name in names)
    return Checkout(told.commit, branch, modified, bases, pull_request)
