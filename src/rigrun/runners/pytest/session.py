"""The supervisor's side of the run's one pytest session: what it hears, runs and prints."""

import asyncio
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from rigrun.agent.channel import WORKER
from rigrun.base import text
from rigrun.base.deadlines import Deadline
from rigrun.model.case import Case
from rigrun.model.events import Described, Printed
from rigrun.model.problem import Problem
from rigrun.process import logs
from rigrun.process.mailbox import Overdue, Process
from rigrun.process.messages import (
    Collected,
    Counted,
    Done,
    PluginStateGrew,
    Property,
    Result,
    RunMessage,
    Stop,
)
from rigrun.runners.base import CannotStart
from rigrun.runners.context import DEFAULT_TIMEOUT, Context
from rigrun.runners.pytest.collectors import Collectors
from rigrun.runners.pytest.launcher import Env, Launcher
from rigrun.schedule.dispatcher import Dispatcher
from rigrun.schedule.jobs import Needs

RANKS_SECONDS = 5
"""How long other ranks may take to end before the session, their rank 0, ends too."""
_LONGEST_SUMMARY = 256_000
_LEAK_REPORT = re.compile(r"^nanobind: leaked .*?/refleaks\.html$", re.MULTILINE | re.DOTALL)
"""Triton prints this at exit, of objects that rigrun chose not to collect. The log keeps it."""


