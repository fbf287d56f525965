"""Read the suite's own append-only record of what began and ended, which `inside` writes."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    event: str
    """While collecting: start, import, collected. In a test: begin, called, end. In either: fault.
    In a pipeline's teardown: step began, step ended."""
    name: str
    pid: int
    parent: int
    rank: int
    time: float
    """Of the monotonic clock, which all processes share."""


@dataclass
class Attempt:
    """One run of one test on one rank."""

    begin: Entry
    events: set[str] = field(default_factory=set)


class Record:
    def __init__(self, path: Path) -> None:
        self.entries: list[Entry] = []
        self.first_seen: dict[str, float] = {}
        """When each suite, file and test first appeared."""
        self.attempts: dict[str, list[Attempt]] = defaultdict(list)
        self._path = path
        self._offset = 0

    def update(self) -> None:
        """Read the whole lines that have been added."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._offset += len(line) + 1
            # A kill can cut a write at the end of a page, and the next entry follows on its line.
            self._add(Entry(*json.loads(line[line.rindex(b"[") :])))

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.first_seen.setdefault(entry.name, entry.time)
        if entry.event == "begin":
            self.attempts[entry.name].append(Attempt(entry))
        own = [a for a in self.attempts.get(entry.name, ()) if a.begin.pid == entry.pid]
        if own:
            own[-1].events.add(entry.event)

    def of(self, event: str) -> Iterator[Entry]:
        """The entries of one kind, latest first."""
        return (entry for entry in reversed(self.entries) if entry.event == event)

    def on_rank(self, test: str, rank: int) -> list[Attempt]:
        return [attempt for attempt in self.attempts.get(test, ()) if attempt.begin.rank == rank]
