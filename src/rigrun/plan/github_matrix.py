"""`ci.matrix`: cells as a GitHub Actions matrix."""

import itertools
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import replace

from rigrun.base import console, files
from rigrun.base.errors import UsageError
from rigrun.config.decode import convert
from rigrun.config.devices import DeviceKind, device_kinds
from rigrun.config.flags import RunFlags
from rigrun.config.load import pick
from rigrun.config.schema import Config, Suite
from rigrun.config.values import ABIS, PYTHONS, Abi, Positive, PythonVersion, Record, Words, about
from rigrun.plan import axes
from rigrun.plan.choice import Choice

_MOST_JOBS = 256


class MatrixFlags(Record, frozen=True):
    """The flags of `ci.matrix`. Each takes several values with commas between."""

    suites: Annotated[
        str | None, about("Default: the project's own, else the bundled.", "NAMES")
    ] = None
    python: Annotated[str | None, about("Versions, or all. Default: this one.", "VERSIONS")] = None
    device: Annotated[
        str | None, about("Kinds, or all. Default: the suite's, else cpu.", "KINDS")
    ] = None
    abi: Annotated[
        str | None, about("Default: 1, or that of a torch axis or lock file.", "0|1|all")
    ] = None
    axis: Annotated[
        Words, about("Choose from the suites' matrices. May be repeated.", "NAME=VALUE")
    ] = ()
    shards: Annotated[Positive, about("Jobs for each cell (1).")] = 1


def show(config: Config, flags: MatrixFlags) -> None:
    """Print the matrix, and under GitHub Actions also set the step's output `matrix`."""
    own = [suite.name for suite in config.own_suites]
    chosen = pick(config, flags.suites.split(",") if flags.suites else own or config.suites)
    wanted = axes.parse(flags.axis, chosen)
    rows = []
    for suite in chosen:
        if not (cells := list(_cells(suite, flags, wanted))):
            raise axes.nothing_left(suite)
        rows += [_row(cell, n + 1, flags.shards) for cell in cells for n in range(flags.shards)]
    if len(rows) > _MOST_JOBS:
        raise UsageError(
            f"that makes {len(rows)} jobs, and GitHub allows {_MOST_JOBS}; choose fewer"
        )
    line = json.dumps({"include": rows})
    console.write(line)
    if path := os.environ.get("GITHUB_OUTPUT"):
        with files.writing(Path(path)), Path(path).open("a") as file:
            file.write(f"matrix={line}\n")


def _cells(suite: Suite, flags: MatrixFlags, wanted: axes.Wanted) -> Iterator[Choice]:
    kinds = _values("--device", flags.device or suite.device or "cpu", DeviceKind, device_kinds())
    this = f"3.{sys.version_info.minor}"
    pythons = _values("--python", flags.python or this, PythonVersion, PYTHONS)
    if early := [version for version in pythons if int(version[2:]) < 10]:
        raise UsageError(f"--python: rigrun needs 3.10 or later, not {early[0]}")
    abis = _values("--abi", flags.abi, Abi, ABIS) if flags.abi else [suite.implied_abi]
    for kind, python, abi in itertools.product(kinds, pythons, abis):
        choice = Choice(suite, python, kind, abi)
        for each in axes.combinations(suite, choice.applied_to(RunFlags()), wanted):
            yield replace(choice, axes=each)


def _values(flag: str, asked: str, kind: Any, every: Sequence[object]) -> list[Any]:
    if asked == "all":
        return list(every)
    words = dict.fromkeys(word.strip() for word in asked.split(","))
    return [convert(word, kind, flag, strict=False) for word in words]


def _row(cell: Choice, shard: int, shards: int) -> dict[str, object]:
    row: dict[str, object] = {
        "session": cell.name,
        "suite": cell.suite.name,
        "python": cell.python,
        "device": cell.device,
        "abi": cell.abi,
        "shard": f"{shard}/{shards}",
    }
    return row | {"axes": cell.axes} if cell.axes else row
