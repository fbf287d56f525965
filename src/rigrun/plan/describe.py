"""A cell's plan in words, for `--dry-run`."""

import shlex
from collections.abc import Iterable, Iterator, Mapping

from rigrun.base import text
from rigrun.base.errors import MachineError
from rigrun.config.history import store_of
from rigrun.config.schema import Suite
from rigrun.config.values import variables
from rigrun.devices.inventory import Inventory
from rigrun.envs.choose import choose
from rigrun.envs.managed import Environment
from rigrun.plan.cell import Request, inventory_for
from rigrun.process.site import Local
from rigrun.schedule import capacity
from rigrun.schedule.jobs import needs_of


def describe(request: Request) -> Iterator[str]:
    """Nothing is installed, leased or written."""
    suite, flags = request.suite, request.flags
    try:
        inventory = inventory_for(request)
        devices = ", ".join(device.label for device in inventory.sound) or inventory.kind
        devices += ", chosen automatically" if inventory.automatic else ""
    except MachineError as error:
        inventory, devices = Inventory(suite.device or "cpu"), f"would fail here: {error}"
    python, where = flags.python, "the container's"
    abi: int | None = flags.abi
    if isinstance(request.site, Local):
        chosen = choose(request.config, suite, flags, inventory, request.site, request.managed)
        if isinstance(chosen, Environment):
            needs = ", ".join(chosen.contents)
            python, where = chosen.python, f"{chosen.folder}, managed, with {needs}"
            abi = suite.implied_abi if abi is None and suite.torch else abi
        else:
            python, where = chosen.minor, f"{chosen.path}, torch {chosen.torch or 'not installed'}"
            abi = chosen.abi if abi is None and suite.torch else abi
    name = request.name(inventory.kind, python, abi)
    job = needs_of(suite, len(inventory.sound))
    room = capacity.choose(suite, inventory.sound, capacity.Known())
    limits = {"a test": suite.timeout, "silence": suite.silence, "the suite": suite.suite_timeout}
    rows = {
        suite.runner: shlex.join([*_runner_words(suite), *flags.args]),
        "cwd": suite.cwd,
        "python": where,
        "devices": devices,
        "note": "; ".join(inventory.faults),
        "workers": f"{room.workers}, each with {text.plural(job.ranks or 1, 'rank')}"
        + (f" and {text.plural(job.devices, 'device')}" if inventory.devices else ""),
        "env": shlex.join(assignments(variables(suite.env))),
        "limits": ", ".join(f"{text.duration(s)} for {what}" for what, s in limits.items() if s),
        "exclude": ", ".join(suite.exclude),
        "known": suite.known,
        "history": (store := store_of(suite.history)) and store.to,
        "shard": flags.shard,
        "out": request.folder(name),
    }
    yield name
    yield from (f"  {label:8} {value}" for label, value in rows.items() if value)


def assignments(env: Mapping[str, str | None]) -> list[str]:
    """As the `env` command would take them."""
    return [f"--unset={k}" if value is None else f"{k}={value}" for k, value in env.items()]


def _runner_words(suite: Suite) -> Iterable[str]:
    if suite.ctest:
        return (suite.ctest.dir, *suite.ctest.args, *(suite.ctest.tests or ()), *suite.ctest.alone)
    if suite.gtest:
        return (*suite.gtest.binaries, *suite.gtest.args)
    return suite.pytest or suite.command or ()
