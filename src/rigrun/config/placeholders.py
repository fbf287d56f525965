"""Put values into `{name}` placeholders. A value is never read again as a placeholder."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from rigrun.config.explain import Explain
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


def fill(value: T, values: Mapping[str, str], *, escapes: bool = False) -> T:
    """Fill every string in a record, table or list. Other braces stay as they are.

    With `escapes`, `{{name}}` is the text `{name}`.
    """

    def one(match: re.Match[str]) -> str:
        name, start, end = match[1], *match.span()
        doubled = match.string[start - 1 : start] == "{" and match.string[end : end + 1] == "}"
        return name if escapes and doubled and name in values else values.get(name, match[0])

    def arguments(item: object) -> Iterable[object]:
        whole = PLACEHOLDER.fullmatch(item) if isinstance(item, str) else None
        given = values.get(whole[1]) if whole else None
        return given.words if isinstance(given, Several) else [fill(item, values, escapes=escapes)]

    filled: Any = value
    if isinstance(value, str):
        filled = str(PLACEHOLDER.sub(one, value))
    elif isinstance(value, tuple):
        filled = tuple(word for item in value for word in arguments(item))
    elif isinstance(value, dict):
        filled = {key: fill(item, values, escapes=escapes) for key, item in value.items()}
    elif isinstance(value, Struct):
        fields = fill(asdict(value), values, escapes=escapes)
        # Scripts are left unfilled, since a branch's name would become shell syntax there.
        if isinstance(value, Step) and isinstance(value.run, str):
            del fields["run"]
        if isinstance(value, Explain):
            del fields["build"]
        if isinstance(value, Step):
            # An empty `Several` must stay an empty word: `pip_words` drops it with its option.
            fields["pip"] = fill(value.pip, {name: given or "" for name, given in values.items()})
        filled = replace(value, **fields)
    return cast(T, filled)
