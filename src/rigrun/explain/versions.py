"""A version of torch as the cause, found in managed environments that last for one visit each."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from rigrun.base import deadlines, text
from rigrun.base.errors import UsageError
from rigrun.config.explain import Explain
from rigrun.config.flags import RunFlags
from rigrun.config.schema import Suite
from rigrun.envs import available, choose, install, torch
from rigrun.envs.managed import Environment
from rigrun.explain import recipes, reproducing
from rigrun.explain.bisection import Inconclusive, Points, Verdict
from rigrun.explain.failures import Failure, Updates, remarked
from rigrun.explain.git import Repository
from rigrun.explain.recipes import Recipe
from rigrun.explain.tree import Tree
from rigrun.model.explanation import Explanation
from rigrun.plan.cell import Cell, Request
from rigrun.process.site import Local
from rigrun.report import reproduce


def parse(given: str) -> Version:
    try:
        return Version(Version(given).public)
    except InvalidVersion:
        raise UsageError(
            f"--good-torch: {given!r} is not a version, such as 2.11.0 or 2.12.0.dev20261201"
        ) from None


def blame(
    request: Request, cell: Cell, broken: Mapping[Failure, Explanation], asked: Explain
) -> Updates:
    """For tests that fail alone, every time. The bad end is the cell's own version."""
    with tempfile.TemporaryDirectory(dir=request.parent, ignore_cleanup_errors=True) as folder:
        search = _Search(request, cell, asked, Path(folder))
        try:
            versions = search.versions()
        except Inconclusive as why:
            yield from ((failure, remarked(found, str(why))) for failure, found in broken.items())
            return
        points = Points(list(broken), search.visit, "torch {}".format)
        among = f"The search was over {len(versions)} versions, {versions[0]} to {versions[-1]}."
        for failure, found in broken.items():
            try:
                _check_ends(points, failure, versions)
                culprit, results = points.first_bad(failure, Series(versions))
            except Inconclusive as why:
                yield failure, remarked(found, str(why))
            else:
                evidence = (*map(points.told, results, results.values()), among, *found.evidence)
                command = search.command(failure, culprit)
                yield failure, failure.explained("torch", culprit, command, evidence)
            points.open.remove(failure)
    deadlines.check()


def _check_ends(points: Points, failure: Failure, versions: Sequence[str]) -> None:
    none = "No version of torch is named, because"
    if (bad := points.at(versions[-1], failure)).verdict != "bad":
        raise Inconclusive(
            f"{none} in a new environment with torch {versions[-1]}, {bad.said}. It has only the"
            " packages that the suite `requires`, and may have another build of torch than the run."
        )
    if (good := points.at(versions[0], failure)).verdict not in ("good", "absent"):
        raise Inconclusive(
            f"{none} with the oldest to be had from the good one on, {versions[0]}, {good.said}."
        )


