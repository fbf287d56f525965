"""From suites and `--axis` to a suite for each combination, with its placeholders filled."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.config.flags import RunFlags
from rigrun.config.load import anchor
from rigrun.config.matrix import BUILT_IN, Axes
from rigrun.config.placeholders import fill
from rigrun.config.schema import Suite, changed

Wanted = dict[str, set[str]]
"""The values that `--axis` has named, by axis."""


def expand(suites: Sequence[Suite], flags: RunFlags) -> list[Suite]:
    """Every combination that the flags leave. Each suite must keep one."""
    wanted = parse(flags.axis, suites)
    return [each for suite in suites for each in of_suite(suite, flags, wanted)]


def parse(given: Iterable[str], suites: Sequence[Suite]) -> Wanted:
    """Each axis and value must be in the matrix of one of the suites."""
    offered: dict[str, list[str]] = {}
    for suite in suites:
        for axis, values in suite.matrix.axes.items():
            offered.setdefault(axis, []).extend(values)
    wanted: Wanted = {}
    for words in given:
        axis, equals, value = words.partition("=")
        if not equals:
            raise UsageError(f"--axis: {words!r} is not NAME=VALUE, such as dtype=fp16")
        if axis in BUILT_IN:
            raise UsageError(f"--axis: {axis} has a flag of its own, --{axis}")
        if axis not in offered:
            why = "" if offered else "; no chosen suite has a matrix"
            raise UsageError(f"--axis: {unknown('axis', axis, offered)}{why}")
        for one in [value] if value in offered[axis] else value.split(","):
            if one not in offered[axis]:
                raise UsageError(f"--axis {axis}: {unknown('value', one, set(offered[axis]))}")
            wanted.setdefault(axis, set()).add(one)
    return wanted


def spell(suite: Suite, flags: RunFlags) -> tuple[str, ...]:
    """The values of `--axis` that choose the suite's combination, beside the flags' `--torch`."""
    return tuple(f"{k}={v}" for k, v in suite.axes.items() if not (k == "torch" and flags.torch))


def of_suite(suite: Suite, flags: RunFlags, wanted: Wanted) -> list[Suite]:
    found = at_least_one(suite, with_device(suite, flags), wanted)
    return [with_axes(suite, axes) for axes in found]


def with_device(suite: Suite, flags: RunFlags) -> RunFlags:
    """The flags with the device that this machine would choose, if `exclude` depends on that."""
    if suite.matrix.excludes_by("device") and not (flags.device or suite.device):
        with suppress(MachineError):  # Each cell will report it.
            return replace(flags, device=_automatic_kind(suite.inherit_mask))
    return flags


@functools.cache  # It runs the vendors' tools, and nox asks for each combination's session.
def _automatic_kind(inherit_mask: bool) -> str:
    from rigrun.devices.inventory import take_stock  # `nox -l` can spare it.

    return take_stock(None, inherit_mask=inherit_mask).kind


def at_least_one(suite: Suite, flags: RunFlags, wanted: Wanted) -> list[Axes]:
    if not (found := list(combinations(suite, flags, wanted))):
        raise nothing_left(suite)
    return found


def nothing_left(suite: Suite) -> UsageError:
    return UsageError(f"suite {suite.name}: its matrix has no combination with these choices")


def combinations(suite: Suite, flags: RunFlags, wanted: Wanted) -> Iterator[Axes]:
    """`--torch` takes the place of the values of a torch axis."""
    device = flags.device or suite.device
    settled = {"python": flags.python, "device": device, "abi": flags.abi, "torch": flags.torch}
    return (axes for axes in suite.matrix.combinations(settled) if is_wanted(axes, wanted))


def is_wanted(axes: Axes, wanted: Wanted) -> bool:
    """An axis that a suite lacks does not leave it out."""
    return all(value in wanted[axis] for axis, value in axes.items() if axis in wanted)


def with_axes(suite: Suite, axes: Axes) -> Suite:
    if not axes:
        return suite
    values = {axis: suite.matrix.value(axis, name) for axis, name in axes.items()}
    variables = {f"RIGRUN_AXIS_{axis.upper()}": str(value) for axis, value in values.items()}
    values.pop("torch", None)  # `{torch}` is the package's folder.
    keys = fill(asdict(suite), values, escapes=True)
    keys |= {"axes": axes, "env": variables | keys["env"], "torch": suite.torch or "torch" in axes}
    keys["varied"] = dict(_varied(suite, values))
    for key in ("requires", "extras", "groups"):  # An empty value asks for nothing.
        keys[key] = tuple(filter(None, keys[key]))
    return anchor(changed(suite, **keys), Path(suite.root))


def _varied(suite: Suite, values: Mapping[str, str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """For each key that says what to install, the entries that hold an axis, filled in."""
    needs = {"requires": suite.requires, "extras": suite.extras, "groups": suite.groups}
    for key, entries in (needs | {"lock": (suite.lock or "",)}).items():
        if with_an_axis := tuple(entry for entry in entries if fill(entry, values) != entry):
            yield key, tuple(filter(None, fill(with_an_axis, values)))
