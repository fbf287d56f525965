"""Cells as a GitHub Actions matrix."""

import itertools
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from rigrun.base import console, files
from rigrun.base.errors import UsageError, unknown
from rigrun.config.devices import device_kinds
from rigrun.config.load import pick
from rigrun.config.schema import Config
from rigrun.config.values import ABIS, PYTHONS

_MOST_JOBS = 256


def show(
    config: Config,
    suites: str | None,
    python: str | None,
    device: str | None,
    abi: str,
    shards: int,
) -> None:
    """Print the matrix, and under GitHub Actions also set the step's output `matrix`."""
    own = [name for name, suite in config.suites.items() if not suite.bundled]
    chosen = pick(config, suites.split(",") if suites else own or config.suites)
    pythons = _axis("python", python or f"3.{sys.version_info.minor}", PYTHONS)
    abis = _axis("abi", abi, [str(value) for value in ABIS])
    rows = [
        {
            "session": f"{suite.name}-{version}({kind}-abi{number})",
            "suite": suite.name,
            "python": version,
            "device": kind,
            "abi": int(number),
            "shard": f"{index}/{shards}",
        }
        for suite in chosen
        for kind in _axis("device", device or suite.device or "cpu", device_kinds())
        for version, number, index in itertools.product(pythons, abis, range(1, shards + 1))
    ]
    if len(rows) > _MOST_JOBS:
        raise UsageError(
            f"that makes {len(rows)} jobs, and GitHub allows {_MOST_JOBS}; choose fewer"
        )
    line = json.dumps({"include": rows})
    console.write(line)
    if path := os.environ.get("GITHUB_OUTPUT"):
        with files.writing(Path(path)), Path(path).open("a") as file:
            file.write(f"matrix={line}\n")


def _axis(name: str, asked: str, choices: Sequence[str]) -> list[str]:
    values = choices if asked == "all" else [value.strip() for value in asked.split(",")]
    for value in values:
        if value not in choices:
            raise UsageError(f"--{name}: {unknown('value', value, choices)}")
    return list(dict.fromkeys(values))
