"""Start pytest workers cheaply.

A host is a pytest process that has collected the suite. Where the agent finds it safe, every
worker is a fork of one. Otherwise a host becomes a worker itself, and spares start ahead.
"""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from rigrun.agent.channel import WORKER
from rigrun.devices.vendors import pin
from rigrun.model.events import UNCOLLECTED, Case
from rigrun.process import logs
from rigrun.process.connection import Overdue, Process
from rigrun.process.messages import Collected, Collecting, Exit
from rigrun.process.site import AGENT
from rigrun.runners.base import CannotStart
from rigrun.runners.context import RANK_VARIABLES, Rig

Env = Mapping[str, str]


@dataclass(eq=False)
class _Host:
    env: Env
    ready: "asyncio.Task[None]" = field(init=False)
    process: Process = field(init=False)
    collected: Collected | None = None
    claimed: bool = False


class Hosts:
    def __init__(self, rig: Rig) -> None:
        self.broken: dict[str, Case] = {}
        """The files that crashed or hung while they were collected, by path."""
        self.sizes: dict[str, int] = {}
        """For each file, the most tests that any host found in it."""
        self._rig = rig
        self._hosts: list[_Host] = []
        self._explained = False
        self._masks = tuple(pin(rig.cell.device, ()))
        history = rig.history
        # With nothing to go on, expect a device suite to start its device at import, as most do.
        forks = rig.cell.device == "cpu" if history.forks is None else history.forks
        self._expected = Collected("" if forks else "so it was before", history.reads)

    def argv(self, settings: str) -> list[str]:
        cell = self._rig.cell
        args = cell.expand([*(cell.suite.pytest or ()), *cell.flags.args], program=False)
        return [cell.interpreter.path, "-u", str(AGENT), "pytest_plugin.main", settings, *args]

    async def first(self, envs: Sequence[Env]) -> Process:
        """Start the hosts that these workers will need, and wait for the first."""
        host, *_ = [self._find(env) for env in envs]
        await asyncio.shield(host.ready)
        return host.process

    async def start(self, env: Env, name: str, *, spare: bool) -> Process:
        """A worker process. With `spare`, prepare its successor too, if that will be slow."""
        while True:
            host = self._find(env)
            mine = host.claimed = bool((host.collected or self._expected).objection)
            await asyncio.shield(host.ready)
            assert host.collected is not None
            if not host.collected.objection:
                host.claimed = False
                if self._serves(host, env):
                    return self._rig.link.fork(host.process, env, self._rig.logs.new(name))
            elif mine or self._serves(host, env):
                host.claimed = True
                self._hosts.remove(host)
                if spare:
                    self._find(env)
                return self._rig.link.convert(host.process, env, self._rig.logs.new(name))

    def _find(self, env: Env) -> _Host:
        serving = [host for host in self._hosts if self._serves(host, env)]
        if serving:
            return min(serving, key=lambda host: host.collected is None)
        host = _Host(env)
        host.ready = asyncio.ensure_future(self._collect(host))
        host.ready.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._hosts.append(host)
        return host

    def _serves(self, host: _Host, env: Env) -> bool:
        """Whether a worker from this host would be as if it had collected under `env` itself."""
        if host.claimed or (host.collected and host.process.exit):
            return False
        known = host.collected or self._expected
        names = [*known.reads]
        if self._rig.cell.suite.ranks or self._rig.cell.suite.nodes > 1:
            # Ranks may meet while they are imported, so they must all be imported at once.
            names += ["RANK", "WORLD_SIZE"]
        if known.objection:
            names += self._masks if host.collected else env
        return all(host.env.get(name) == env.get(name) for name in names)

    async def _collect(self, host: _Host) -> None:
        try:
            while not host.collected:
                variables = [*self._masks, *RANK_VARIABLES, "MASTER_ADDR", "RIGRUN_BACKEND", WORKER]
                settings = json.dumps({"skip": list(self.broken), "variables": variables})
                host.process = self._rig.spawn(self.argv(settings), host.env, "collect", talks=True)
                host.collected = await self._follow(host.process)
        except BaseException:
            self._hosts.remove(host)
            raise
        for file, size in host.collected.sizes.items():
            self.sizes[file] = max(size, self.sizes.get(file, 0))
        objection, history = host.collected.objection, self._rig.history
        if objection and not self._explained:
            self._explained = True
            self._rig.note(f"each worker collects for itself, because {objection}", minor=True)
        self._expected = host.collected
        history.forks, history.reads = not objection, host.collected.reads

    async def _follow(self, process: Process) -> Collected | None:
        """Wait for a collection. None if one file ended it, which the next attempt leaves out."""
        rig, file, overdue = self._rig, Collecting(), ""
        while not process.exit or process.mailbox.pending:
            deadline = rig.overhead_deadline("timed out: made no progress")
            try:
                _, message = await process.mailbox.receive(deadline.or_sooner(rig.deadline))
            except Overdue as error:
                overdue = str(error)
                await rig.link.kill(process.mailbox, stacks=True)
                break
            if isinstance(message, Collected):
                return message
            if isinstance(message, Collecting):
                file = message
        assert isinstance(process.exit, Exit)
        what, output = overdue or process.fate, logs.excerpt(process.log)
        if not file.test or (rig.deadline and overdue == rig.deadline.why):
            raise CannotStart(f"pytest {what} while starting", output, process.exit.status)
        case = replace(
            file.test.case("errored", f"{UNCOLLECTED}: {what} while it was collected"),
            output=output,
            fault="timeout" if overdue else "crash",
            logs=(f"logs/{process.log.name}",),
        )
        self.broken.setdefault(file.path, case)
        return None

    async def close(self) -> None:
        """Let collected hosts end their sessions. The agent ends the rest."""
        idle = [host.process for host in self._hosts if host.collected]
        for host in list(self._hosts):
            host.ready.cancel()
        for process in idle:
            self._rig.link.send(process, kind="stop")
        deadline = self._rig.overhead_deadline("hung", most=30)
        await asyncio.gather(*(self._rig.wait(process, deadline) for process in idle))
