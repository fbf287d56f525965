"""A suite's `matrix`: its axes, and which of their combinations are to run."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping

from rigrun.base.errors import unknown
from rigrun.config.devices import device_kinds
from rigrun.config.placeholders import OF_A_CELL, OF_A_PIPELINE, Several
from rigrun.config.values import ABIS, PYTHONS, Parsed

Axes = dict[str, str]
"""One combination: for each axis, what its value is called."""

BUILT_IN = ("python", "device", "abi")
"""Every suite has these axes. A session's name or a flag chooses their values."""

_LONGEST_IN_A_NAME = 40
_COMPARISONS = {"<=": "le", ">=": "ge", "!=": "ne", "<": "lt", ">": "gt"}


class Matrix(Parsed):
    """Each axis is a list of values, or a table that gives them names. `exclude` is no axis."""

    def __init__(self, value: object) -> None:
        if not isinstance(value, dict):
            raise ValueError('expected a table of axes, such as { dtype = ["fp16", "bf16"] }')
        self.axes = {name: _axis(name, given) for name, given in value.items() if name != "exclude"}
        """By axis, each value under what it is called."""
        rules = value.get("exclude", [])
        if not (isinstance(rules, list) and all(rule and isinstance(rule, dict) for rule in rules)):
            raise ValueError('exclude: expected a list of tables, such as [{ dtype = "bf16" }]')
        self._excluded = [self._rule(rule) for rule in rules]
        if next(self.combinations({}), None) is None:
            raise ValueError("exclude leaves no combination")

    def combinations(self, settled: Mapping[str, object]) -> Iterator[Axes]:
        """Those that are not left out. A suite without axes has one, which is empty.

        `settled` has the built-in axes as far as they are known, and may replace another's values.
        """
        known = {name: str(value) for name, value in settled.items() if value is not None}
        choices = ([known[name]] if name in known else axis for name, axis in self.axes.items())
        for values in itertools.product(*choices):
            axes = dict(zip(self.axes, values, strict=True))
            cell = known | axes
            if not any(all(cell.get(k) in v for k, v in rule.items()) for rule in self._excluded):
                yield axes

    def excludes_by(self, axis: str) -> bool:
        return any(axis in rule for rule in self._excluded)

    def value(self, axis: str, name: str) -> str:
        return self.axes[axis].get(name, name)

    def _rule(self, rule: dict[str, object]) -> dict[str, list[str]]:
        found = {axis: [_text(axis, one) for one in _listed(given)] for axis, given in rule.items()}
        later = (name for name in found.get("python", ()) if re.fullmatch(r"3\.\d+", name))
        offered: dict[str, Collection[str]] = {
            **self.axes,
            "python": (*PYTHONS, *later),
            "device": device_kinds(),
            "abi": [*map(str, ABIS)],
        }
        for axis, names in found.items():
            if axis not in offered:
                raise ValueError(f"exclude: {unknown('axis', axis, offered)}")
            if wrong := [name for name in names if name not in offered[axis]]:
                raise ValueError(f"exclude: {axis}: {unknown('value', wrong[0], offered[axis])}")
        return found


def _axis(name: str, given: object) -> dict[str, str]:
    if name in BUILT_IN:
        raise ValueError(f"{name}: every suite has this axis; a session or --{name} chooses it")
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(f"{name!r}: use letters, digits and _ in the name of an axis")
    if name != "torch" and name in (*OF_A_CELL, *OF_A_PIPELINE):
        raise ValueError(f"{name}: {{{name}}} is a placeholder already; choose another name")
    if not (given and isinstance(given, list | dict)):
        raise ValueError(f"{name}: expected a list of values, or a table that names each")
    if isinstance(given, list):
        pairs = [(_text(name, one), _text(name, one)) for one in given]
    else:
        pairs = [(key, _named_value(name, one)) for key, one in given.items()]
    if name == "torch" and not all(value.strip() for _, value in pairs):
        raise ValueError('torch: an empty value chooses no build; write a version, or "latest"')
    seen: dict[str, str] = {}
    for called, _ in pairs:
        if (short := _in_a_name(called)) in seen:
            raise ValueError(
                f"{name}: {seen[short]!r} and {called!r} would give cells one name;"
                " use a table that names each value"
            )
        seen[short] = called
    return dict(pairs)


def _named_value(axis: str, given: object) -> str:
    if isinstance(given, list) and axis != "torch":
        return Several([_text(axis, word) for word in given])
    return _text(axis, given)


def _listed(given: object) -> list[object]:
    return given if isinstance(given, list) else [given]


def _text(axis: str, given: object) -> str:
    if isinstance(given, float):
        raise ValueError(f"{axis}: put {given} in quotes, since TOML reads 2.10 as 2.1")
    if not isinstance(given, str | int):
        raise ValueError(f"{axis}: {given!r} is not a string, a whole number, true or false")
    return as_text(given)


def as_text(value: str | int) -> str:
    """A value of an axis, as TOML and `--axis` spell it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _in_a_name(value: str) -> str:
    """A value as part of a folder's name. A long one keeps its end, where wheels' paths differ."""
    spelt = re.sub("|".join(_COMPARISONS), lambda match: _COMPARISONS[match[0]], value)
    return re.sub(r"[^\w.+-]+", "_", spelt, flags=re.ASCII)[-_LONGEST_IN_A_NAME:]


def labelled(name: str, axes: Mapping[str, str]) -> str:
    """A name with a combination after it, fit for a folder: `kernels-torch=2.11-dtype=fp16`."""
    return "-".join([name, *(f"{axis}={_in_a_name(value)}" for axis, value in axes.items())])
