"""Add entries to a file of known failures, and drop some, leaving all else byte for byte.

tomlkit says where each entry lies in the text. Its own editing would not do: it takes the
comment above a table for the end of the table before, and drops it with that one.
"""

import json
import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, Table

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.config.decode import FORMAT
from rigrun.gate import known
from rigrun.gate.known import Entry

_HEADING = "# Cause: "
_BETWEEN = re.compile(r"(?:#.*|[\s,])*")
_UP_TO_A_BRACKET = re.compile(r"(?:#.*|[^#\[]+)*")
_ON_ITS_LINE = re.compile(r"[ \t]*,?[ \t]*(?:#.*)?\r?\n?")
# The comments directly below an entry, if blank lines set them off from the next, and those lines.
_BELOW = re.compile(r"(?:[ \t]*#.*\n)*(?:[ \t\r]*\n)+")


class _Span(NamedTuple):
    """A part of the text."""

    start: int
    end: int


@contextmanager
def opened(path: Path) -> Iterator["KnownFile"]:
    """No other command changes the file during this block."""
    with files.locked(Path(os.path.realpath(path)).parent):
        yield KnownFile(path)


class KnownFile:
    """The file as it was found. Change it once, with `add` or `drop`."""

    def __init__(self, path: Path) -> None:
        self._path, self._target = path, Path(os.path.realpath(path))
        self._exists = os.path.lexists(self._target)
        if self._exists and not self._target.is_file():
            raise UsageError(f"{path} is not a file; name a TOML file of known failures")
        self.entries = known.load(str(path)) if self._exists else ()
        data = self._target.read_bytes() if self._exists else f"format = {FORMAT}\n".encode()
        self._encoding = json.detect_encoding(data)
        self._original = data.decode(self._encoding)
        # What is parsed. Each character has the same position as in the original.
        self._text = re.sub(r"\r(?!\n)", "\n", self._original)
        self._newline = next(iter(re.findall(r"\r\n?|\n", self._original[:4096])), "\n")
        self._bracket = _end_of(_UP_TO_A_BRACKET, self._text, 0)
        """The position of the `[` with which the entries begin."""
        opening = self._text[: self._bracket + 1].rpartition("\n")[2]
        self._inline = "=" in opening and opening.endswith("[") and "#" not in opening
        """Whether the file says `known = [...]`, and not `[[known]]`."""

    def add(self, groups: Mapping[str, Sequence[Entry]]) -> None:
        """Append each group of entries, under a comment with its cause."""
        if not groups and self._exists:
            return
        text = self._original
        if self._inline:
            spans = self._spans()
            last = spans[-1].end if spans else self._bracket + 1
            closing = _end_of(_BETWEEN, self._text, last)
            comma = "," if spans and "," not in re.sub("#.*", "", self._text[last:closing]) else ""
            before, after = text[:last] + comma + text[last:closing].rstrip(" \t"), text[closing:]
            lines = _in_an_array(groups)
        else:
            before, after, lines = text, "", _as_tables(groups)
        if before[-1:] not in ("", "\n", "\r"):
            before += self._newline
        added = "".join(line + self._newline for line in lines)
        self._write(before + added + after, [*self.entries, *chain(*groups.values())])

    def drop(self, positions: Collection[int]) -> None:
        """Remove the entries at these positions, each with the comments that are only its own."""
        if not positions:
            return
        text, spans, cuts = self._text, self._spans(), []
        ends = [0, *(_end_of(_ON_ITS_LINE, text, s.end) if self._inline else s.end for s in spans)]
        starts = [*(span.start for span in spans), len(text)]
        above = [_above(text, ends[n], starts[n]) for n in range(len(spans))]
        comments = [text[slice(*span)].strip() for span in above]
        staying = set(self._headings_in_use(comments, positions))
        if comments[0] and not above[0].start and not comments[0].startswith(_HEADING):
            staying.add(0)  # It may well be about the whole file.
        for n in sorted(positions):
            end = ends[n + 1]
            start = above[n].end if n in staying else above[n].start
            following = text[end : starts[n + 1]]
            below = _end_of(_BELOW, following, 0)
            # A comment that stays must not run into another.
            if not (n in staying and "#" in following[below:]):
                end += below
            cuts.append(_Span(start, end))
            if self._inline and "," not in re.sub("#.*", "", text[spans[n].end : end]):
                commas = re.finditer("#.*|,", text[end : starts[n + 1]])
                cuts += [_Span(end + c.start(), end + c.end()) for c in commas if c[0] == ","]
        edges = [0, *(edge for cut in cuts for edge in cut), len(text)]
        kept = "".join(self._original[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        if cuts[-1].end == len(text) and kept.strip():
            kept = kept.rstrip() + self._newline
        self._write(kept, [e for n, e in enumerate(self.entries) if n not in positions])

    def _headings_in_use(self, comments: Sequence[str], dropped: Collection[int]) -> Iterator[int]:
        """The positions of the comments that also head a later entry, which is not dropped."""
        ours = theirs = None  # The latest comment that `add` wrote, and that a person did.
        for n, (entry, comment) in enumerate(zip(self.entries, comments, strict=True)):
            if _HEADING in comment:
                ours, theirs = n, None
            elif comment:
                name = entry.test.partition("[")[0].rpartition("::")[2].strip("*")
                theirs = None if re.search(rf"\b{re.escape(name)}\b", comment) and name else n
            if not entry.fails_with:
                ours = None
            if n not in dropped:
                yield from (first for first in (ours, theirs) if first is not None)

    def _spans(self) -> list[_Span]:
        try:
            items = tomlkit.parse(self._text).item("known")
        except TOMLKitError as error:
            raise UsageError(f"{self._path}: cannot be edited: {error}") from None
        assert isinstance(items, AoT | Array)
        spans, position = [], self._bracket + 1 if self._inline else self._bracket
        for item in items:
            start = _end_of(_BETWEEN, self._text, position)
            size = len(item.as_string())
            if isinstance(item, Table):  # Its text lacks its header.
                size += len(self._text[start : self._text.index("\n", start)]) + 1 - _after(item)
            position = start + size
            spans.append(_Span(start, position))
        return spans

    def _write(self, text: str, expected: Sequence[Entry]) -> None:
        """Nothing is written unless it loads, with just these entries."""
        if list(known.parse(re.sub(r"\r\n?", "\n", text), self._path)) != expected:
            raise UsageError(f"{self._path}: cannot be edited safely; write it as [[known]] tables")
        with files.replacing(self._target) as file:
            if self._exists:
                os.fchmod(file.fileno(), stat.S_IMODE(self._target.stat().st_mode))
            file.buffer.write(text.encode(self._encoding))


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _above(text: str, limit: int, entry: int) -> _Span:
    """The comment lines that lie directly above an entry, and after `limit`."""
    *lines, indent = text[limit:entry].split("\n")
    if indent.strip():
        return _Span(entry, entry)
    start = end = entry - len(indent)
    while lines and lines[-1].lstrip().startswith("#"):
        start -= len(lines.pop()) + 1
    return _Span(start, end)


def _after(table: Table) -> int:
    """How many characters of comments and blank lines follow a table's last value."""
    size = 0
    for key, item in reversed(table.value.body):
        if key is not None:
            return size + (_after(item) if isinstance(item, Table) else 0)
        size += len(item.as_string())
    return size


def _as_tables(groups: Mapping[str, Sequence[Entry]]) -> Iterator[str]:
    for cause, (first, *others) in groups.items():
        yield from ("", _heading(cause), "[[known]]", *_pairs(first))
        for entry in others:
            yield from ("", "[[known]]", *_pairs(entry))


def _in_an_array(groups: Mapping[str, Sequence[Entry]]) -> Iterator[str]:
    for cause, entries in groups.items():
        yield f"  {_heading(cause)}"
        yield from (f"  {{ {', '.join(_pairs(entry))} }}," for entry in entries)


def _heading(cause: str) -> str:
    return _HEADING + " ".join(cause.split())


def _pairs(entry: Entry) -> Iterator[str]:
    for key, value in msgspec.structs.asdict(entry).items():
        if value or (key == "abi" and value is not None):
            yield f"{key} = {_spelt(value)}"


def _spelt(value: object) -> str:
    """As JSON spells it. tomlkit would use `\\e`, which Python's TOML reader refuses."""
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_spelt(v)}" for key, v in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
