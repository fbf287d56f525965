"""A binary's tests, and the filters that choose exactly some of them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

_DISABLED = re.compile(r"(^|/)DISABLED_")
# A filter has no escapes. It is split at these two, and the others are wild.
_AS_WILDCARDS = str.maketrans({":": "?", "-": "?", "*": "?", "\ufffd": "*"})


class Name(NamedTuple):
    """A test as gtest knows it."""

    suite: str
    test: str

    def __str__(self) -> str:
        return f"{self.suite}.{self.test}"

    @property
    def disabled(self) -> bool:
        return any(_DISABLED.search(part) for part in self)

    @property
    def pattern(self) -> str:
        """A filter that matches it. If that has wildcards, it may match other tests too."""
        return str(self).translate(_AS_WILDCARDS)

    @property
    def exact(self) -> bool:
        return not re.search(r"[?*]", self.pattern)


@dataclass(frozen=True)
class Listed:
    """One test of one binary."""

    name: Name
    shard: tuple[int, int] | None = None
    """Set if no filter tells it from others. As this shard of all that match, it runs alone."""


def parse(listing: str) -> list[Name]:
    """What `--gtest_list_tests` prints, for a binary that writes no list as XML."""
    names, suite = [], ""
    for line in listing.split("\n"):
        entry = re.split(r"  # (?:TypeParam|GetParam\(\)) = ", line)[0]
        if entry.endswith(".") and not entry.startswith(" "):
            suite = entry[:-1]
        elif suite and re.match(r"  \S", entry):
            names.append(Name(suite, entry[2:]))
    return names


def identify(chosen: Sequence[Name], every: Sequence[Name], *, also_disabled: bool) -> list[Listed]:
    """How to run each of the `chosen` tests, and none of the binary's others."""
    runnable = [name for name in every if also_disabled or not name.disabled]
    counts, seen, found = Counter(runnable), Counter[Name](), []

    @cache
    def starting_with(start: str) -> list[Name]:
        return [name for name in runnable if name.suite.startswith(start)]

    @cache
    def in_suites(pattern: str) -> list[Name]:
        """The tests whose full names start like a suite's pattern."""
        matches = _regex(pattern).match
        near = starting_with(re.split(r"[?*.]", pattern)[0])
        return [name for name in near if matches(str(name).encode())]

    for name in chosen:
        rivals = [name] * counts[name]
        if rivals and not name.exact:
            matches, near = _regex(name.pattern).fullmatch, in_suites(Name(name.suite, "").pattern)
            rivals = [other for other in near if matches(str(other).encode())]
        places = [place for place, rival in enumerate(rivals) if rival == name]
        apart = len(rivals) > 1 and seen[name] < len(places)
        found.append(Listed(name, (places[seen[name]], len(rivals)) if apart else None))
        seen[name] += 1
    return found


def _regex(pattern: str) -> re.Pattern[bytes]:
    """gtest's `?` is one byte."""
    source = re.escape(pattern).replace(r"\?", ".").replace(r"\*", ".*")
    return re.compile(source.encode(), re.DOTALL)


def in_shard(
    tests: Sequence[Listed], index: int, total: int, *, also_disabled: bool
) -> list[Listed]:
    """gtest deals the tests that it would run to the shards in turn. Its listing ignores shards."""
    dealt, found = 0, []
    for test in tests:
        if dealt % total == index:
            found.append(test)
        if also_disabled or not test.name.disabled:
            dealt += 1
    return found
