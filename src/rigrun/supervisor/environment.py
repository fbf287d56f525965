"""The variables that every process of a cell shares."""

import os
import random

from rigrun.base import files
from rigrun.devices import vendors
from rigrun.plan.cell import Cell
from rigrun.schedule import capacity
from rigrun.schedule.scheduler import Capacity


def shared(cell: Cell, devices: int, room: Capacity, cells: int) -> dict[str, str | None]:
    """None removes a variable. The user's own values outrank rigrun's defaults."""
    defaults = {
        "PYTHONHASHSEED": _hash_seed(cell),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONUNBUFFERED": "1",
        **vendors.default_env(),
    }
    if cell.suite.nodes == 1:
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    inherited = {name: value for name, value in cell.site.inherited_env().items() if value}
    if inherited.get("PYTHONHASHSEED") == "random":
        del inherited["PYTHONHASHSEED"]
    defaults |= vendors.sharing_env(cell.device, {*inherited, *cell.suite.env})
    env: dict[str, str | None] = {k: inherited.get(k, value) for k, value in defaults.items()}
    if cell.interpreter.recompiles:
        env["PYTHONPYCACHEPREFIX"] = str(files.cache_dir() / "bytecode")
        env["PYTHONDONTWRITEBYTECODE"] = None
    if cell.abi is not None:
        env["_GLIBCXX_USE_CXX11_ABI"] = str(cell.abi)
    if not cell.suite.inherit_mask:
        env |= dict.fromkeys(vendors.masks(cell.device))
    if cell.suite.threads or capacity.THREADS not in inherited:
        env |= capacity.thread_limits(cell.suite, room, devices, cells)
    env |= {"RIGRUN_DEVICE": cell.device, "RIGRUN_OUT": str(cell.out)}
    return env | cell.own_env


def _hash_seed(cell: Cell) -> str:
    """Workers and shards must agree on the order of a set: test ids can come from one.

    rigrun's own seed reaches a container too, since the command that reproduces a failure sets it.
    """
    if (given := os.environ.get("PYTHONHASHSEED", "")).isdigit():
        return given
    return "1" if cell.flags.shard else str(random.randrange(1, 2**32))
