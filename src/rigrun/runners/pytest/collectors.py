"""Start pytest workers cheaply.

A collector is a pytest process that has collected the suite. Where it finds that safe, every
worker is a fork of one. Otherwise a collector becomes a worker itself, and spares start ahead.
"""

import asyncio
import json
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from rigrun.agent.channel import WORKER
from rigrun.base import text
from rigrun.base.decisions import log
from rigrun.devices import vendors
from rigrun.model.case import Case
from rigrun.model.events import Observed
from rigrun.process import logs
from rigrun.process.mailbox import Overdue, Process
from rigrun.process.messages import Alive, Collected, Collecting
from rigrun.process.site import AGENT
from rigrun.runners import torchrun
from rigrun.runners.base import CannotStart
from rigrun.runners.context import Context

Env = Mapping[str, str]

_FORK_SECONDS = 60


@dataclass(eq=False)
class _Collector:
    """One collecting pytest process, and the variables that it was started with."""

    env: Env
    ready: "asyncio.Task[None]" = field(init=False)
    process: Process = field(init=False)
    collected: Collected | None = None
    claimed: bool = False
    """A worker that expects not to be forked is waiting to take this process over."""


class Collectors:
    """The collectors of one cell. One that dies or hangs is replaced when it is next needed."""

    def __init__(self, context: Context) -> None:
        self.broken: dict[str, Case] = {}
        """The files that crashed or hung while they were collected, by path."""
        self.sizes: dict[str, int] = {}
        """For each file, the most tests that any collector found in it."""
        self._context = context
        self._collectors: list[_Collector] = []
        self._killed_in: set[str] = set()
        self._explained = False
        self._masks = tuple(vendors.pin(context.cell.device, ()))
        history = context.history
        # With nothing to go on, expect a device suite to start its device at import, as most do.
        forks = context.cell.device == "cpu" if history.forks is None else history.forks
        self._expected = Collected("" if forks else "expected", history.reads)
        """What a collector that is still at work will probably find."""

    def argv(self, settings: str) -> list[str]:
        cell = self._context.cell
        args = cell.expand([*(cell.suite.pytest or ()), *cell.flags.args], program=False)
        return [cell.interpreter.path, "-u", str(AGENT), "pytest_plugin.main", settings, *args]

    async def first(self, envs: Sequence[Env]) -> Process:
        """Start the collectors that these workers will need, and wait for the first."""
        collector, *_ = [self._find(env) for env in envs]
        await asyncio.shield(collector.ready)
        return collector.process

    async def start(self, env: Env, name: str, allowance_mib: int, *, spare: bool) -> Process:
        """A worker's process. With `spare`, prepare its successor too, if that will be slow."""
        context, output, replaced = self._context, None, False
        while True:
            collector = self._find(env)
            mine = collector.claimed = bool((collector.collected or self._expected).objection)
            await asyncio.shield(collector.ready)
            assert collector.collected is not None
            if fork := not collector.collected.objection:
                mine = collector.claimed = False
            if not (mine or self._serves(collector, env)):
                continue
            output = output or context.logs.new(name)
            worker = context.agents.make_worker(
                collector.process,
                env,
                output,
                fork=fork,
                isolated=context.isolated,
                allowance_mib=allowance_mib,
            )
            if not fork:
                self._drop(collector)
                if spare:
                    self._find(env)
                return worker
            if replaced or await self._started(worker):
                return worker
            log.warning("%s made no fork, and is replaced", collector.process.log.stem)
            replaced = True
            self._drop(collector)
            context.agents.abandon(collector.process)

    async def _started(self, fork: Process) -> bool:
        try:
            deadline = self._context.overhead_deadline("hung", most=_FORK_SECONDS)
            return isinstance((await fork.mailbox.receive(deadline))[1], Alive)
        except Overdue:
            await self._context.agents.kill(fork.mailbox)
            return False

    def _drop(self, collector: _Collector) -> None:
        collector.claimed = True
        if collector in self._collectors:
            self._collectors.remove(collector)

    def _find(self, env: Env) -> _Collector:
        if serving := [each for each in self._collectors if self._serves(each, env)]:
            return min(serving, key=lambda collector: collector.collected is None)
        collector = _Collector(env)
        collector.ready = asyncio.ensure_future(self._collect(collector))
        # Nobody awaits a spare that is never needed, and asyncio would print its exception.
        collector.ready.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._collectors.append(collector)
        return collector

    def _serves(self, collector: _Collector, env: Env) -> bool:
        """Whether a worker from this collector would be as if it had collected under `env`."""
        if collector.claimed or collector not in self._collectors:
            return False
        if collector.collected and collector.process.exit:
            return False
        suite, known = self._context.cell.suite, collector.collected or self._expected
        names = [*known.reads]
        if suite.ranks or suite.nodes > 1:
            # Ranks may meet while they are imported, so they must all be imported at once.
            names += ["RANK", "WORLD_SIZE"]
        if known.objection:
            names += self._masks if collector.collected else env
        return all(collector.env.get(name) == env.get(name) for name in names)

    async def _collect(self, collector: _Collector) -> None:
        context = self._context
        variables = [*self._masks, *torchrun.DIFFERING, "RIGRUN_BACKEND", WORKER]
        try:
            while not collector.collected:
                argv = self.argv(json.dumps({"skip": list(self.broken), "variables": variables}))
                collector.process = context.spawn(argv, collector.env, "collect", collector=True)
                collector.collected = await self._follow(collector.process)
        except BaseException:
            self._drop(collector)
            raise
        self._expected = found = collector.collected
        for file, size in found.sizes.items():
            self.sizes[file] = max(size, self.sizes.get(file, 0))
        if found.objection and not self._explained:
            self._explained = True
            why = text.first_line(found.objection, 300)
            context.note(f"each worker collects for itself, because {why}", minor=True)
        context.emit(Observed(forks=not found.objection, reads=found.reads))

    async def _follow(self, process: Process) -> Collected | None:
        """Wait for a collection. None if it ended within one file, and should be tried again."""
        context, file, overdue = self._context, Collecting(), ""
        while not process.exit or process.mailbox.pending:
            deadline = context.overhead_deadline("timed out: made no progress")
            try:
                _, message = await process.mailbox.receive(context.within_limit(deadline))
            except Overdue as error:
                overdue = str(error)
                await context.agents.kill(process.mailbox, unwind=True)
                break
            if isinstance(message, Collected):
                return message
            if isinstance(message, Collecting):
                file = message
        what, output = overdue or process.fate, logs.excerpt(process.log)
        status = process.exit.status if process.exit and not overdue else None
        if not file.test or context.deadline.passed:
            raise CannotStart(f"pytest {what} while starting", output, status)
        if status == -signal.SIGKILL and file.path not in self._killed_in:
            self._killed_in.add(file.path)  # The kill may have come from outside, at any file.
            return None
        said = f"collection failure: {what} while it was collected"
        case = file.test.case("errored", said, fault="timeout" if overdue else "crash")
        case = replace(case, phase="collection", output=output, logs=(f"logs/{process.log.name}",))
        self.broken.setdefault(file.path, case)
        return None

    async def close(self) -> None:
        """Let idle collectors end their sessions. The agent ends those that are still at work."""
        context = self._context
        idle = [collector.process for collector in self._collectors if collector.collected]
        for collector in list(self._collectors):
            collector.ready.cancel()
        for process in idle:
            context.agents.send(process, kind="stop")
        deadline = context.overhead_deadline("hung", most=30)
        await asyncio.gather(*(context.wait(process, deadline) for process in idle))
