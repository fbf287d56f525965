"""Read the lists of tests that projects already keep: plain names, and `skip_dict` files."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.schedule.jobs import Test

_MAX_PYTHON_BYTES = 8 << 20


@dataclass
class TestList:
    names: set[str] = field(default_factory=set)
    """Whole names: a test's id, name or file, or the class or function that holds it."""
    files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each file, `-k` substrings."""
    _patterns: dict[str, re.Pattern[str] | None] = field(default_factory=dict)

    def has_name_of(self, test: Test) -> bool:
        return bool(self.names) and not self.names.isdisjoint(_names_of(test))

    def __contains__(self, test: Test) -> bool:
        if self.has_name_of(test):
            return True
        if test.file not in self._patterns:
            keys = (key for key in self.files if _same_file(key, test.file))
            words = "|".join(re.escape(word) for key in keys for word in self.files[key] if word)
            self._patterns[test.file] = re.compile(words, re.IGNORECASE) if words else None
        pattern = self._patterns[test.file]
        return bool(pattern and pattern.search(test.id.removeprefix(test.file) or test.id))


def _names_of(test: Test) -> Iterator[str]:
    yield from (test.id, test.name, f"{test.classname}.{test.name}")
    path = PurePosixPath(test.file)
    yield from (path.name, path.stem)
    scopes = test.id.partition("[")[0].split("::")
    for end in range(1, len(scopes) + 1):
        yield from ("::".join(scopes[:end]), "::".join(scopes[1:end]), scopes[end - 1])


def _same_file(key: str, file: str) -> bool:
    """Keys are relative to the list's folder and ids to pytest's root, so one ends the other."""
    paths = ([part for part in PurePosixPath(p).parts if part != ".."] for p in (key, file))
    short, long = sorted(paths, key=len)
    return bool(short) and long[-len(short) :] == short


def read(paths: Iterable[str]) -> TestList:
    listed = TestList()
    for path in map(Path, paths):
        source = files.read_text(path)
        if path.suffix == ".py":
            for file, words in _SkipDict(path).parse(source).items():
                listed.files[file] = (*listed.files.get(file, ()), *words)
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
                raise self._unsupported(statement)  # It may change the table as it runs.

    def _strings(self, node: ast.expr) -> list[str]:
        match node:
            case ast.Constant(None):
                return []
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return [word for item in items for word in self._strings(item)]
            case ast.Name(name) if name in self._assigned:
                return self._strings(self._assigned[name])
        return [self._string(node).strip()]  # ("name") without its comma is common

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
