"""What a runner works with: the agents, the leased devices, the logs and the time limits."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rigrun.agent.channel import DEVICE_COUNT, DEVICE_MODEL, WORKER
from rigrun.base.deadlines import Deadline
from rigrun.devices import vendors
from rigrun.devices.device import Device
from rigrun.devices.leases import Lease
from rigrun.model.case import Case, Test
from rigrun.model.events import Emit, Note
from rigrun.plan.cell import Cell
from rigrun.process import logs
from rigrun.process.agents import Agents
from rigrun.process.mailbox import Mailbox, Overdue, Process
from rigrun.process.ports import Port
from rigrun.results.history import History
from rigrun.runners import shortages, torchrun
from rigrun.schedule.scheduler import Worker

DEFAULT_TIMEOUT = 30 * 60.0

# Start-up and exit get at least this long without progress, however short the tests' limit.
_SHORTEST_OVERHEAD = 10.0


def log_name(worker: Worker, rank: int = 0) -> str:
    """Reports give a worker the same number. `Logs.new` adds a count for one that replaces it."""
    return f"worker-{worker.number}-rank{rank}" if worker.needs.ranks else f"worker-{worker.number}"


@dataclass
class Context:
    """The supervisor makes one for each cell. Its runner and all its workers share it."""

    cell: Cell
    agents: Agents
    devices: list[Device]
    """Those that are leased, or were. The supervisor may add to them."""
    logs: logs.Logs
    history: History
    emit: Emit
    deadline: Deadline
    """The end of the suite's own time limit, or of the pipeline's if that comes first."""
    address: str
    """Where other ranks find rank 0."""
    lease_all: Callable[[], Awaitable[tuple[int, ...]]] | None = None
    """Leases the devices that are free, and returns the places in `devices` of all it holds."""
    answered: dict[str, Case] = field(default_factory=dict)
    """By test, the verdicts from before the run was interrupted."""
    _ports: dict[int, Port] = field(default_factory=dict)
    _noted: set[str] = field(default_factory=set)

    def note(self, text: str, *, minor: bool = False) -> None:
        """Say something once, however many workers find it out."""
        if text not in self._noted:
            self._noted.add(text)
            self.emit(Note(text, minor))

    @property
    def may_show(self) -> int:
        """How many devices a test may be given unasked. Zero, if the suite has settled that."""
        suite = self.cell.suite
        settled = (
            suite.device_count or suite.ranks or suite.nodes > 1 or suite.ctest or suite.command
        )
        return 0 if settled else len(self.cell.inventory.devices)

    def envs(self, worker: Worker) -> list[dict[str, str]]:
        """What sets each of a worker's processes apart: its devices, and torchrun's variables."""
        kind, ranks, nodes = self.cell.device, worker.needs.ranks, self.cell.suite.nodes
        devices = self._devices(worker)
        env = vendors.pin(kind, devices) | Lease(tuple(devices)).env | {WORKER: str(worker.number)}
        if devices:
            models = dict.fromkeys(f"{device.model} {device.total_mib}" for device in devices)
            env |= {DEVICE_COUNT: str(len(devices)), DEVICE_MODEL: ",".join(models)}
        if not ranks:
            return [env]
        env["RIGRUN_BACKEND"] = vendors.backend(kind)
        count = len(worker.devices) * nodes
        isolated = ranks > 1 and any(device.isolated for device in devices)
        if isolated:
            env["RIGRUN_BACKEND"] = "gloo"
            self.note(
                f"ranks had a slice each, over gloo: {vendors.backend(kind)} cannot join slices"
            )
        if self.devices and ranks > count:  # The vendors' back ends refuse two ranks on a device.
            env["RIGRUN_BACKEND"] = "gloo"
            self.note(f"{ranks} ranks shared {count} {kind} device(s), over gloo")
        if worker.number not in self._ports:
            self._ports[worker.number] = Port()
        port, name = self._ports[worker.number].number, f"rigrun-{worker.number}"
        envs = [env | own for own in torchrun.envs(ranks, nodes, self.address, port, name)]
        if isolated:
            for own in envs:
                device = devices[int(own["LOCAL_RANK"]) % len(devices)]
                own |= vendors.pin(kind, [device]) | {DEVICE_COUNT: "1"}
        return envs

    def _devices(self, worker: Worker) -> list[Device]:
        """In the inventory's order, not that of leasing: some runtimes take no other in a mask."""
        own = {self.devices[index] for index in worker.devices} if self.devices else set()
        return [device for device in self.cell.inventory.devices if device in own]

    def labels(self, worker: Worker) -> tuple[str, ...]:
        """Those of its devices."""
        return tuple(device.label for device in self._devices(worker))

    def close(self) -> None:
        for port in self._ports.values():
            port.release()

    def within_limit(self, deadline: Deadline) -> Deadline:
        return deadline.or_sooner(Deadline(self.deadline.at, f"timed out: {self.deadline.why}"))

    def test_deadline(self, test: Test) -> Deadline:
        seconds = self.cell.suite.timeout or max(DEFAULT_TIMEOUT, test.timeout)
        return self.within_limit(Deadline.after(seconds))

    @property
    def overhead_seconds(self) -> float:
        """The limit for a step that is not a test, such as collecting a file or exiting."""
        return max(self.cell.suite.timeout or DEFAULT_TIMEOUT, _SHORTEST_OVERHEAD)

    def overhead_deadline(self, why: str, most: float = DEFAULT_TIMEOUT) -> Deadline:
        return Deadline.after(min(self.overhead_seconds, most), why + " for {}")

    def spawn(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        name: str,
        *,
        collector: bool = False,
        lasting: bool = False,
        check: bool = False,
    ) -> Process:
        """Start a process in the suite's folder, with a new log called `name`.

        What a `lasting` one leaves running is there for later tests, whatever `isolate` says.
        A `check` of a device is not the suite's, so it does not run under the cell's wrapper.
        """
        suite, log = self.cell.suite, self.logs.new(name)
        isolated = self.isolated and not (collector or lasting)
        argv = argv if check else [*self.cell.wrapper, *argv]
        return self.agents.spawn(argv, env, suite.cwd, log, collector=collector, isolated=isolated)

    def new_report(self, name: str) -> Path:
        """A file for a tool's own XML. Under `.xml`, a search for reports would count it twice."""
        return self.logs.new(name, suffix=".junit")

    @property
    def isolated(self) -> bool:
        """Whether what one worker leaves running must be gone before the next starts."""
        return self.cell.suite.isolate != "none"

    async def wait(self, process: Process, deadline: Deadline, silence: float | None = None) -> str:
        """Wait for a process to exit. Returns "", or why it had to be killed."""
        try:
            while not process.exit:
                await process.mailbox.receive(deadline, silence)
        except Overdue as overdue:
            await self.agents.kill(process.mailbox, unwind=True)
            return str(overdue)
        return ""

    def place(self, case: Case, worker: Worker, ranks: Mailbox, began: float) -> Case:
        """Add where and when a case ran, and what it ran out of. `began` is a `time.time()`."""
        return replace(
            case,
            worker=worker.number,
            devices=self.labels(worker),
            start=round(began, 3),
            seconds=case.seconds or round(time.time() - began, 6),
            logs=tuple(logs.relative(process.log) for process in ranks.processes),
            shortage=shortages.of(case, on_device=bool(self.devices)),
        )

    def exit_error(self, process: Process, what: str, offset: int = 0) -> Case:
        """An error that belongs to no test, such as a crash after the last one."""
        suite, name = self.cell.suite.name, f"{process.log.stem} exit"
        case = Test(f"{suite}::{name}", suite, name).case("errored", what, fault="crash")
        output, log = logs.excerpt(process.log, offset), logs.relative(process.log)
        return replace(case, phase="exit", output=output, logs=(log,))
