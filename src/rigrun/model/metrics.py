"""A test records a metric as a JUnit property: `record_property("metric:loss", value)`."""

import math

from rigrun.model.case import Case

_PREFIX = "metric:"
_RANK = " on rank "


def of(case: Case) -> dict[str, float]:
    """A case's metrics by name. One that is not a number is NaN."""
    properties = (case.properties or {}).items()
    return {k.removeprefix(_PREFIX): _float(v) for k, v in properties if k.startswith(_PREFIX)}


def with_rank(name: str, rank: int) -> str:
    """A property's name, changed so that no rank's value of a metric replaces another's."""
    return f"{name}{_RANK}{rank}" if rank and name.startswith(_PREFIX) else name


def without_rank(metric: str) -> str:
    return metric.partition(_RANK)[0]


def _float(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan
