"""Known failures: tests that still run, and whose failure does not fail the gate."""

import datetime
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from rigrun.base import files, secrets, text
from rigrun.base.wildcards import Wildcards
from rigrun.config import matrix
from rigrun.config.decode import FORMAT, convert, parse_toml
from rigrun.config.devices import DeviceKind
from rigrun.config.values import Abi, PythonVersion, Record
from rigrun.model import likeness
from rigrun.model.case import Case, Excuse
from rigrun.model.events import Header
from rigrun.results import format1

T = TypeVar("T")

Words = Annotated[str, msgspec.Meta(pattern=r"\S")]
AxisValue = str | int | bool


class Entry(Record, frozen=True):
    """One `[[known]]` table. docs/known-failures.md describes each key."""

    test: Words
    reason: Words
    link: str = ""
    expires: datetime.date | None = None
    """The last day on which it holds."""
    crash: bool = False
    exact: bool = False
    """`test` is one test's whole name, in which a `*` is only a character."""
    fails_with: str = ""
    """A pattern for the first line of the failure's message."""
    fails_at: str | tuple[str, ...] = ()
    """The source of the lines at which it fails."""
    suite: str | tuple[str, ...] = ()
    device: DeviceKind | tuple[DeviceKind, ...] = ()
    python: PythonVersion | tuple[PythonVersion, ...] = ()
    abi: Abi | None = None
    torch: str | tuple[str, ...] = ()
    axes: dict[str, AxisValue | tuple[AxisValue, ...]] = {}

    def applies_to(self, cell: Header) -> bool:
        return not self.unmet(cell)

    def unmet(self, cell: Header) -> str:
        """The first of its conditions that the cell does not meet, such as "device xpu", or ""."""
        for axis, wanted in self.axes.items():
            values: tuple[AxisValue, ...] = choices(wanted)
            if cell.axes.get(axis) not in (spelt := [matrix.as_text(value) for value in values]):
                return f"{axis} {' or '.join(spelt)}"
        if self.suite and cell.suite not in choices(self.suite):
            return f"suite {' or '.join(choices(self.suite))}"
        for key in ("device", "python", "torch"):
            if not _within(getattr(self, key), getattr(cell, key)):
                return f"{key} {' or '.join(choices(getattr(self, key)))}"
        return "" if self.abi in (None, cell.abi) else f"abi {self.abi}"

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires < datetime.date.today()

    @property
    def excuse(self) -> Excuse:
        return Excuse(self.test, self.reason, self.link, self.fails_with, choices(self.fails_at))

    def objection(self, case: Case, cell: Header) -> str:
        """Why this entry does not excuse a failed case, or "" if it does."""
        if condition := self.unmet(cell):
            return f"it is a known failure only for {condition}"
        if case.uncollected:
            return "a known failure cannot excuse tests that did not run"
        if self.expired:
            return f"its known failure expired on {self.expires}"
        if case.fault and not self.crash:
            return f"it is a known failure, but not a known {case.fault}"
        # A fixture's teardown may have failed for the sake of other tests.
        if case.in_teardown and not self.crash:
            return "it is a known failure, but this error is in teardown"
        # The stored text may have been cut since it was found to match.
        stored, own = case.excuse, self.excuse
        if stored and (stored.fails_with, stored.fails_at) == (own.fails_with, own.fails_at):
            return ""
        if self.fails_with and not likeness.fits(case, self.fails_with):
            return "it is a known failure, but it now fails in another way"
        if self.fails_at and self._is_elsewhere(case, Path(cell.cwd, case.file)):
            return "it is a known failure, but it now fails at another line"
        return ""

    def _is_elsewhere(self, case: Case, file: Path) -> bool:
        """A line that is no longer in the test's file may be this one, edited."""
        shown = "\n".join(likeness.statements(case))
        others = [s for s in choices(self.fails_at) if not likeness.has_statement(shown, s)]
        if not (shown and others):
            return False
        try:
            source = file.read_text("utf-8", "replace")
        except OSError:
            return True
        return any(likeness.has_statement(source, other) for other in others)


def choices(value: T | tuple[T, ...]) -> tuple[T, ...]:
    """The values of a key that takes one or a list."""
    return value if isinstance(value, tuple) else (value,)


