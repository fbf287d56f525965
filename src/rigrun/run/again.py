"""What a cell's journal keeps so that it can be run again: by its user, and by `rigrun explain`."""

import os
import re

from rigrun.base import secrets
from rigrun.config.flags import INCIDENTAL, SEEN_BY_TESTS, spell
from rigrun.model.events import Requested
from rigrun.plan import axes
from rigrun.plan.cell import Cell, Request
from rigrun.process.site import Local

PLAIN = ("rigrun", "pytest")
"""The `command` of a request for what plain pytest would run."""
_DECISIVE = re.compile(
    r"RIGRUN_(CONFIG|ENGINE|TORCH_INDEX|INPUT_\w+)|PYTEST_(ADDOPTS|PLUGINS)|PYTHONPATH"
)
"""The variables that stand for flags, or decide which code runs."""


def requested(request: Request) -> Requested:
    within = request.pipeline
    flags = within.flags if within else request.flags
    return Requested(
        flags=(*spell(flags, without={*INCIDENTAL, "suites", "upload"}), "--", *flags.args),
        suite="" if request.command == PLAIN else request.suite.name,
        managed=request.managed == "always",
        root=request.config.root,
        pipeline=within.name if within else "",
        trigger=within.trigger if within else {},
    )


def command(request: Request, cell: Cell) -> tuple[str, ...]:
    """The flags that decide what a test sees, and none that only select or report."""
    flags = request.pipeline.flags if request.pipeline else request.flags
    words = [*(request.command or ("rigrun", "run", cell.suite.name)), "--device", cell.device]
    named = ["abi", *SEEN_BY_TESTS]
    if flags.retries == 0:  # The suite's own retries could hide the failure.
        named.append("retries")
    if request.pipeline:  # Its set-up may make the interpreter.
        named += ["python", "interpreter", "torch", "torch_index"]
    elif _needs_installing(cell):
        words += ["--python", cell.interpreter.minor]
        named += ["torch", "torch_index"]
    elif isinstance(request.site, Local):
        words += ["--interpreter", cell.interpreter.path]
    words += [word for value in axes.spell(cell.suite, flags) for word in ("--axis", value)]
    for flag in spell(flags, without={*flags.__struct_fields__} - {*named}):
        words += flag.split("=", 1)
    if cell.suite.nodes > 1:
        words += ["--slurm", "--nodes", str(cell.suite.nodes)]
    if cell.suite.history or flags.history:  # `--history none` may hide a configured one.
        words.append("--history-read-only")
    if given := _variables(request):
        words = ["env", *given, *words]
    return (*words, *(("--", *flags.args) if flags.args else ()))


def _variables(request: Request) -> list[str]:
    """As `NAME=VALUE`. A secret is left to the user's own shell, since it would be masked."""
    given = {name: value for name, value in os.environ.items() if _DECISIVE.fullmatch(name)}
    given |= request.pipeline.variables if request.pipeline else {}
    return [f"{name}={value}" for name, value in given.items() if secrets.mask(value) == value]


def _needs_installing(cell: Cell) -> bool:
    """Whether `--interpreter` would be refused for this combination of the suite's matrix."""
    if not cell.suite.axes:
        return False
    from rigrun.envs import fit

    outside_the_matrix = bool(cell.flags.torch and cell.suite.torch_axis)
    return outside_the_matrix or any(fit.misfits(cell.suite, cell.interpreter, managed=False))