class Session:
    """Feeds results to the pytest session, lends its process to workers, and closes it.

    The session is held by one collector at a time, and normally by one for the whole run.
    A collector that dies, or that has run tests and must be replaced, passes it on. Only the
    last one has heard of every test when it closes, so only its summary is shown.
    """

    def __init__(self, context: Context, launcher: Launcher, collectors: Collectors) -> None:
        self.exclusive = False
        """Every test runs in the session's own process, as under plain pytest."""
        self.brief = False
        """No plugin listens, so workers send only the reports that pytest counts."""
        self.dispatcher: Dispatcher | None = None
        self._context, self._launcher, self._collectors = context, launcher, collectors
        self._over = False
        self._stop: Problem | None = None
        self._properties: set[tuple[str, str]] = set()
        self._runs: dict[str, dict[tuple[str, str], tuple[Case, Result | None]]] = {}
        """For a test that is being repeated, its first run with each outcome and message."""
        context.agents.on_run_message(self._on_run_message)

    @property
    def xdist(self) -> bool:
        return bool(self._launcher.opened.workers)

    def why_exclusive(self, found: Collected) -> str:
        """Why tests cannot run in other processes, and what would let them, or ""."""
        if self.xdist:
            return ""
        if found.needs_tests and not self._context.cell.trial:
            remedy = "take the data from the reports in pytest_runtest_logreport, or use -n"
            return f"{found.needs_tests}; for more, {remedy}"
        differing = {WORKER, *(self._launcher.differing if len(self._context.devices) > 1 else ())}
        read = [f"collection read {name}" for name in found.reads if name in differing]
        objection = found.objection or next(iter(read), "")
        settled = self._launcher.starts_once and WORKER not in found.reads
        if found.sets_up_once and objection and not (settled or self._context.isolated):
            return (
                f"{found.sets_up_once} must run once, and workers cannot be forked, because"
                f" {text.first_line(objection, 300)}; for more, use -n, or have the hook ask"
                ' `hasattr(config, "workerinput")`'
            )
        return ""

    # What the session hears, and says.

    def begin(self) -> None:
        """Show pytest's header, once the selection is known."""
        holder = self._collectors.session
        if holder and holder.process and holder.collected:
            self.brief = holder.collected.brief
            spans = self._launcher.opened.header, holder.collected.output
            self._show("".join(logs.excerpt(holder.process.log, *span) for span in spans))

    def _show(self, printed: str) -> None:
        if (printed := _LEAK_REPORT.sub("", printed)).strip():
            self._context.emit(Printed(printed.strip("\n")))

    def feed(self, kind: str, **fields: object) -> None:
        if not self._context.cell.trial:
            self._context.agents.feed(kind=kind, **fields)

    def hear(self, case: Case, result: Result | None, verdict: Case | None) -> None:
        """Take a run of a test, and pass on the one that gives its `verdict`, once it has one."""
        runs = self._runs.pop(case.id, {})
        if verdict or self._context.cell.suite.repeat > 1:
            runs.setdefault((case.outcome, case.message), (case, result))
        if verdict:
            self._tell(*runs.get((verdict.outcome, verdict.message), (verdict, None)))
        elif runs:
            self._runs[case.id] = runs

    def _tell(self, case: Case, result: Result | None) -> None:
        """`result` is the one whose reports show the case, if any do."""
        fault = "" if result and result.events else case.detail or case.message
        pid, events = (result.pid, result.events) if result else (0, "")
        told = {"events": events, "failure": fault, "bad": case.bad}
        self.feed("test", test=case.id, worker=case.worker, pid=pid, **told)
        self._notice_its_end()

    def _on_run_message(self, message: RunMessage) -> None:
        match message:
            case Stop(why):
                self.stop(why)
            case Done(worker, output):
                self.feed("down", worker=worker, output=output, error="")
            case Counted(test):
                self._context.emit(Problem(f"a hook or fixture failed the session at {test}"))
            case PluginStateGrew(plugin):
                self._context.note(
                    f"{plugin} keeps results in the process that ran a test, so its summary may"
                    " lack some; --workers 1 --fork never runs all tests in the session's own"
                )
            case Property(name, value) if (name, value) not in self._properties:
                self._properties.add((name, value))  # Every worker runs a session fixture.
                self._context.emit(Described(properties=((name, value),)))

    def stop(self, why: str, log: Path | None = None) -> None:
        """What stops pytest's session fails the run, even if no test is left."""
        if not self._stop:
            own = (logs.relative(log),) if log else ()
            self._stop = Problem(f"the session was stopped: {why}", logs=own)
            self._context.emit(self._stop)
        if self.dispatcher:
            self.dispatcher.stopped = True

    def _notice_its_end(self) -> None:
        """A hook that raises ends the session, and would end a successor too, so the run stops."""
        holder = self._collectors.session
        process = holder and holder.collected and not holder.claimed and holder.process
        if process and process.exit and process.exit.status >= 0 and not self._over:
            self._over = True
            self._show(text.last_lines(logs.excerpt(process.log), 40))
            self.stop(f"pytest {process.fate}", process.log)

    # Running tests in the session's process.

    def takes(self, env: Env, needs: Needs, *, parallel: bool) -> bool:
        """Whether the session's process is to be this worker, or its rank 0."""
        collectors, holder = self._collectors, self._collectors.session
        assert holder is not None
        if self.xdist or self._over:
            return False
        if self.exclusive or needs.session or self._is_in_the_way(env):
            return True
        if not collectors.expected.objection or (holder.claimed and not holder.dead):
            return False
        if collectors.ranks_meet:  # Its peers have been imported together with it.
            return not (holder.dead or holder.worked) and collectors.fits(holder, env)
        # It saves an import. But a crash would then cost the project's hooks their state.
        if needs.fresh or needs.ranks or (parallel and collectors.expected.has_hooks):
            return False
        return not collectors.serving(env) if holder.dead else collectors.fits(holder, env)

    def _is_in_the_way(self, env: Env) -> bool:
        """Whether its process may hold a device that would then be closed to this worker."""
        holder, exclusive = self._collectors.session, self._context.cell.inventory.exclusive
        return bool(exclusive and holder and holder.collected and holder.may_hold(env))

    def claim(self, env: Env) -> None:
        """Keep the session for one worker, before another can ask."""
        holder = self._collectors.session
        if not holder or holder.dead:
            holder = self._collectors.new_session(env)
        holder.claimed = True

    async def work(self, env: Env, name: str, order: dict[str, object], needs: Needs) -> Process:
        """Have the claimed session become a worker, or a successor if it cannot be this one."""
        context, holder = self._context, self._collectors.session
        assert holder is not None
        if not self._collectors.fits(holder, env) or (holder.worked and needs.fresh):
            await self.end(last=False)
            holder = self._collectors.new_session(env)
            holder.claimed = True
        await asyncio.shield(holder.ready)
        assert holder.process is not None
        holder.worked, holder.env = True, env
        log = context.logs.new(name)
        return context.agents.make_worker(
            holder.process, env, log, order, fork=False, isolated=context.isolated
        )

    def release(self) -> None:
        """Its process has run its last test, and may run more later."""
        assert self._collectors.session is not None
        self._collectors.session.claimed = False

    # The end.

    async def end(self, *, last: bool, faulted: bool = False) -> None:
        """Have the holder run its closing hooks. After a fault it need not end well."""
        context, holder = self._context, self._collectors.session
        assert holder is not None
        holder.claimed = True
        await asyncio.shield(holder.ready)
        assert holder.process is not None
        process = holder.process
        if process.exit:
            return
        before = process.log
        context.agents.finish(process, last=last, output=context.logs.new("session"))
        overdue = await self._wait(process)
        assert process.exit is not None
        status = process.exit.status
        killed = status == -signal.SIGKILL and not overdue
        if killed or (faulted and (overdue or status < 0 or not last)):
            return  # A successor will close the session, and be judged.
        printed = logs.excerpt(process.log, limit=_LONGEST_SUMMARY)
        if status and not printed:  # A hook has raised while it heard of the last results.
            printed = text.last_lines(logs.excerpt(before), 40)
        self._over = last
        if last or status:
            self._show(printed)
        if overdue or status < 0:
            what = f"the session {overdue or process.fate} at exit, after its last test"
            context.emit(context.exit_error(process, what))
        elif status and not self._stop:
            lines = printed.splitlines()
            said = [line for line in lines if line.startswith(("FAIL ", "ERROR: ", "Exit: "))]
            why = said[-1] if said else "its summary says why"
            what = f"pytest {process.fate}, for no test's fault: {why}"
            context.emit(Problem(what, logs=(logs.relative(process.log),)))

    async def _wait(self, process: Process) -> str:
        """Messages and output both count as progress. Returns why it had to be killed, or ""."""
        context = self._context
        try:
            while not process.exit:
                deadline = Deadline.after(max(DEFAULT_TIMEOUT, context.overhead_seconds))
                await process.mailbox.receive(deadline, context.overhead_seconds, "hung for {}")
        except Overdue as overdue:
            await context.agents.kill(process.mailbox, unwind=True)
            return str(overdue)
        return ""

    async def finish(self, envs: Sequence[Env]) -> None:
        """Close the session. If its process is gone, a successor must hear the results first.

        `envs` are those of one worker, whose ranks may have to be imported together.
        """
        collectors = self._collectors
        for runs in self._runs.values():  # The run has stopped before these tests' last rounds.
            if failure := next((run for run in runs.values() if run[0].bad), None):
                self._tell(*failure)
        self._notice_its_end()
        for _ in range(3):
            assert collectors.session is not None
            if self._over or (collectors.session.dead and self._context.deadline.passed):
                break
            try:
                if collectors.session.dead:
                    await collectors.close()
                    await collectors.open(envs)
                await self._close()
            except CannotStart as error:
                if error.status != -signal.SIGKILL:
                    self._over = True
                    problem = Problem(f"the session could not be closed: {error}")
                    self._context.emit(problem.showing(error.output, error.logs))
        if not (self._over or self._context.deadline.passed):
            self._context.emit(Problem("the session was killed each time that it was to close"))
        await collectors.close()

    async def _close(self) -> None:
        """The others go first, as they have data for the session. But ranks may wait for it."""
        others = asyncio.ensure_future(self._collectors.close())
        await asyncio.wait([others], timeout=RANKS_SECONDS if self._collectors.ranks_meet else None)
        await asyncio.gather(self.end(last=True), others)
