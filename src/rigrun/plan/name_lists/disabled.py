"""PyTorch's disabled tests: `{"test_x (__main__.TestY)": [LINK, [PLATFORM, ...]]}`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from rigrun.base.errors import UsageError
from rigrun.model.case import Test
from rigrun.plan.name_lists.entry import Entry, Setting

_KEY = re.compile(r"(\S+)\s+\((?:\S*\.)?([^\s.]+)\)(?:\s.*)?")
_STRING = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?')
_DTYPES = "uint8|int8|int16|int32|int64|float16|bfloat16|float32|float64|bool|complex64|complex128"
_FORM = 'each entry must read "test_name (__main__.TestClass)": [LINK, [PLATFORM, ...]]'


class DisabledTests:
    """The entries that apply to this platform, of any number of such files."""

    def __init__(self, setting: Setting) -> None:
        def is_on(*modes: str) -> bool:
            return any(setting.env.get(f"PYTORCH_TEST_WITH_{mode}") == "1" for mode in modes)

        self._platforms = {
            **dict.fromkeys(("mac", "macos", "win", "windows"), False),
            **dict.fromkeys(("dynamo", "dynamo_wrapped"), is_on("DYNAMO", "INDUCTOR", "AOT_EAGER")),
            **{mode: is_on(mode.upper()) for mode in ("asan", "inductor", "slow")},
            "linux": True,
            "rocm": setting.device == "rocm" or is_on("ROCM"),
            "xpu": setting.device == "xpu",
        }
        device = "cuda" if setting.device == "rocm" else re.escape(setting.device)
        self._suffix = re.compile(rf"(_(cpu|{device}))?_({_DTYPES})$")
        self._by_name: defaultdict[str, list[tuple[str, Entry]]] = defaultdict(list)

    def add(self, path: str, source: str) -> Iterator[Entry]:
        try:
            table = json.loads(source)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}:{error.lineno}: {error.msg}") from None
        except (RecursionError, ValueError):
            table = None
        if not isinstance(table, dict):
            raise UsageError(f"{path}:1: not PyTorch's list of disabled tests: {_FORM}")
        lines = _lines_of_keys(source)
        for key, value in table.items():
            entry = Entry(path, lines.get(key, 1), key)
            match value:
                case [_, list(platforms)] if all(isinstance(name, str) for name in platforms):
                    # PyTorch drops the platforms that it does not know, and none means all.
                    known = [self._platforms[p] for p in platforms if p in self._platforms]
                case _:
                    raise entry.refused(_FORM)
            if any(known) or not known:
                if names := _KEY.fullmatch(key.strip()):  # PyTorch passes over any other key.
                    self._by_name[names[1]].append((names[2], entry))
                yield entry

    def naming(self, test: Test) -> list[Entry]:
        """A class also stands for those that start with it, and a name for each of its dtypes."""
        scopes = test.id.partition("[")[0].split("::") if self._by_name else []
        if len(scopes) < 3:
            return []
        return [
            entry
            for name in {test.name, self._suffix.sub("", test.name)}
            for start, entry in self._by_name.get(name, ())
            if scopes[-2].startswith(start)
        ]


def _lines_of_keys(source: str) -> dict[str, int]:
    lines, line, offset = {}, 1, 0
    for string in _STRING.finditer(source):
        if string[2]:
            line, offset = line + source.count("\n", offset, string.start()), string.start()
            lines[json.loads(string[1])] = line
    return lines
