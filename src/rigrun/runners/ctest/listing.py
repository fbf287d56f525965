"""The tests that ctest lists, and what their properties say about one another."""

import graphlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rigrun.base.errors import UsageError
from rigrun.runners.repeated_names import distinct

_LINE = re.compile(r"^  Test +#(\d+): (.*)", re.MULTILINE)


@dataclass(eq=False)
class Entry:
    """One of ctest's tests. Several can have one name."""

    name: str
    number: int
    """As ctest shows it, and as `--rerun-failed` wants it."""
    position: int
    """Among the listed tests, from 1. This is what `-I` counts."""
    command: list[str] = field(default_factory=list)
    properties: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    after: list["Entry"] = field(default_factory=list, repr=False)
    """These must have ended before it starts. ctest counts the order of fixtures in."""

    def names(self, key: str) -> set[str]:
        return set(self.properties.get(key, ()))

    @property
    def requires(self) -> set[str]:
        return set() if self.properties.get("DISABLED") else self.names("FIXTURES_REQUIRED")

    @property
    def sets_up(self) -> set[str]:
        return self.names("FIXTURES_SETUP")

    @property
    def cleans_up(self) -> set[str]:
        return self.names("FIXTURES_CLEANUP")


def parse(plain: str, described: str) -> list[Entry]:
    """Join the output of `-N` and of `--show-only=json-v1`.

    Only the second has properties, but it leaves out the tests that lack a configuration.
    """
    start = re.search(r"^\{", described, re.MULTILINE)
    listing, _ = json.JSONDecoder(strict=False).raw_decode(described, start.start() if start else 0)
    details, entries = deque(listing.get("tests", ())), list[Entry]()
    for position, line in enumerate(_LINE.finditer(plain), 1):
        entry = Entry(line[2], int(line[1]), position)
        name = details[0]["name"] if details else ""
        if details and plain.startswith((f"{name}\n", f"{name} (Disabled)\n"), line.start(2)):
            test = details.popleft()
            entry.name, entry.command = name, test.get("command", [])
            entry.properties = {each["name"]: each["value"] for each in test.get("properties", ())}
        entries.append(entry)
    if details:
        raise UsageError(
            f"ctest's two listings disagree about the test {details[0]['name']!r}; rename it,"
            " or run ctest as a `command` suite"
        )
    for entry, id_ in zip(entries, distinct([entry.name for entry in entries]), strict=True):
        entry.id = id_
    return entries


def among(known: Sequence[Entry], chosen: Sequence[Entry]) -> list[Entry]:
    """A filtered listing, with the ids and numbers of the whole one. `-E` renumbers the tests."""

    def identity(entry: Entry) -> str:
        return repr((entry.name, entry.command, entry.properties | {"DEPENDS": None}))

    def key(entry: Entry) -> str:
        return identity(entry) if entry.name in repeated else entry.name

    repeated = {entry.name for entry in known if entry.id != entry.name}
    originals = defaultdict[str, deque[Entry]](deque)
    for entry in known:
        originals[key(entry)].append(entry)
    for entry in chosen:
        if not originals[key(entry)]:
            raise UsageError(f"ctest lists {entry.name!r} only some of the time; build it again")
        original = originals[key(entry)].popleft()
        entry.id, entry.number, entry.position = original.id, original.number, original.position
    return list(chosen)


def with_fixtures(wanted: Iterable[Entry], entries: Sequence[Entry]) -> list[Entry]:
    """These tests, and those of `entries` that set up or clean up what they require."""
    providers = defaultdict[str, list[Entry]](list)
    for entry in entries:
        for fixture in entry.sets_up | entry.cleans_up:
            providers[fixture].append(entry)
    found = set(waiting := list(wanted))
    while waiting:
        for fixture in waiting.pop().requires:
            waiting += providers[fixture]
            found.update(providers.pop(fixture))
    return [entry for entry in entries if entry in found]


def in_order(entries: Sequence[Entry]) -> list[Entry]:
    """Fill in `after`, and sort as a serial ctest does: by COST, each behind what it depends on."""
    named = {entry.name: entry for entry in reversed(entries)}
    for entry in entries:
        before = {named[name] for name in entry.names("DEPENDS") if name in named}
        entry.after = sorted(before, key=lambda other: other.position)
    try:
        graphlib.TopologicalSorter({entry: entry.after for entry in entries}).prepare()
    except graphlib.CycleError as error:
        cycle = ", ".join(entry.name for entry in error.args[1][1:])
        raise UsageError(
            f"ctest: these tests depend on each other: {cycle}; remove one DEPENDS"
        ) from None
    ordered: dict[Entry, None] = {}
    by_cost = sorted(entries, key=lambda entry: -entry.properties.get("COST", 0))
    stack: list[tuple[Entry, Iterator[Entry]]] = [(e, iter(e.after)) for e in reversed(by_cost)]
    while stack:
        if earlier := next((other for other in stack[-1][1] if other not in ordered), None):
            stack.append((earlier, iter(earlier.after)))
        else:
            ordered.setdefault(stack.pop()[0])
    return list(ordered)


def ties(entries: Sequence[Entry]) -> dict[Entry, str]:
    """A common name for the tests that depend on one another, directly or not."""
    leaders: dict[Entry, Entry] = {}

    def leader(entry: Entry) -> Entry:
        while (above := leaders.setdefault(entry, entry)) is not entry:
            leaders[entry] = leaders[above]
            entry = above
        return entry

    for entry in entries:
        for other in entry.after:
            leaders[leader(entry)] = leader(other)
    return {entry: leader(entry).id for entry in list(leaders)}
