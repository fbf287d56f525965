"""Spread a worker's ranks over the nodes of a Slurm job, with an agent on each.

The supervisor runs on the first node and reaches the others through `srun`, so their ranks are
handed tests, timed and blamed exactly as local ones are.
"""

import os
import re
import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rigrun.base import commands
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.values import DeviceKind
from rigrun.devices.inventory import take_stock
from rigrun.devices.vendors import VENDORS
from rigrun.process import connection as link
from rigrun.process.connection import Link, Process
from rigrun.process.site import Site

_ANSWER_SECONDS = 120
_MASKS = {mask for vendor in VENDORS.values() for mask in vendor.MASKS}


@dataclass(frozen=True)
class Nodes:
    others: tuple[str, ...] = ()
    """The names of the nodes besides this one."""
    address: str = "127.0.0.1"
    """Of this one, where rank 0 is."""


def find(count: int, site: Site, device: DeviceKind, devices: int) -> Nodes:
    """`count` nodes of the job that this process is in, each of which has `devices` devices."""
    if count == 1:
        return Nodes()
    if site.prefix:
        raise UsageError("ranks on several nodes cannot run in a container")
    here, listed = os.environ.get("SLURMD_NODENAME"), os.environ.get("SLURM_JOB_NODELIST")
    if not (here and listed):
        raise UsageError(f"{count} nodes need a Slurm job; add --slurm, or run this under sbatch")
    names = _scontrol("hostnames", listed).split()
    if len(names) < count:
        raise MachineError(f"{count} nodes were asked for, but this job has only {listed}")
    others = tuple(name for name in names if name != here)[: count - 1]
    for name in others if device != "cpu" else ():
        argv = [*_srun(name), sys.executable, "-m", __name__, device, str(devices)]
        answer = commands.ask(argv, timeout=_ANSWER_SECONDS, check=False, cwd=Path("/"))
        if answer.status:
            raise MachineError(f"node {name}: {answer.stdout.strip() or answer.complaint}")
    address = re.search(r"\bNodeAddr=(\S+)", _scontrol("node", here))
    return Nodes(others, address[1] if address else here)


def _scontrol(*what: str) -> str:
    return commands.ask(["scontrol", "show", *what], timeout=_ANSWER_SECONDS).stdout


def _srun(node: str) -> tuple[str, ...]:
    one_task = ("--nodes=1", "--ntasks=1", f"--nodelist={node}")
    return ("srun", *one_task, "--whole", "--overlap", "--mpi=none", "--export=ALL", "--quiet")


def places(ranks: int, nodes: int, address: str, port: int) -> list[dict[str, str]]:
    """The variables by which torchrun would tell each rank where it is."""
    each = -(-ranks // nodes)
    used = -(-ranks // each)
    found = []
    for rank in range(ranks):
        node, local = divmod(rank, each)
        place = {
            "MASTER_ADDR": address,
            "RANK": rank,
            "ROLE_RANK": rank,
            "GROUP_RANK": node,
            "GROUP_WORLD_SIZE": used,
            "LOCAL_RANK": local,
            "LOCAL_WORLD_SIZE": min(each, ranks - node * each),
        }
        if each == 1 < nodes:
            # torchrun's defaults for its flags, for a command that is itself a torchrun.
            place |= {"PET_NNODES": used, "PET_NODE_RANK": node}
            place |= {"PET_MASTER_ADDR": address, "PET_MASTER_PORT": port}
        found.append({name: str(value) for name, value in place.items()})
    return found


class _Links(Link):
    """Starts each process on the node of its GROUP_RANK, and remembers which that was."""

    def __init__(self, links: Sequence[Link]) -> None:
        super().__init__()
        self._links = links
        self._homes: dict[Process, Link] = {}

    def spawn(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        log: Path,
        *,
        talks: bool = False,
    ) -> Process:
        home = self._links[int(env.get("GROUP_RANK", 0))]
        return self._note(home, home.spawn(argv, self._env(home, env), cwd, log, talks=talks))

    def fork(self, host: Process, env: Mapping[str, str], log: Path) -> Process:
        home = self._homes[host]
        return self._note(home, home.fork(host, self._env(home, env), log))

    def convert(self, host: Process, env: Mapping[str, str], log: Path) -> Process:
        home = self._homes[host]
        return home.convert(host, self._env(home, env), log)

    def send(self, process: Process, **message: object) -> None:
        self._homes[process].send(process, **message)

    def order_kill(self, processes: Sequence[Process], stacks: bool) -> None:
        for home in self._links:
            if there := [process for process in processes if self._homes[process] is home]:
                home.order_kill(there, stacks)

    def _note(self, home: Link, process: Process) -> Process:
        self._homes[process] = home
        return process

    def _env(self, home: Link, env: Mapping[str, str]) -> Mapping[str, str]:
        """Another node's devices have other numbers, and Slurm has set its mask. "" hides all."""
        if home is self._links[0]:
            return env
        return {name: value for name, value in env.items() if not (value and name in _MASKS)}


@asynccontextmanager
async def connect(
    nodes: Nodes, site: Site, python: str, env: Mapping[str, str | None], leases: Iterable[int]
) -> AsyncIterator[Link]:
    """`link.connect`, to every node at once."""
    if not nodes.others:
        async with link.connect(site, python, env, leases) as only:
            yield only
        return
    links: list[Link] = []
    whole, lost = _Links(links), ""
    try:
        async with AsyncExitStack() as stack:
            links.append(await stack.enter_async_context(link.connect(site, python, env, leases)))
            for name in nodes.others:
                there = replace(site, prefix=_srun(name), lease=None)
                links.append(await stack.enter_async_context(link.connect(there, python, env)))
            try:
                yield whole
            except link.AgentLost:
                names = zip(("this node", *nodes.others), links, strict=True)
                lost = ", ".join(name for name, each in names if each.hung_up.is_set())
                raise
            finally:
                for each in links:  # They clean up side by side.
                    each.hang_up()
    except MachineError as error:
        raise MachineError(f"on {lost}, {error}") if lost else error from None
    finally:
        whole.strays += [stray for each in links for stray in each.strays]


def _check(device: DeviceKind, least: int) -> None:
    sound = [found for found in take_stock(device).devices if not found.fault]
    if len(sound) < least:
        raise MachineError(f"it has {len(sound)} usable {device} device(s), and needs {least}")


if __name__ == "__main__":  # as `find` runs it on the other nodes
    try:
        _check(sys.argv[1], int(sys.argv[2]))  # type: ignore[arg-type]
    except MachineError as error:
        print(error)
        sys.exit(error.exit_code)
