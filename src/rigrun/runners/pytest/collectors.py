"""Start pytest workers cheaply.

A collector is a pytest process that has collected the suite. Where it finds that safe, every
worker is a fork of one. Otherwise a collector becomes a worker itself, and spares start ahead.
Those collectors are forks too, if a copy was kept from before whatever ruled out forking.
"""

import asyncio
from collections.abc import Sequence

from rigrun.agent.channel import DEVICE_COUNT, WORKER
from rigrun.base.decisions import log
from rigrun.process.mailbox import Process
from rigrun.process.messages import Collected, ForkRisk
from rigrun.runners.base import CannotStart
from rigrun.runners.context import Context
from rigrun.runners.pytest.launcher import Collector, Env, Launcher


class Collectors:
    """The collectors of one cell. One that dies or hangs is replaced when it is next needed."""

    def __init__(self, context: Context, launcher: Launcher) -> None:
        self.session: Collector | None = None
        """The one that holds the pytest session, or last did."""
        self.first: Collected | None = None
        """The collection that is the selection."""
        self._context, self._launcher = context, launcher
        self._others: list[Collector] = []
        cell, history = context.cell, context.history
        forks = history.forks is not False and cell.suite.fork != "never"
        self._guess = Collected("" if forks else "expected", history.reads)
        self._envs: Sequence[Env] = ()
        """Of the workers that will probably be asked for first."""
        launcher.on_risk = self._foresee

    @property
    def expected(self) -> Collected:
        """What a collector that is still at work will probably find."""
        return self.first or self._guess

    @property
    def ranks_meet(self) -> bool:
        """Ranks may meet while they are imported, so they must all be imported at once."""
        return bool(self._context.cell.suite.ranks or self._context.cell.suite.nodes > 1)

    async def open(self, envs: Sequence[Env]) -> Collector:
        """Start the session, and the collectors that these workers will probably need.

        Returns the one that lists the tests. What was started on a guess must not change the
        result, as it would by taking a port first, so the session then gets a try without them.
        """
        peers = (env for env in envs[1:] if "RANK" in env and env[WORKER] == envs[0][WORKER])
        certain = [envs[0], *peers]
        try:
            lister = await self._open(envs)
            if not await self._collected_more(lister, certain):
                return lister
        except CannotStart:
            if all(other.env in certain for other in self._others):
                raise
        log.warning("the session starts again, without the collectors that started beside it")
        await self.end_all([*self._others, *filter(None, [self.session])])
        await self._launcher.drop_copies()
        return await self._open(certain)

    async def _open(self, envs: Sequence[Env]) -> Collector:
        self._envs, leads = envs, not (self.first or self.ranks_meet)
        lister = self.session = self._launcher.launch(envs[0], session=True, leads=leads)
        self._prepare()
        await asyncio.shield(lister.ready)
        if self._launcher.opened.workers and not self.first:  # xdist's controller collects nothing.
            if not self.serving(envs[0]):
                self._others.append(self._launcher.launch(envs[0], session=False, leads=leads))
            lister = self.find(envs[0])
            await asyncio.shield(lister.ready)
        return lister

    def _prepare(self) -> None:
        for env in self._envs[1:]:
            self.find(env)

    def _foresee(self, risk: ForkRisk) -> None:
        """Start the collectors that this risk calls for, while the first is still at work."""
        reads = (*self._guess.reads, *filter(None, [risk.variable]))
        self._guess = Collected(self._guess.objection or risk.objection, reads)
        self._prepare()

    async def _collected_more(self, lister: Collector, certain: Sequence[Env]) -> bool:
        """Whether a collector that was started on a guess imported a file that `lister` did not."""
        assert lister.collected is not None
        failed = lister.collected.failed
        guessed = [other for other in self._others if other.env not in certain]
        if not (failed and guessed and self._launcher.session_started.is_set()):
            return False
        await asyncio.wait([other.ready for other in guessed])
        return any(other.collected and failed - other.collected.failed for other in guessed)

    def new_session(self, env: Env) -> Collector:
        self.session = self._launcher.launch(env, session=True)
        return self.session

    async def end_guesses(self) -> None:
        await self.end_all([o for o in self._others if not self._launcher.is_peer(o.env)])

    async def make_room(self, envs: Sequence[Env]) -> None:
        """End those that may hold a worker's exclusive devices, and cannot become that worker."""
        idle = (other for other in self._others if not other.claimed)
        near = (other for other in idle if other.may_hold(envs[0]))
        await self.end_all([o for o in near if not any(self.fits(o, env) for env in envs)])

    async def end_all(self, collectors: Sequence[Collector]) -> None:
        for collector in collectors:
            self._drop(collector)
            collector.ready.cancel()
        for process in filter(None, (collector.process for collector in collectors)):
            await self._context.agents.kill(process.mailbox)

    async def start(self, env: Env, name: str, order: dict[str, object], *, spare: bool) -> Process:
        """A worker's process. With `spare`, prepare its successor too, if that will be slow."""
        context, output, replaced = self._context, None, False
        while True:
            collector = self.find(env)
            mine = collector.claimed = bool((collector.collected or self.expected).objection)
            await asyncio.shield(collector.ready)
            assert collector.collected is not None
            assert collector.process is not None
            if fork := not collector.collected.objection:
                mine = collector.claimed = False
            if not (mine or self._serves(collector, env)):
                continue
            await self._refuse_if_lacking(collector, env)
            output = output or context.logs.new(name)
            worker = context.agents.make_worker(
                collector.process, env, output, order, fork=fork, isolated=context.isolated
            )
            if not fork:
                self._drop(collector)
                if spare:
                    self.find(env)
                return worker
            if replaced or await self._launcher.has_started(worker):
                return worker
            log.warning("%s made no fork, and is replaced", collector.process.log.stem)
            replaced = True
            await self.end_all([collector])

    async def _refuse_if_lacking(self, collector: Collector, env: Env) -> None:
        """A file that imports only in the first process needs what that holds, such as a port."""
        assert collector.collected is not None
        alike = "RANK" not in env and env.get(DEVICE_COUNT) == self._envs[0].get(DEVICE_COUNT)
        if alike and (lacking := collector.collected.failed - self.expected.failed):
            await self.end_all([collector])
            raise CannotStart(f"{min(lacking)} could not be collected a second time")

    def _drop(self, collector: Collector) -> None:
        collector.claimed = True
        if collector in self._others:
            self._others.remove(collector)

    def serving(self, env: Env) -> Collector | None:
        candidates = filter(None, (self.session, *self._others))
        serving = (each for each in candidates if self._serves(each, env))
        return min(serving, key=lambda collector: collector.collected is None, default=None)

    def find(self, env: Env) -> Collector:
        """A collector for a worker with `env`. One is started if there is none."""
        if collector := self.serving(env):
            return collector
        vacant = self.session and self.session.dead and env.get("RANK", "0") == "0"
        if vacant and not (self.expected.objection or self._launcher.opened.workers):
            return self.new_session(env)
        self._others.append(self._launcher.launch(env, session=False))
        return self._others[-1]

    def _serves(self, collector: Collector, env: Env) -> bool:
        """The session can only be forked here. `Session` decides when it runs tests itself."""
        if collector.claimed or collector.dead:
            return False
        objection = (collector.collected or self.expected).objection
        if collector.session and (objection or collector.worked or self._launcher.opened.workers):
            return False
        return self.fits(collector, env)

    def fits(self, collector: Collector, env: Env) -> bool:
        """Whether a worker from this collector would be as if it had collected under `env`."""
        known = collector.collected or self.expected
        names = [*known.reads, *(("RANK", "WORLD_SIZE") if self.ranks_meet else ())]
        if known.objection or collector.worked:
            names += self._launcher.masks if collector.collected else env
        return all(collector.env.get(name) == env.get(name) for name in names)

    async def close(self) -> None:
        """End the collectors other than the session, and interrupt those that are still at work.

        An interrupted pytest runs its closing hooks, which must not overwrite the session's files.
        """
        context, others, self._others = self._context, self._others, []
        await self._launcher.drop_copies()
        idle = [other.process for other in others if other.collected and other.process]
        busy = [other.process for other in others if not other.collected and other.process]
        for other in others:
            other.ready.cancel()
        for process in idle:
            context.agents.finish(process, last=False)
        deadline = context.overhead_deadline("hung", most=30)
        await asyncio.gather(
            *(context.wait(process, deadline) for process in idle),
            *(context.agents.kill(process.mailbox, unwind=True) for process in busy),
        )
