"""Start pytest processes, and follow each until it has collected the suite."""

import asyncio
import json
import random
import signal
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rigrun.agent.channel import DEVICE_COUNT, DEVICE_MODEL, WORKER
from rigrun.agent.settings import Settings
from rigrun.devices import leases, vendors
from rigrun.model.case import Case
from rigrun.process import logs
from rigrun.process.mailbox import Overdue, Process
from rigrun.process.messages import Alive, Collected, Collecting, ForkRisk, Opened
from rigrun.process.site import AGENT
from rigrun.runners import hang, stacks, torchrun
from rigrun.runners.base import CannotStart
from rigrun.runners.context import Context
from rigrun.schedule import capacity
from rigrun.schedule.demands import Memory

Env = Mapping[str, str]

_FORK_SECONDS = 60


@dataclass(eq=False)
class Collector:
    """One collecting pytest process, and the variables that it was started with."""

    env: Env
    session: bool
    """It holds the run's pytest session."""
    leads: bool = False
    """It is the first to collect, so copies of it are worth keeping."""
    ready: "asyncio.Task[None]" = field(init=False)
    process: Process | None = None
    collected: Collected | None = None
    claimed: bool = False
    """A worker has taken this process over, or is waiting to."""
    worked: bool = False
    """It has run tests, as the session's process may."""

    def may_hold(self, env: Env) -> bool:
        """Whether this process may have started a device that a worker with `env` is to use."""
        forkable = self.collected and not (self.collected.objection or self.worked)
        own, wanted = ({*each.get(leases.INHERITED, "").split(",")} for each in (self.env, env))
        return not (forkable or self.dead or own.isdisjoint(wanted))

    @property
    def dead(self) -> bool:
        if not self.ready.done():
            return False
        return not (self.collected and self.process) or bool(self.process.exit)


@dataclass(frozen=True)
class _Copy:
    """A process that waits at a point of collection where forking was still safe."""

    process: Process
    env: Env
    reads: tuple[str, ...]
    file: Collecting

    def fits(self, env: Env) -> bool:
        same = all(self.env.get(name) == env.get(name) for name in self.reads)
        return same and not self.process.exit


