"""The value types that configuration keys and flags share."""

import math
import os
import re
from collections.abc import Callable
from typing import Annotated, Literal, get_args

import msgspec

from rigrun.base.errors import UsageError


def must_be(words: str, fits: Callable[[object], bool]) -> msgspec.Meta:
    """Marks a value whose type would make a poor error message. The message is `words` instead."""
    return msgspec.Meta(extra={"words": words, "fits": fits})


def matching(pattern: str, words: str) -> msgspec.Meta:
    """Marks a string that must match `pattern`, which `words` explain."""

    def fits(value: object) -> bool:
        if isinstance(value, list):  # The key may take several, and its type decides that.
            return True
        return isinstance(value, str) and bool(re.fullmatch(pattern, value))

    return must_be(words, fits)


Isolation = Literal["none", "file", "test"]
Grouping = Literal["test", "file"]
Forking = Literal["auto", "never"]
Caching = Literal["keep", "fresh"]
Download = Literal["auto", "never", "always"]
"""When to download a Python, in the words of nox's `--download-python`."""
Abi = Literal[0, 1]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Count = Annotated[int, msgspec.Meta(ge=0)]
DeviceCount = Annotated[
    Positive | Literal["all"],
    must_be('a whole number, or "all"', lambda value: value == "all" or str(value).isdecimal()),
]
Words = tuple[str, ...]
Values = dict[str, str | int]
Env = dict[str, str | int | bool]
"""Variables to set. `false` unsets one."""
Argv = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
PythonVersion = Annotated[str, matching(r"3\.\d+", 'a version such as "3.12"')]

ABIS: tuple[Abi, ...] = get_args(Abi)
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")

_DURATION = re.compile(r"(?:([\d.]+)\s*h)?\s*(?:([\d.]+)\s*m)?\s*(?:([\d.]+)\s*s?)?")


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table in a user's file."""


def about(description: str, value: str = "", *, heading: str | None = None) -> msgspec.Meta:
    """The help of a flag. `value` names its value, where neither its type nor its name does.

    A `heading` starts a group of flags, which lasts until the next.
    """
    return msgspec.Meta(description=description, title=heading, examples=[value] if value else None)


def variables(env: Env) -> dict[str, str | None]:
    """As text, with None for each that is to be unset."""
    return {name: None if value is False else str(value) for name, value in env.items()}


def check_variables(*tables: Env) -> None:
    if wrong := [name for env in tables for name, value in env.items() if value is True]:
        raise ValueError(f'env.{wrong[0]}: false unsets a variable; to set it, write "true" or 1')


class Parsed:
    """A value that the user writes as text. The constructor raises ValueError on a wrong one."""

    def __init__(self, value: object) -> None: ...


class Duration(float, Parsed):
    """Seconds, written as a number or as `90s`, `50m`, `2h` or `1h30m`."""

    def __new__(cls, value: object) -> "Duration":
        try:
            match = _DURATION.fullmatch(str(value).strip())
            parts = zip(match.groups(), (3600, 60, 1), strict=True) if match else ()
            seconds = sum(float(part) * unit for part, unit in parts if part)
        except ValueError:
            seconds = 0
        if not 0 < seconds < math.inf:
            raise ValueError(f"{value!r} is not a duration above zero, such as 90, 90s, 50m or 2h")
        return super().__new__(cls, seconds)

    @classmethod
    def from_variable(cls, name: str, default: str) -> "Duration":
        try:
            return cls(os.environ.get(name, default))
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None


class Shard(Parsed):
    """One part of a selection, written `I/N` and counted from 1."""

    def __init__(self, value: object) -> None:
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(value))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ValueError(f"{value!r} is not a shard; write I/N with I from 1 to N, such as 2/4")
        self.index, self.count = int(match[1]), int(match[2])

    @property
    def pair(self) -> tuple[int, int]:
        return self.index, self.count

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
