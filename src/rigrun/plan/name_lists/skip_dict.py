"""torch-xpu-ops' `skip_dict`, whose runner calls `pytest KEY -k "not WORD and not WORD"`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from rigrun.base.wildcards import Wildcards
from rigrun.model.case import Test
from rigrun.plan.name_lists import skip_dict_file
from rigrun.plan.name_lists.entry import Entry, Setting

_Parts = tuple[str, ...]


class _Words:
    """Substrings to look for in any case, all at once."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    @cached_property
    def whole_file(self) -> list[Entry]:
        """The runner passes over a file that has a word such as "test_ops.py::"."""
        return [entry for entry in self.entries if entry.text.endswith(".py::")]

    @cached_property
    def _patterns(self) -> Wildcards[Entry]:
        patterns: Wildcards[Entry] = Wildcards()
        for entry in self.entries:
            patterns.add(["", _fold(entry.text), ""], entry)
        return patterns

    def within(self, names: str) -> list[Entry]:
        if not (found := self._patterns.matching(_fold(names))):
            return found
        # casefold() also makes "ß" equal "ss", so its matches are checked again.
        return [
            entry
            for entry in found
            if (entry.text + names).isascii() or re.search(re.escape(entry.text), names, re.I)
        ]


def _fold(text: str) -> str:
    """One spelling for all that `re.IGNORECASE` equates, the Turkish forms of "i" included."""
    return text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").upper().casefold()


class SkipDicts:
    """Finds the words that any number of `skip_dict` files give for a test's file.

    A key that names a file, from the suite's folder or else from the list's, means that file only.
    Any other key means each file whose path ends with it. If it is not known where a test's file
    is, a key also means it if the key ends with the file's path.
    """

    def __init__(self, setting: Setting) -> None:
        self.keys: dict[str, None] = {}
        self._cwd = setting.cwd
        self._root: Path | None = None
        self._by_inode: defaultdict[tuple[int, int], _Words] = defaultdict(_Words)
        self._by_loose_key: defaultdict[_Parts, _Words] = defaultdict(_Words)
        self._by_whole_key: defaultdict[_Parts, _Words] = defaultdict(_Words)
        self._by_end_of_key: defaultdict[_Parts, _Words] = defaultdict(_Words)
        self._by_file: dict[str, tuple[list[_Words], list[Entry]]] = {}

    def add(self, path: str, source: str) -> Iterator[Entry]:
        folder = path.rpartition("/")[0] or "."
        for key, entries in skip_dict_file.parse(path, source).items():
            self.keys[key] = None
            if entries and (ends := _ends(key)):
                inode = _inode(self._cwd, key) or _inode(folder, key)
                (self._by_inode[inode] if inode else self._by_loose_key[ends[0]]).entries += entries
                self._by_whole_key[ends[0]].entries += entries
                for end in ends[1:]:
                    self._by_end_of_key[end].entries += entries
            yield from entries

    def locate(self, root: Path | None) -> None:
        self._root, self._by_file = root, {}

    def naming_file(self, file: str) -> list[Entry]:
        return [entry for words in self._words_for(file) for entry in words.whole_file]

    def naming(self, test: Test) -> list[Entry]:
        """As for -k, a word lies within one name: a folder's, a file's, a class's or a test's."""
        if test.file not in self._by_file:
            tables, path = self._words_for(test.file), test.file.replace("/", "\0")
            for_all = [entry for words in tables for entry in words.within(path)]
            self._by_file[test.file] = tables, for_all + self.naming_file(test.file)
        tables, found = self._by_file[test.file]
        scopes, bracket, parameters = test.id.removeprefix(test.file).partition("[")
        names = scopes.replace("::", "\0") + bracket + parameters
        for words in tables:
            found = found + words.within(names)
        return found

    def _words_for(self, file: str) -> list[_Words]:
        if inode := _inode(self._root, file):
            ends = _ends(f"{self._root}/{file}")
            found = [self._by_inode.get(inode), *map(self._by_loose_key.get, ends)]
        else:
            ends = _ends(file)
            found = [*map(self._by_whole_key.get, ends), *map(self._by_end_of_key.get, ends[:1])]
        return [words for words in found if words]


def _inode(folder: Path | str | None, file: str) -> tuple[int, int] | None:
    """What tells a file from all others, however its path is spelt."""
    if not (folder and file):
        return None
    try:  # pathlib would take several times as long, for each of thousands of keys.
        stat = os.stat(os.path.join(folder, file))  # noqa: PTH116, PTH118
    except (OSError, ValueError):
        return None
    return stat.st_dev, stat.st_ino


def _ends(path: str) -> list[_Parts]:
    """The parts of a path, then those parts without the first, and so on."""
    parts = tuple(part for part in path.split("/") if part not in ("", ".", ".."))
    return [parts[start:] for start in range(len(parts))]
