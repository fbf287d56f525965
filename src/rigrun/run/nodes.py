"""Find the nodes that a cell's ranks are spread over, and check that each has its devices."""

import sys
from dataclasses import replace
from pathlib import Path

import msgspec

from rigrun.base import commands
from rigrun.base.errors import MachineError, UsageError
from rigrun.cluster import CLUSTER
from rigrun.config.devices import DeviceKind, DeviceTable, described, learn
from rigrun.devices.inventory import take_stock
from rigrun.plan.cell import Cell
from rigrun.process.site import Local, Nodes
from rigrun.schedule.jobs import needs_of

_ANSWER_SECONDS = 120


def find(cell: Cell) -> Nodes:
    if cell.suite.nodes == 1:
        return Nodes()
    if not isinstance(cell.site, Local):
        raise UsageError("ranks on several nodes cannot run in a container")
    found = CLUSTER.nodes(cell.suite.nodes)
    width = needs_of(cell.suite, len(cell.inventory.devices)).devices
    tables = {name: table for name, table in described().items() if name == cell.device}
    question = cell.device, str(width), msgspec.json.encode(tables).decode()
    for node in found.others if cell.inventory.devices else ():
        argv = node.command(sys.executable, "-m", __name__, *question)
        answer = commands.ask(argv, timeout=_ANSWER_SECONDS, check=False, cwd=Path("/"))
        if answer.status:
            raise MachineError(f"node {node.name}: {answer.stdout.strip() or answer.complaint}")
    return replace(found, others=tuple(replace(node, env=cell.site.env) for node in found.others))


def _check(device: DeviceKind, least: int, tables: str) -> None:
    """`tables` has the description of the device, if it has one."""
    for name, table in msgspec.json.decode(tables, type=dict[str, DeviceTable]).items():
        learn({name: table}, Path(table.root))
    sound = take_stock(device).sound
    if len(sound) < least:
        raise MachineError(f"it has {len(sound)} usable {device} device(s), and needs {least}")


if __name__ == "__main__":  # as `find` runs it on the other nodes
    try:
        _check(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    except MachineError as error:
        print(error)
        sys.exit(error.exit_code)
