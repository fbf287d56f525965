"""Turn a user's TOML or JSON into records, or say which key is wrong and what was meant."""

import functools
import json
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from rigrun.base import files
from rigrun.base.errors import UsageError, unknown
from rigrun.config.values import Parsed

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")

FORMAT = 1
"""The version of every file format but those of runs, which have `RUN_FORMAT`."""

INTERNAL = msgspec.Meta(extra={"internal": True})
"""Marks a field that the loader fills in, and that a file may not set."""

_TYPE_NAMES = {
    "str": "a string",
    "int": "a whole number",
    "float": "a decimal number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
_JARGON = {
    "Object missing required field": "Missing key",
    " of length >= 1": " that is not empty",
    " >= ": " of at least ",
    " <= ": " of at most ",
}
"""These two put msgspec's messages into the words of someone who writes TOML."""


def one_of(choices: Callable[[], Collection[str]]) -> msgspec.Meta:
    """Marks a string whose legal values depend on the configuration."""
    return msgspec.Meta(extra={"choices": choices})


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(files.read_text(path), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    return _read(text, path, tomllib.loads)


def read_json(path: Path) -> dict[str, Any]:
    return _read(files.read_text(path), path, json.loads)


def _read(text: str, path: Path, parse: Callable[[str], object]) -> dict[str, Any]:
    try:
        data = parse(text)
    except RecursionError:
        raise UsageError(f"{path}: values are nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path}: expected a table of keys at the top")
    check_format(data.get("format", FORMAT), path)
    return data


def dig(data: Any, *keys: str) -> Any:
    """A nested value of another program's document. None if any level is missing or no table."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def check_format(version: object, path: Path) -> None:
    if version != FORMAT:
        raise UsageError(f"{path}: has format {version!r}, and this rigrun reads {FORMAT}; upgrade")


def convert(
    data: object, kind: type[T], source: object, key: str = "", *, strict: bool = True
) -> T:
    """`data` as a `kind`. `source` and `key` say where it came from."""
    if not (wrong := _first_mistake(data, _describe(kind), key)):
        try:
            return msgspec.convert(data, kind, strict=strict, dec_hook=_parse)
        except msgspec.ValidationError as error:
            message, _, path = str(error).partition(" - at `$")
            wrong = key + _spell_out(path.rstrip("`"), data, kind, str(error)), _reword(message)
    key, message = wrong
    raise UsageError(f"{source}: {key.lstrip('.')}: {message}" if key else f"{source}: {message}")


_describe: Callable[[Any], inspect.Type] = functools.lru_cache(inspect.type_info)


def _spell_out(path: str, data: Any, kind: type, error: str) -> str:
    """Name the table that msgspec calls `[...]`: the one that gives the same error by itself."""
    section, hidden, rest = path.lstrip(".").partition("[...]")
    tables = data[section] if hidden and section in data else {}
    for name, table in tables.items():
        try:
            msgspec.convert({**data, section: {name: table}}, kind, dec_hook=_parse)
        except msgspec.ValidationError as alone:
            if str(alone) == error:
                path = f".{section}.{name}{rest}"
                break
    return path.replace("[...]", ".*")


def _parse(kind: type, value: object) -> object:
    if issubclass(kind, Parsed):
        return kind(value)
    raise NotImplementedError


def _reword(message: str) -> str:
    if message.startswith("Expected"):
        message = re.sub(r"`(.*?)`", lambda match: _name_types(match[1].split(" | ")), message)
    for jargon, words in _JARGON.items():
        message = message.replace(jargon, words)
    return message[0].lower() + message[1:]


def _name_types(types: list[str]) -> str:
    """That a key may be null is left out, since TOML has no such value."""
    names = [_TYPE_NAMES.get(name, name) for name in types if name != "null"]
    return " or ".join(reversed(names)) or "null"


def _first_mistake(data: object, kind: inspect.Type, key: str) -> tuple[str, str] | None:
    """The key and the message, for a mistake that rigrun can explain better than msgspec does."""
    inside: list[tuple[object, inspect.Type, str]] = []
    match kind, data:
        case _, None:
            pass  # msgspec knows whether a key may be null.
        case inspect.Metadata(extra={"choices": choices}), str() if data not in choices():
            return key, unknown("value", data, choices())
        case inspect.Metadata(extra={"words": words, "fits": fits}), _ if not fits(data):
            return key, f"expected {words}"
        case inspect.Metadata(type=inner), _:
            inside = [(data, inner, key)]
        case inspect.UnionType(types=options), str() if inspect.StrType() in options:
            pass  # Any text will do, beside such choices as `false`.
        case inspect.UnionType(types=options), _:
            inside = [(data, option, key) for option in options]
        case inspect.StructType(fields=fields), dict():
            types = {field.encode_name: field.type for field in fields if not _internal(field.type)}
            if wrong := [name for name in data if name not in types]:
                return key, unknown("key", wrong[0], types)
            inside = [(value, types[name], f"{key}.{name}") for name, value in data.items()]
        case inspect.DictType(value_type=inner), dict():
            inside = [(value, inner, f"{key}.{name}") for name, value in data.items()]
        case inspect.VarTupleType(item_type=inner), list():
            inside = [(value, inner, f"{key}[{index}]") for index, value in enumerate(data)]
        case inspect.LiteralType(values=values), str() if data not in map(str, values):
            if not data.lstrip("-").isdigit() or all(isinstance(value, int) for value in values):
                return key, unknown("value", data, map(str, values))
    return next(filter(None, (_first_mistake(*child) for child in inside)), None)


def _internal(kind: inspect.Type) -> bool:
    return isinstance(kind, inspect.Metadata) and "internal" in (kind.extra or ())
