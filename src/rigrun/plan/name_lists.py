"""Read the lists of tests that projects already keep: plain names, and `skip_dict` files."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.base.wildcards import Wildcards
from rigrun.model.case import Test

_MAX_PYTHON_BYTES = 8 << 20

_Parts = tuple[str, ...]


@dataclass
class TestList:
    """The tests that a suite's `exclude` or `include` files name. Ask with `test in the_list`."""

    names: set[str] = field(default_factory=set)
    """Whole names: a test's id, name or file, or the class or function that holds it."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """For each file that a `skip_dict` names, `-k` substrings."""

    def has_name_of(self, test: Test) -> bool:
        return bool(self.names) and not self.names.isdisjoint(_names_of(test))

    def __contains__(self, test: Test) -> bool:
        if self.has_name_of(test):
            return True
        name = test.id.removeprefix(test.file) or test.id
        return any(words.occur_in(name) for words in self._index.words_for(test.file))

    @cached_property
    def _index(self) -> "_FileIndex":
        return _FileIndex(self.files)


class _Words:
    """Substrings to look for in any case, all at once."""

    def __init__(self) -> None:
        self.words: set[str] = set()

    @cached_property
    def _patterns(self) -> Wildcards[str]:
        patterns: Wildcards[str] = Wildcards()
        for word in self.words - {""}:
            patterns.add(["", _fold(word), ""], word)
        return patterns

    def occur_in(self, name: str) -> bool:
        # casefold() also makes "ß" equal "ss", so its matches are checked again.
        return any(
            (word + name).isascii() or re.search(re.escape(word), name, re.IGNORECASE)
            for word in self._patterns.matching(_fold(name))
        )


def _fold(text: str) -> str:
    """One spelling for all that `re.IGNORECASE` equates, the Turkish forms of "i" included."""
    return text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").upper().casefold()


class _FileIndex:
    """Finds the words that `skip_dict` files give for a test's file.

    Keys are relative to the list's folder and ids to pytest's root, so a key means a file if
    either path is the end of the other.
    """

    def __init__(self, words_by_key: Mapping[str, Iterable[str]]) -> None:
        self._by_whole_key: defaultdict[_Parts, _Words] = defaultdict(_Words)
        self._by_end_of_key: defaultdict[_Parts, _Words] = defaultdict(_Words)
        self._by_file: dict[str, list[_Words]] = {}
        for key, words in words_by_key.items():
            if ends := _ends(key):
                self._by_whole_key[ends[0]].words.update(words)
            for end in ends[1:]:
                self._by_end_of_key[end].words.update(words)

    def words_for(self, file: str) -> list[_Words]:
        if file not in self._by_file:
            ends = _ends(file)
            found = [self._by_whole_key.get(end) for end in ends]
            if ends:
                found.append(self._by_end_of_key.get(ends[0]))
            self._by_file[file] = [words for words in found if words]
        return self._by_file[file]


def _ends(path: str) -> list[_Parts]:
    """The parts of a path, then those parts without the first, and so on."""
    parts = tuple(part for part in PurePosixPath(path).parts if part != "..")
    return [parts[start:] for start in range(len(parts))]


def _names_of(test: Test) -> Iterator[str]:
    yield from (test.id, test.name, f"{test.classname}.{test.name}")
    path = PurePosixPath(test.file)
    yield from (path.name, path.stem)
    scopes = test.id.partition("[")[0].split("::")
    for end in range(1, len(scopes) + 1):
        yield from ("::".join(scopes[:end]), "::".join(scopes[1:end]), scopes[end - 1])


def read(paths: Iterable[str]) -> TestList:
    listed = TestList()
    for path in map(Path, paths):
        source = files.read_text(path)
        if path.suffix == ".py":
            for file, words in _SkipDict(path).parse(source).items():
                listed.files.setdefault(file, []).extend(words)
        else:
            lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in source.split("\n"))
            listed.names.update(filter(None, lines))
    return listed


class _SkipDict:
    """Evaluates just enough Python to read a `skip_dict`. The file is never executed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._assigned: dict[str, ast.expr] = {}
        self._budget = _MAX_PYTHON_BYTES

    def parse(self, source: str) -> dict[str, tuple[str, ...]]:
        if len(source) > _MAX_PYTHON_BYTES:
            raise UsageError(f"{self._path}: larger than the limit of 8 MiB")
        try:
            for statement in ast.parse(source).body:
                self._note(statement)
            if not isinstance(table := self._assigned.get("skip_dict"), ast.Dict):
                raise UsageError(f"{self._path}: has no `skip_dict = {{...}}` at its top level")
            entries: dict[str, tuple[str, ...]] = {}
            for key, value in zip(table.keys, table.values, strict=True):
                entries[self._string(key or table).strip()] = tuple(self._strings(value))
        except SyntaxError as error:
            raise UsageError(f"{self._path}:{error.lineno}: {error.msg}") from None
        except (RecursionError, MemoryError, ValueError):
            raise UsageError(f"{self._path}: nested too deeply, or not Python text") from None
        return entries

    def _note(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value:
                    self._assigned[name] = value
            case _ if any(getattr(node, "id", "") == "skip_dict" for node in ast.walk(statement)):
                raise self._unsupported(statement)  # If run, it might change skip_dict.

    def _strings(self, node: ast.expr) -> list[str]:
        match node:
            case ast.Constant(None):
                return []
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return [word for item in items for word in self._strings(item)]
            case ast.Name(name) if name in self._assigned:
                return self._strings(self._assigned[name])
        return [self._string(node).strip()]  # Users often write ("name") for ("name",).

    def _string(self, node: ast.expr) -> str:
        self._budget -= 1
        match node:
            case _ if self._budget < 0:
                raise UsageError(f"{self._path}: its strings grow past the limit of 8 MiB")
            case ast.Constant(str(value)):
                self._budget -= len(value)
                return value
            case ast.Name(name) if name in self._assigned:
                return self._string(self._assigned[name])
            case ast.JoinedStr(parts):
                return "".join(map(self._string, parts))
            case ast.FormattedValue(inner, -1, None):
                return self._string(inner)
            case ast.BinOp(left, ast.Add(), right):
                return self._string(left) + self._string(right)
        raise self._unsupported(node)

    def _unsupported(self, node: ast.expr | ast.stmt) -> UsageError:
        return UsageError(
            f"{self._path}:{node.lineno}: rigrun reads this file without running it,"
            " so skip_dict can hold only strings, and names that are assigned strings"
        )
