"""Put values into `{name}` placeholders. A value is never read again as a placeholder."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from rigrun.config.pipelines import Step

T = TypeVar("T")

OF_A_CELL = ("out", "torch", "device", "device_count", "listed_files")
OF_A_PIPELINE = ("pipeline", "pr", "commit", "branch", "scopes", "root", "out", "scratch")

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


class Several(str):
    """A value that is any number of arguments, where its placeholder is a whole one."""

    words: tuple[str, ...]

    def __new__(cls, words: Iterable[str], text: str = "") -> "Several":
        listed = tuple(words)
        self = super().__new__(cls, text or shlex.join(listed))
        self.words = listed
        return self


def fill(value: T, values: Mapping[str, str]) -> T:
    """Fill every string in a record, table or list. Other braces stay as they are."""
    filled: Any = value
    if isinstance(value, str):
        filled = PLACEHOLDER.sub(lambda match: f"{values.get(match[1], match[0])}", value)
    elif isinstance(value, tuple):
        filled = tuple(word for item in value for word in _arguments(item, values))
    elif isinstance(value, dict):
        filled = {key: fill(item, values) for key, item in value.items()}
    elif isinstance(value, Struct):
        fields = fill(asdict(value), values)
        if isinstance(value, Step) and isinstance(value.run, str):
            del fields["run"]  # In a script, a branch's name would become shell syntax.
        if isinstance(value, Step):  # An empty word takes its option with it.
            fields["pip"] = fill(value.pip, {name: given or "" for name, given in values.items()})
        filled = replace(value, **fields)
    return cast(T, filled)


def _arguments(item: object, values: Mapping[str, str]) -> Iterable[object]:
    whole = PLACEHOLDER.fullmatch(item) if isinstance(item, str) else None
    value = values.get(whole[1]) if whole else None
    return value.words if isinstance(value, Several) else [fill(item, values)]