def _within(wanted: str | tuple[str, ...], actual: str) -> bool:
    """3.11 covers 3.11.7, and 2.1 does not cover 2.11."""
    starts = choices(wanted)
    return not starts or any(re.match(rf"{re.escape(one)}(?!\d)", actual) for one in starts)


class _File(Record, frozen=True):
    """A file of known failures."""

    format: int = FORMAT
    known: tuple[Entry, ...] = ()


def load(path: str | None) -> tuple[Entry, ...]:
    return parse(files.read_text(Path(path)), Path(path)) if path else ()


def parse(source: str, path: Path) -> tuple[Entry, ...]:
    return convert(parse_toml(source, path), _File, path).known


class Matcher:
    """Finds a case's entries. A test is named by its pytest id or its JUnit name; `*` is wild."""

    def __init__(self, entries: Iterable[Entry], cell: Header, *, applying: bool = True) -> None:
        """Without `applying`, it finds the entries that are for other cells instead."""
        self._cell = cell
        self._entries = [entry for entry in entries if entry.applies_to(cell) == applying]
        self._by_spelling: dict[str, list[Entry]] = {}
        # These hold positions in `_entries`.
        self._exact: dict[str, list[int]] = {}
        self._exact_in_junit: dict[str, list[int]] = {}
        self._plain: dict[str, list[int]] = {}
        self._wild: Wildcards[int] = Wildcards()
        for position, entry in enumerate(self._entries):
            self._by_spelling.setdefault(entry.test, []).append(entry)
            if entry.exact:
                self._exact.setdefault(entry.test, []).append(position)
                in_junit = text.clean(_junit_name(entry.test))
                self._exact_in_junit.setdefault(in_junit, []).append(position)
                continue
            for name in {entry.test.strip(), _junit_name(entry.test.strip())}:
                if "*" in name:
                    self._wild.add(name.split("*"), position)
                else:
                    self._plain.setdefault(name, []).append(position)

    def find(self, case: Case) -> list[Entry]:
        """The entries that name a case outright, then wildcards, each in the file's order."""
        if not self._entries:
            return []
        # A function's name covers each of its parameters.
        wholes = {case.id, case.key, f"{case.classname}.{case.name}"}
        if case.file:  # gtest cases of one name have their binaries' names before it.
            wholes.add(case.key.removeprefix(f"{case.file}."))
        if case.phase == "exit":
            wholes |= set(map(format1.exit_name, wholes))
        names = {name for whole in wholes for name in (whole, whole.partition("[")[0])}
        plain = {position for name in names for position in self._plain.get(name, ())}
        wild = {position for name in names for position in self._wild.matching(name)}
        positions = (*sorted(plain.union(self._exactly(case))), *sorted(wild))
        return [self._entries[position] for position in positions]

    def _exactly(self, case: Case) -> Iterator[int]:
        """An entry that was made from a report has any secret in its name masked."""
        if not self._exact:
            return
        for name in (case.id, secrets.mask(case.id), text.shown(case.key)):
            yield from self._exact.get(name, ())
        if case.id == case.key:  # It is from a JUnit file. Two ids can have one name there.
            yield from self._exact_in_junit.get(text.shown(case.key), ())

    def behind(self, excuse: Excuse | None) -> list[Entry]:
        """The entries that are spelt like the one which gave a stored excuse.

        They may not match the case any more: a JUnit file lacks its id, and masks any secret in its
        name. They come back under the stored spelling, as this process may not know the secret.
        """
        if not excuse:
            return []
        if excuse.test not in self._by_spelling and secrets.MASK in excuse.test:
            pattern = re.compile(".+".join(map(re.escape, excuse.test.split(secrets.MASK))), re.S)
            found = (entry for entry in self._entries if pattern.fullmatch(entry.test))
            self._by_spelling[excuse.test] = [replace(entry, test=excuse.test) for entry in found]
        return self._by_spelling.get(excuse.test, [])

    def excuses(self, case: Case) -> bool:
        return self.excuse_among(self.find(case), case) is not None

    def excuse_among(self, entries: Iterable[Entry], case: Case) -> Entry | None:
        return next((entry for entry in entries if not entry.objection(case, self._cell)), None)


def _junit_name(test: str) -> str:
    path, bracket, parameters = test.partition("[")
    path = re.sub(r"\.py(?=::|$)", "", path.replace(".py*", ".py::*"))
    return path.replace("/", ".").replace("::", ".") + bracket + parameters
