"""Read the user's repository, and bisect in a clone. Nothing here writes to the user's."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rigrun.base import commands, deadlines, files
from rigrun.base.errors import MachineError, UsageError

REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
    *("GIT_PREFIX", "GIT_SHALLOW_FILE"),
)
"""git sets these for its hooks. In a clone, they would lead back to the user's repository."""

_SECONDS = 3600
_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0"),
    *("submodule.recurse=false", "log.showSignature=false", "diff.autoRefreshIndex=false"),
)
_SUBMODULE = "160000 "
_MARKS = {"good": "good", "absent": "good", "bad": "bad", "skip": "skip"}


@dataclass(frozen=True)
class Repository:
    """A checkout, by its top folder."""

    top: Path

    @classmethod
    def around(cls, *folders: str) -> "Repository | None":
        """That of the first folder which is in one."""
        for folder in folders:
            with suppress(MachineError):
                return cls(Path(cls(Path(folder)).ask("rev-parse", "--show-toplevel")))
        return None

    def run(self, *args: str, check: bool = True) -> commands.Answer:
        env = {
            name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES
        }
        env["GIT_OPTIONAL_LOCKS"] = "0"
        argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *args]
        return commands.ask(argv, timeout=_SECONDS, check=check, env=env, cwd=self.top)

    def ask(self, *args: str, check: bool = True) -> str:
        return self.run(*args, check=check).stdout.removesuffix("\n")

    def paths(self, *args: str) -> list[str]:
        """The lines of a command that has been given `-z`."""
        return self.run(*args).stdout.split("\0")[:-1]

    def commit(self, rev: str) -> str:
        """The full hash, or "" if there is no such commit."""
        verify = ("rev-parse", "--quiet", "--verify", "--end-of-options")
        found = self.ask(*verify, rev, check=False)  # A suffix would be part of `:/TEXT`.
        return found and self.ask(*verify, f"{found}^{{commit}}", check=False)

    def subject(self, commit: str) -> str:
        return self.ask("log", "-1", "--format=%s", commit, "--")

    @property
    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    @property
    def changed(self) -> list[str]:
        """The tracked files that differ from HEAD."""
        status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
        return [entry[3:] for entry in self.paths(*status)]

    @property
    def untracked(self) -> list[Path]:
        """Files and whole folders, ignored or not."""
        return [self.top / name for name in self.paths("ls-files", "-z", "--others", "--directory")]

    def clone(self, folder: Path) -> "Repository":
        """A repository that borrows this one's objects, and has nothing checked out."""
        self.run("clone", "-q", "--shared", "--no-checkout", "--template=", ".", str(folder))
        # git shares nothing with the clone of a shallow repository, and copies only its branches.
        for name in ("objects", "shallow"):
            source = self.top / self.ask("rev-parse", "--git-path", name)
            with files.writing(folder):
                if source.is_dir():
                    (folder / ".git/objects/info/alternates").write_text(f"{source}\n")
                elif source.exists():
                    (folder / ".git" / name).write_bytes(source.read_bytes())
        return Repository(folder)

    def check_out(self, commit: str, origin: "Repository", *, keep_ignored: bool) -> None:
        """In a clone of `origin`. Submodules come from there too, and never from the network."""
        self.run("checkout", "-q", "--force", "--detach", commit)
        self.run("clean", "-ffdq" if keep_ignored else "-ffdqx", check=False)
        for entry in self.paths("ls-files", "-z", "--stage"):
            facts, _, name = entry.partition("\t")
            if facts.startswith(_SUBMODULE) and (origin.top / name / ".git").exists():
                theirs, ours = Repository(origin.top / name), Repository(self.top / name)
                if not (ours.top / ".git").exists():
                    theirs.clone(ours.top)
                ours.check_out(facts.split()[1], theirs, keep_ignored=keep_ignored)


def required(rev: str, *folders: str) -> tuple[Repository, str]:
    """The repository around one of the folders, and its commit that `--good` names."""
    if not (repository := Repository.around(*folders)):
        raise UsageError(f"--good needs git and a checkout, and {folders[0]} is not in one")
    if not (commit := repository.commit(rev)):
        shallow = ", which is shallow; run `git fetch --unshallow`" if repository.is_shallow else ""
        raise UsageError(f"--good: there is no commit {rev!r} in {repository.top}{shallow}")
    return repository, commit


class Bisect:
    """A `git bisect` in a clone, as a `Span`. It checks nothing out, and ends any earlier one."""

    def __init__(self, clone: Repository, good: str, bad: str) -> None:
        self._clone, self._marked = clone, {good, bad}
        self._ask("bisect", "reset")
        self._ask("bisect", "start", "--no-checkout", bad, good, "--")

    def next(self) -> str | None:
        commit = self._ask("rev-parse", "--quiet", "--verify", "BISECT_HEAD")[:1]
        fresh = commit and commit[0] not in self._marked and len(self.suspects()) > 1
        return commit[0] if fresh else None

    def mark(self, point: str, verdict: str) -> None:
        self._marked.add(point)
        self._ask("bisect", _MARKS[verdict], point)

    def suspects(self) -> Sequence[str]:
        goods = "--glob=refs/bisect/good-*"
        return self._ask("rev-list", "--reverse", "--topo-order", "refs/bisect/bad", "--not", goods)

    def before(self, point: str) -> Sequence[str]:
        return self._ask("rev-parse", f"{point}^@")

    def _ask(self, *args: str) -> list[str]:
        """The status is ignored, since `git bisect` also exits with an error when it is stuck.

        This works past the time limit too, so that the suspects can still be named.
        """
        with deadlines.cleaning_up(1):
            return self._clone.ask(*args, check=False).split()
