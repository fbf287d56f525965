"""Read a `skip_dict` file without running it."""

import ast
import re

from rigrun.base.errors import UsageError
from rigrun.plan.name_lists.entry import Entry

_MAX_PYTHON_BYTES = 8 << 20
_EXPRESSION = re.compile(r"(^|[\s)])(and|or|not)[\s(]|^\(")


def parse(path: str, source: str) -> dict[str, list[Entry]]:
    """The words for each file."""
    return _Reader(path).parse(source)


class _Reader:
    """Evaluates just enough Python to read a `skip_dict`. The file is never executed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._assigned: dict[str, ast.expr] = {}
        self._budget = _MAX_PYTHON_BYTES

    def parse(self, source: str) -> dict[str, list[Entry]]:
        if len(source) > _MAX_PYTHON_BYTES:
            raise UsageError(f"{self._path}: larger than the limit of 8 MiB")
        try:
            for statement in ast.parse(source).body:
                self._note(statement)
            if not isinstance(table := self._assigned.get("skip_dict"), ast.Dict):
                raise UsageError(f"{self._path}: has no `skip_dict = {{...}}` at its top level")
            entries: dict[str, list[Entry]] = {}
            for key, value in zip(table.keys, table.values, strict=True):
                entries[self._string(key or table).strip()] = self._words(value)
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

    def _words(self, node: ast.expr) -> list[Entry]:
        match node:
            case ast.Constant(None):
                return []
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return [word for item in items for word in self._words(item)]
            case ast.Name(name) if name in self._assigned:
                return self._words(self._assigned[name])
        # Users often write ("name") for ("name",).
        entry = Entry(self._path, node.lineno, self._string(node).strip())
        if _EXPRESSION.search(entry.text):
            raise entry.refused(
                f"{entry.text!r} is a -k expression; rigrun takes only single words"
            )
        return [entry] if entry.text else []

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