class Launcher:
    """Makes the collectors of one cell, and keeps what they have found."""

    def __init__(self, context: Context) -> None:
        self.broken: dict[str, Case] = {}
        """The files that crashed or hung while they were collected, by path."""
        self.sizes: dict[str, int] = {}
        """For each file, the most tests that any collector found in it."""
        self.opened = Opened()
        """What the session has said of itself."""
        self.session_started = asyncio.Event()
        """Until this is set, other processes run no hook of the session's start."""
        self.masks = tuple(vendors.pin(context.cell.device, ()))
        self.differing = (
            (*self.masks, DEVICE_COUNT) if len(context.cell.inventory.devices) > 1 else ()
        )
        """The variables by which collection can tell that devices are hidden."""
        self.on_risk: Callable[[ForkRisk], None] = lambda _: None
        self.has_copied = False
        self.starts_once = False
        """Any collector can go on from a copy in which the session has started."""
        self._copies: list[_Copy] = []
        known = capacity.Known(usual=Memory(context.history.peak_mib))
        self.workers = capacity.choose(context.cell.suite, context.devices, known).workers
        """The most that there can be, unless `-n` asks for another number."""
        self._context = context
        self._first: Env | None = None
        self._killed_in: set[str] = set()
        self._hung_in: dict[tuple[str, str], dict[int, str]] = {}
        """By file and worker, what each rank printed when it was interrupted there."""
        self._seed, self._uid = random.SystemRandom().getrandbits(31), uuid.uuid4().hex
        self._trial = ""
        if context.cell.trial:  # The list can be too long for a command line.
            self._trial = str(path := context.logs.new("left-out", ".json"))
            path.write_text(json.dumps(list(context.cell.left_out)))

    def launch(self, env: Env, *, session: bool, leads: bool = False) -> Collector:
        collector = Collector(env, session, leads)
        collector.ready = asyncio.ensure_future(self._collect(collector))
        # Nobody awaits a spare that is never needed, and asyncio would print its exception.
        collector.ready.add_done_callback(lambda task: task.cancelled() or task.exception())
        return collector

    def workerinput(self, env: Env) -> str:
        inputs = self.opened.inputs
        return inputs[int(env[WORKER]) % len(inputs)] if inputs else ""

    def _argv(self, collector: Collector) -> list[str]:
        cell = self._context.cell
        described = (DEVICE_COUNT, DEVICE_MODEL) if self._context.devices else ()
        settings = Settings(
            session=collector.session,
            first=self._first is None and not cell.trial,
            fork=cell.suite.fork != "never",
            skip=list(self.broken),
            trial=self._trial,
            variables=[*self.masks, *torchrun.DIFFERING, "RIGRUN_BACKEND", WORKER, *described],
            announced=list(self.differing),
            leads=collector.leads,
            workers=self.opened.workers or self.workers,
            fixed=bool(cell.suite.workers or self.opened.workers),
            seed=self._seed,
            uid=self._uid,
        )
        self._first = self._first or collector.env
        args = cell.expand([*(cell.suite.pytest or ()), *cell.flags.args], program=False)
        ours = str(AGENT), "pytest_plugin.main", json.dumps(asdict(settings))
        return [cell.interpreter.path, "-u", *ours, *args]

    def is_peer(self, env: Env) -> bool:
        """Whether it is another rank of the session's worker, which the session may wait for."""
        return "RANK" in env and env[WORKER] == (self._first or env)[WORKER]

    async def _collect(self, collector: Collector) -> None:
        context, env = self._context, collector.env
        while not collector.collected:
            process, file = await self._start(collector)
            if not collector.session:
                if not self.is_peer(env):
                    await self.session_started.wait()
                xdist, given = bool(self.opened.workers), self.workerinput(env)
                context.agents.send(process, kind="open", xdist=xdist, input=given)
            collector.collected = await self._follow(process, env, file)
        for path, size in collector.collected.sizes.items():
            self.sizes[path] = max(size, self.sizes.get(path, 0))

    async def _start(self, collector: Collector) -> tuple[Process, Collecting]:
        """From the latest copy that will do, or else anew. Returns the file that it is in, too."""
        context, env = self._context, collector.env
        copies = [copy for copy in self._copies if copy.fits(env) and not collector.session]
        if copies:
            collector.process = self._fork(copies[-1].process, env, "collect")
            if await self.has_started(collector.process):
                return collector.process, copies[-1].file
        collector.process = context.spawn(self._argv(collector), env, "collect", collector=True)
        return collector.process, Collecting()

    def _fork(self, process: Process, env: Env, name: str) -> Process:
        log = self._context.logs.new(name)
        return self._context.agents.make_worker(process, env, log, {}, fork=True, collects=True)

    async def has_started(self, fork: Process) -> bool:
        try:
            deadline = self._context.overhead_deadline("hung", most=_FORK_SECONDS)
            return isinstance((await fork.mailbox.receive(deadline))[1], Alive)
        except Overdue:
            await self._context.agents.kill(fork.mailbox)
            return False

    def _keep_a_copy(self, process: Process, env: Env, file: Collecting, risk: ForkRisk) -> None:
        if risk.clean and WORKER not in risk.reads:
            self._copies.append(_Copy(self._fork(process, env, "copy"), env, risk.reads, file))
            self.has_copied = True
            self.starts_once |= risk.started and {*risk.reads}.isdisjoint(self.differing)
        else:
            self._context.agents.send(process, kind="go")
        self.on_risk(risk)

    async def drop_copies(self) -> None:
        copies, self._copies = self._copies, []
        await asyncio.gather(*(self._context.agents.kill(c.process.mailbox) for c in copies))

    async def _follow(self, process: Process, env: Env, file: Collecting) -> Collected | None:
        """Wait for a collection. None if it ended within one file, and should be tried again."""
        context, overdue, end = self._context, "", 0
        while not process.exit or process.mailbox.pending:
            deadline = context.overhead_deadline("timed out: made no progress")
            try:
                _, message = await process.mailbox.receive(context.within_limit(deadline))
            except Overdue as error:
                overdue, end = str(error), process.written()
                await context.agents.kill(process.mailbox, unwind=True)
                break
            match message:
                case Collected():
                    return message
                case Collecting():
                    file = message
                case ForkRisk():
                    self._keep_a_copy(process, env, file, message)
                case Opened():
                    self.opened = message
                    if message.workers or not message.sets_up_once:
                        self.session_started.set()
        await self.drop_copies()  # Their forks would meet the same end.
        what = overdue or process.fate
        status = process.exit.status if process.exit and not overdue else None
        if not file.test or context.deadline.passed:
            raise CannotStart(f"pytest {what} while starting", process.log, status)
        if status == -signal.SIGKILL and file.path not in self._killed_in:
            self._killed_in.add(file.path)  # The kill may have come from outside, at any file.
            return None
        said = f"collection failure: {what} while it was collected"
        case = file.test.case("errored", said, fault="timeout" if overdue else "crash")
        output, log = logs.excerpt(process.log), logs.relative(process.log)
        case = replace(case, phase="collection", output=output, logs=(log,))
        self.broken.setdefault(file.path, case)
        if overdue and "RANK" in env:
            self._tell_ranks_apart(file.path, env, stacks.printed_since(process, end), overdue)
        return None

    def _tell_ranks_apart(self, path: str, env: Env, printed: str, why: str) -> None:
        """Ranks that meet at import run out of time one by one, and each adds to the account."""
        hung = self._hung_in.setdefault((path, env[WORKER]), {})
        hung[int(env["RANK"])] = printed
        if len(hung) > 1:
            found = hang.explain(hang.locate(hung, Path(self._context.cell.suite.cwd)), why)
            said = f"collection failure: {found.message}"
            self.broken[path] = replace(self.broken[path], message=said, detail=found.detail)
