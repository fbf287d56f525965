"""A commit as the cause, found by `git bisect` in a separate tree."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rigrun.base import deadlines, text
from rigrun.config.explain import Explain
from rigrun.explain import git, recipes
from rigrun.explain.bisection import Inconclusive, Points, Result
from rigrun.explain.failures import Failure, Updates, remarked
from rigrun.explain.git import Bisect
from rigrun.explain.tree import Tree
from rigrun.model.explanation import Explanation
from rigrun.plan.cell import Cell, Request


class _Unfit(Inconclusive):
    """The test does not pass at the good end and fail at the bad. It might with another recipe."""


def blame(
    request: Request, cell: Cell, broken: Mapping[Failure, Explanation], asked: Explain
) -> Updates:
    """For tests that fail alone, every time. The bad end is HEAD."""
    origin, good = git.required(asked.good or "", str(Path.cwd()), request.config.root)
    bad = origin.commit("HEAD")
    if not origin.ask("merge-base", good, bad, check=False):
        why = f"{_name(good)} and HEAD have no history in common"
        why += " in this shallow clone; run `git fetch --unshallow`" if origin.is_shallow else ""
        yield from ((failure, remarked(found, f"{why}.")) for failure, found in broken.items())
        return
    unfit = dict(broken)
    for recipe in recipes.candidates(request, cell, asked, origin):
        with tempfile.TemporaryDirectory(dir=request.parent, ignore_cleanup_errors=True) as folder:
            own = Tree(origin, Path(folder), recipe, cell)
            search = _Search(own, cell, request.config.root, good, bad, list(unfit))
            for failure in list(unfit):
                found = unfit.pop(failure)
                try:
                    yield failure, search.explain(failure, broken[failure])
                except _Unfit as why:
                    unfit[failure] = remarked(found, str(why))
                    yield failure, unfit[failure]
                except Inconclusive as why:
                    yield failure, remarked(broken[failure], str(why))
        deadlines.check()
        if not unfit:
            return


def _name(commit: str) -> str:
    return commit[:12]


class _Search:
    """The searches for several failures, in one tree."""

    def __init__(
        self, tree: Tree, cell: Cell, root: str, good: str, bad: str, failures: list[Failure]
    ) -> None:
        self._tree, self._cell, self._root, self._good, self._bad = tree, cell, root, good, bad
        self._points = Points(failures, self._visit, _name, self._describe)

    def explain(self, failure: Failure, broken: Explanation) -> Explanation:
        points, notes = self._points, []
        try:
            file = self._check_ends(failure)
            span = Bisect(self._tree.clone, self._good, self._bad)
            culprit, results = points.first_bad(failure, span)
        finally:
            points.open.remove(failure)
        verdicts = {point: result.verdict for point, result in results.items()}
        if without := [point for point in verdicts if verdicts[point] == "absent"]:
            # The culprit has added or renamed the test. What that shows may have broken before.
            visit = partial(self._visit, lent=(culprit, file))
            older = Points([failure], visit, _name, self._describe)
            at_good = file and older.at(self._good, failure).verdict
            if at_good == "good" or (
                at_good == "skip" and older.at(without[0], failure).verdict == "bad"
            ):
                notes.append(f"The test came with {_name(culprit)}, whose file was used before it.")
                span = Bisect(self._tree.clone, self._good, culprit)
                culprit, results = older.first_bad(failure, span)
            elif "good" not in verdicts.values():
                notes.append("That commit added the test, which has failed from the start.")
        if copied := len(self._tree.recipe.untracked):
            notes.append(f"Trials had a copy of {text.plural(copied, 'untracked file')}.")
        with deadlines.cleaning_up(1):
            first = f"The first bad commit is {_name(culprit)}: {self._tree.clone.subject(culprit)}"
        evidence = (first, *map(points.told, results, results.values()), *notes, *broken.evidence)
        return failure.explained("commit", culprit, broken.command, evidence)

    def _describe(self, commit: str) -> str:
        with deadlines.cleaning_up(1):
            return f"{_name(commit)} ({self._tree.clone.subject(commit)})"

    def _check_ends(self, failure: Failure) -> str:
        """Returns the path of the test's file, if it is known."""
        bad = self._points.at(self._bad, failure)
        if bad.verdict != "bad":
            raise self._not_at_head(bad)
        good = self._points.at(self._good, failure)
        if good.verdict in ("bad", "skip"):
            said = f"No commit is named, because at the good one, {_name(self._good)}, {good.said}."
            if good.verdict == "bad":
                said += " If the fault is older, give an earlier --good."
                if not self._tree.recipe.build:
                    said += " If it tests something that is built or installed, give --build."
            raise _Unfit(said)
        return bad.file

    def _not_at_head(self, result: Result) -> Inconclusive:
        said = f"No commit is named, because in a clean checkout of HEAD {result.said}."
        if changed := self._tree.origin.changed:
            said += f" The cause may lie in uncommitted changes, to {text.sample(changed, 5)}."
        elif result.verdict != "skip":
            said += " The cause may lie in a file that is not committed."
        elif not self._tree.recipe.build:
            said += " If it needs a build, give --build."
        return Inconclusive(said) if result.verdict == "good" else _Unfit(said)

    @contextmanager
    def _visit(self, commit: str, lent: tuple[str, str] | None = None) -> Iterator[Cell]:
        """`lent` is another commit, and the one file that is to be taken from it."""
        self._tree.check_out(commit)
        if lent:
            self._tree.clone.run("--literal-pathspecs", "checkout", "-q", lent[0], "--", lent[1])
        cell = self._tree.enter(self._cell, self._root)
        # pytest would refuse to run at all, if it were given a path that this commit lacks.
        words = (*(self._cell.suite.pytest or ()), *self._cell.flags.args)
        given = (Path(self._cell.suite.cwd, word.partition("::")[0]) for word in words)
        paths = (self._tree.moved(os.path.normpath(p)) for p in given if os.path.lexists(p))
        yield dataclasses.replace(cell, left_out=[p for p in paths if not os.path.lexists(p)])
