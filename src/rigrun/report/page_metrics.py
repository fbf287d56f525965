"""Metrics as report.html shows them. They travel as text, since JSON has no NaN."""

import math
from decimal import Decimal

import msgspec

from rigrun.gate.baselines import Comparison

_WORST_FIRST = ("regressed", "not recorded", "no baseline", "matched")
_USUAL_DIGITS, _ALL_DIGITS = 6, 17
_EXACT_INTEGERS = 2**53


class Metric(msgspec.Struct):
    """One row of the table."""

    status: str
    cell: str
    test: str
    metric: str
    value: str
    baseline: str
    change: str
    rule: str


def rows(comparisons: list[Comparison]) -> list[Metric]:
    return [
        Metric(c.status, c.cell, c.test, c.metric, *_spelt(c.value, c.baseline), _change(c), c.rule)
        for c in sorted(comparisons, key=lambda each: _WORST_FIRST.index(each.status))
    ]


def _spelt(value: float | None, baseline: float | None) -> tuple[str, str]:
    """With enough digits to tell the two apart, if they differ."""
    for digits in range(_USUAL_DIGITS, _ALL_DIGITS + 1):
        one, other = _number(value, digits), _number(baseline, digits)
        if one != other or value == baseline:
            break
    return one, other


def _number(value: float | None, digits: int) -> str:
    if value is None:
        return "\N{EN DASH}"
    rounded = Decimal(f"{value:.{digits}g}")  # It spells NaN and Infinity as people do.
    return f"{value:.0f}" if 10**digits <= abs(value) < _EXACT_INTEGERS else f"{rounded:g}"


def _change(found: Comparison) -> str:
    if found.value is None or not found.baseline or not math.isfinite(found.value):
        return ""
    percent = 100 * (found.value - found.baseline) / abs(found.baseline)
    return f"{'+' if percent > 0 else ''}{_number(percent, 3)}%"
