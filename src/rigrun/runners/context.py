"""What a runner works with: the agent, the leased devices, the logs and the time limits."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from rigrun.devices.device import Device
from rigrun.devices.vendors import pin
from rigrun.model.events import Case, Event, Note
from rigrun.plan.cell import Cell
from rigrun.process import logs
from rigrun.process.connection import Deadline, Link, Mailbox, Overdue, Process
from rigrun.process.nodes import places
from rigrun.process.ports import Port
from rigrun.results.history import History
from rigrun.schedule.jobs import Test
from rigrun.schedule.scheduler import Slot

DEFAULT_TIMEOUT = 30 * 60.0
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT")

# Start-up and exit get at least this long without progress, however short the tests' limit.
_SHORTEST_OVERHEAD = 10.0
_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "rocm": "nccl", "xpu": "xccl"}


@dataclass
class Rig:
    cell: Cell
    link: Link
    devices: Sequence[Device]
    logs: logs.Logs
    history: History
    emit: Callable[[Event], None]
    deadline: Deadline | None
    """The end of the suite's own time limit."""
    address: str = "127.0.0.1"
    """Where other ranks find rank 0."""
    _ports: dict[int, Port] = field(default_factory=dict)
    _noted: set[str] = field(default_factory=set)

    def note(self, text: str, *, minor: bool = False) -> None:
        """Say something once, however many workers find it out."""
        if text not in self._noted:
            self._noted.add(text)
            self.emit(Note(text, minor))

    def envs(self, slot: Slot) -> list[dict[str, str]]:
        """What sets each of a worker's processes apart: its devices, and torchrun's variables."""
        kind, ranks = self.cell.device, slot.needs.ranks
        env = pin(kind, self._devices(slot)) | {"RIGRUN_WORKER": str(slot.number)}
        if not ranks:
            return [env]
        # NCCL and XCCL refuse two ranks on one device.
        nodes = self.cell.suite.nodes
        shared = kind != "cpu" and ranks > len(slot.devices) * nodes
        if shared:
            count = len(slot.devices) * nodes
            self.note(f"{ranks} ranks shared {count} {kind} device(s), over gloo")
        if slot.number not in self._ports:
            self._ports[slot.number] = Port()
        env |= {
            "RIGRUN_BACKEND": "gloo" if shared else _BACKENDS[kind],
            "MASTER_PORT": str(self._ports[slot.number].number),
            "TORCHELASTIC_RUN_ID": f"rigrun-{slot.number}",
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_MAX_RESTARTS": "0",
            "TORCHELASTIC_USE_AGENT_STORE": "False",
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(ranks)),
        }
        spread = places(ranks, nodes, self.address, self._ports[slot.number].number)
        return [env | place for place in spread]

    def _devices(self, slot: Slot) -> list[Device]:
        return [self.devices[index] for index in slot.devices] if self.devices else []

    def close(self) -> None:
        for port in self._ports.values():
            port.release()

    def test_deadline(self, test: Test) -> Deadline:
        seconds = self.cell.suite.timeout or max(DEFAULT_TIMEOUT, test.timeout)
        return Deadline.after(seconds).or_sooner(self.deadline)

    def overhead_deadline(self, why: str, most: float = DEFAULT_TIMEOUT) -> Deadline:
        """The limit for a step that is not a test, such as collecting a file or exiting."""
        seconds = max(self.cell.suite.timeout or DEFAULT_TIMEOUT, _SHORTEST_OVERHEAD)
        return Deadline.after(min(seconds, most), why + " for {}")

    def spawn(
        self, argv: Sequence[str], env: Mapping[str, str], name: str, *, talks: bool = False
    ) -> Process:
        """Start a process in the suite's folder, with a new log called `name`."""
        return self.link.spawn(argv, env, self.cell.suite.cwd, self.logs.new(name), talks=talks)

    async def wait(self, process: Process, deadline: Deadline, silence: float | None = None) -> str:
        """Wait for a process to exit. Returns "", or why it had to be killed."""
        try:
            while not process.exit:
                await process.mailbox.receive(deadline, silence)
        except Overdue as overdue:
            await self.link.kill(process.mailbox, stacks=True)
            return str(overdue)
        return ""

    def place(self, case: Case, slot: Slot, crew: Mailbox, began: float) -> Case:
        """Add where and when a case ran. `began` is a `time.time()`."""
        return replace(
            case,
            worker=slot.number,
            devices=tuple(device.label for device in self._devices(slot)),
            start=round(began, 3),
            seconds=case.seconds or round(time.time() - began, 6),
            logs=tuple(f"logs/{process.log.name}" for process in crew.processes),
        )

    def aftermath(self, process: Process, what: str, offset: int = 0) -> Case:
        """An error that belongs to no test, such as a crash after the last one."""
        name = f"{process.log.stem} exit"
        return Case(
            f"{self.cell.suite.name}::{name}",
            self.cell.suite.name,
            name,
            "errored",
            message=what,
            output=logs.excerpt(process.log, offset),
            fault="crash",
            logs=(f"logs/{process.log.name}",),
        )