class Series:
    """Versions in order, as a `Span`. The first is good, and the last is bad."""

    def __init__(self, versions: Sequence[str]) -> None:
        self._all, self._left = list(versions), list(versions[1:])
        self._skipped: set[str] = set()

    def next(self) -> str | None:
        """The middle of the longest untried stretch. Those that do not install lie together."""
        stretches = groupby(self._left[:-1], self._skipped.__contains__)
        longest = max((list(s) for skipped, s in stretches if not skipped), key=len, default=[])
        return longest[len(longest) // 2] if longest else None

    def mark(self, point: str, verdict: Verdict) -> None:
        after = self._left.index(point) + 1
        if verdict == "skip":
            self._skipped.add(point)
        else:
            self._left = self._left[:after] if verdict == "bad" else self._left[after:]

    def suspects(self) -> Sequence[str]:
        return self._left

    def before(self, point: str) -> Sequence[str]:
        return [self._all[self._all.index(point) - 1]]


class _Search:
    """Finds the versions that the cell could have, and makes the cell with each."""

    def __init__(self, request: Request, cell: Cell, asked: Explain, folder: Path) -> None:
        self._request, self._cell, self._asked, self._folder = request, cell, asked, folder
        given = request.given_torch
        flag = cell.flags.torch or given.build
        build = flag or cell.suite.torch_axis or request.config.torch.build or ""
        self._index = cell.flags.torch_index or given.index
        self._wheels: dict[str, str] = {}
        """By version: the run's own wheel, which no index need have."""
        if torch.is_wheel(build):
            wheel = build if flag or "://" in build else str(Path(request.config.root, build))
            self._wheels[cell.interpreter.torch.partition("+")[0]] = wheel
        elif "://" in build:
            self._index = build

    def versions(self) -> list[str]:
        """Those that can be installed, from the good one to the cell's. An end may be missing."""
        cell = self._cell
        none = "No version of torch was tried, because"
        if not isinstance(cell.site, Local):
            raise Inconclusive(f"{none} managed environments cannot be used in a container.")
        try:
            good, bad = parse(self._asked.good_torch or ""), parse(cell.interpreter.torch)
        except UsageError:
            raise Inconclusive(f"{none} {cell.interpreter.path} has no torch.") from None
        if good >= bad:
            raise Inconclusive(f"{none} the good one, {good}, is not older than the run's, {bad}.")
        sources = self._environment(cell.suite, f">={good},<={bad}").torch
        base, cache = cell.interpreter, self._folder / "uv"
        uv = install.create(self._folder / "empty", Path(cell.suite.cwd), base.path, "", cache)
        found = available.versions(uv, sources, good, bad)
        versions = list(dict.fromkeys([*map(str, found), *self._wheels]))
        if len(versions) < 2:
            where = text.sample([str(source) for source in sources], 3, ", or ")
            had = f"only {versions[0]}" if versions else "none"
            raise Inconclusive(f"{none} {had} was found for this Python, as {where}.")
        return versions

    @contextmanager
    def visit(self, version: str) -> Iterator[Cell]:
        """A project that is built, or installed from its folder, gets a copy of the checkout."""
        cell, root = self._cell, self._request.config.root
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as folder:
            copy, build = None, recipes.named_build(cell, self._asked)
            writes = build or self._environment(cell.suite, version).has_projects
            if writes and (origin := Repository.around(str(Path.cwd()), root)):
                recipe = Recipe(build, recipes.worth_copying(origin))
                copy = Tree(origin, Path(folder), recipe, cell)
                copy.check_out(origin.commit("HEAD"))
                copy.take_changes()
            elif build:
                raise UsageError(f"a build needs a separate tree, and {root} is not in a checkout")
            # The flag outranks a `torch` axis, which would otherwise be held against the version.
            axes = {axis: value for axis, value in cell.suite.axes.items() if axis != "torch"}
            suite = replace(copy.moved(cell.suite) if copy else cell.suite, axes=axes)
            wanted = self._environment(suite, version)
            wanted = dataclasses.replace(wanted, parent=Path(folder), cache=self._folder / "uv")
            python, _ = choose.prepare(wanted, suite, self._flags(version), cell.device)
            abi = None if cell.abi is None else python.abi
            cell = dataclasses.replace(cell, interpreter=python, abi=abi)
            yield copy.enter(cell, root) if copy else cell

    def command(self, failure: Failure, version: str) -> str:
        flags = [f"--python={self._cell.interpreter.minor}"]
        flags.append(f"--torch={self._wheels.get(version, version)}")
        flags += [f"--torch-index={self._index}"] if self._index else []
        words = reproduce.without(failure.header.command, ["--interpreter"])
        if choice := self._cell.suite.axes.get("torch"):
            for place in range(len(words)):
                if words[place : place + 2] == ("--axis", f"torch={choice}"):
                    words = words[:place] + words[place + 2 :]
        header = replace(failure.header, command=words)
        return reproducing.command(dataclasses.replace(failure, header=header), flags=flags)

    def _flags(self, build: str) -> RunFlags:
        return replace(
            self._cell.flags,
            interpreter=None,
            python=self._cell.interpreter.minor,
            torch=self._wheels.get(build, build),
            torch_index=self._index,
        )

    def _environment(self, suite: Suite, build: str) -> Environment:
        cell, config = self._cell, self._request.config
        chosen = choose.choose(config, suite, self._flags(build), cell.inventory, Local(), "always")
        assert isinstance(chosen, Environment)
        return chosen
