"""Compare the metrics that tests record with those stored for a device model and torch version."""

import fnmatch
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from rigrun.base import files, secrets
from rigrun.config.decode import FORMAT, convert, read_json
from rigrun.config.values import Record
from rigrun.model import metrics
from rigrun.model.events import Header
from rigrun.model.run import Run

Margin = Annotated[float, msgspec.Meta(ge=0)]


class Rule(Record, frozen=True, omit_defaults=True):
    """With no margin, a metric must be exact."""

    absolute: Margin = 0
    relative: Margin = 0
    better: Literal["higher", "lower"] | None = None
    """A change in this direction always passes."""

    def allows(self, value: float, baseline: float) -> bool:
        if not math.isfinite(value):
            return False
        if self.better == ("higher" if value > baseline else "lower"):
            return True
        return abs(value - baseline) <= self.absolute + self.relative * abs(baseline)

    def __str__(self) -> str:
        sign = {"higher": "-", "lower": "+", None: "±"}[self.better]
        spelt = (
            (self.absolute, f"{self.absolute:g}"),
            (self.relative, f"{100 * self.relative:g}%"),
        )
        margins = [words for margin, words in spelt if margin]
        return sign + " and ".join(margins) if margins or self.better else "exact"


_DEFAULT_RULES = {
    "throughput*": Rule(relative=0.05, better="higher"),
    "memory*": Rule(relative=0.05, better="lower"),
    "*": Rule(),
}


class Baselines(Record, frozen=True):
    """A file of baselines."""

    format: int = FORMAT
    rules: dict[str, Rule] = {}
    values: dict[str, dict[str, dict[str, float]]] = {}
    """By `setting`, then test, then metric."""

    def rule(self, metric: str) -> Rule:
        rules = (*self.rules.items(), *_DEFAULT_RULES.items())
        name = metrics.without_rank(metric)
        return next(rule for pattern, rule in rules if fnmatch.fnmatchcase(name, pattern))


class Comparison(msgspec.Struct, frozen=True):
    """One metric of one test, beside its baseline."""

    cell: str
    test: str
    metric: str
    value: float | None
    baseline: float | None
    rule: str
    status: Literal["matched", "regressed", "no baseline", "not recorded"]


def load(path: str | None) -> Baselines:
    """A file that is not there yet has no baselines, which the comparison then reports."""
    exists = path and Path(path).exists()
    return convert(read_json(Path(path)), Baselines, path) if path and exists else Baselines()


def setting(header: Header) -> str:
    """Two suites or combinations may run one test differently, so each has its own values."""
    where = f"{header.model or 'unknown device'}, torch {header.torch or 'none'}"
    # `where` has torch's version, and the order of the axes in a matrix may change.
    axes = ", ".join(f"{k}={value}" for k, value in sorted(header.axes.items()) if k != "torch")
    suite = f"{header.suite} ({axes})" if axes else header.suite
    return f"{suite} on {where}" if suite else where


def compare(run: Run, baselines: Baselines) -> Iterator[Comparison]:
    stored = baselines.values.get(setting(run.header), {})
    for case in run.cases:
        if case.outcome != "passed" or not (case.properties or stored):
            continue
        values = metrics.of(case)
        expected = stored.get(case.key) or stored.get(secrets.mask(case.key), {})
        for metric in values | expected:
            value, baseline, rule = values.get(metric), expected.get(metric), baselines.rule(metric)
            found = Comparison(
                run.header.cell, case.id, metric, value, baseline, str(rule), "matched"
            )
            if value is None:
                yield msgspec.structs.replace(found, status="not recorded")
            elif baseline is None and math.isfinite(value):
                yield msgspec.structs.replace(found, status="no baseline")
            elif baseline is None or not rule.allows(value, baseline):
                yield msgspec.structs.replace(found, status="regressed")
            else:
                yield found


def update(run: Run, path: str) -> int:
    """Store the metrics of the tests that passed, keep all else, and say how many were stored."""
    with files.locked(Path(path).parent):
        baselines = load(path)
        stored, count = baselines.values.setdefault(setting(run.header), {}), 0
        for case in (case for case in run.cases if case.outcome == "passed"):
            key = secrets.mask(case.key)  # The file is usually committed.
            stored.pop(key, None)
            if finite := {k: v for k, v in metrics.of(case).items() if math.isfinite(v)}:
                stored[key] = finite
                count += len(finite)
        if count or Path(path).exists():
            data = msgspec.to_builtins(baselines)
            data["values"] = msgspec.to_builtins(baselines.values, order="sorted")
            with files.replacing(Path(path)) as file:
                file.write(json.dumps(data, indent=2) + "\n")
    return count
