"""The pytest runner: one collection, and long-lived workers that pull tests."""

import asyncio
import signal
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.errors import UsageError
from rigrun.model.case import Case, Test
from rigrun.model.events import Described, Observed
from rigrun.model.problem import Problem
from rigrun.process import logs
from rigrun.process.mailbox import Mailbox, Overdue, Process
from rigrun.process.messages import Exit, Listed, Page, Uncollected
from rigrun.runners.attempt import detail_of, message_of
from rigrun.runners.base import CannotStart, Collection
from rigrun.runners.context import Context, log_name
from rigrun.runners.pytest import hidden_tests
from rigrun.runners.pytest.collectors import Collectors
from rigrun.runners.pytest.launcher import Env, Launcher
from rigrun.runners.pytest.session import RANKS_SECONDS, Session
from rigrun.runners.pytest.worker import PytestWorker
from rigrun.schedule import capacity
from rigrun.schedule.assignment import Assignment
from rigrun.schedule.dispatcher import Dispatcher
from rigrun.schedule.jobs import Needs
from rigrun.schedule.scheduler import Worker

USAGE_ERROR = 4
"""pytest's exit status for a wrong argument, and for a conftest that does not import."""
_JUNIT_ELSEWHERE = "--junitxml={out}/pytest.xml"
"""The command that reproduces a failure must not write over the file that tells of it."""


class PytestRunner:
    """Has one collector list the tests, and then makes each worker's processes from collectors.

    The `Launcher` starts pytest processes, and `Collectors` picks the one that a worker is made
    from. A `PytestWorker` hands that worker its tests, and passes each result to the `Session`.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._launcher = Launcher(context)
        self._collectors = Collectors(context, self._launcher)
        self._session = Session(context, self._launcher, self._collectors)
        self._first_envs: list[dict[str, str]] = []
        self._listed: Listed | None = None
        self._sizes: Counter[str] = Counter()
        self._had_a_fault = self._serial = False
        self._tuning_seconds = 0.0
        self._one_to_a_device = context.cell.inventory.exclusive
        self._told = 0
        """How many broken files the collection had. Another rank's collector may find more."""

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        context, broken = self._context, self._launcher.broken
        self._first_envs = context.envs(workers[0])
        envs = [env for worker in workers for env in context.envs(worker)]
        if 1 < context.may_show == len(context.devices) and not self._one_to_a_device:
            envs.append(self._wide_env(tuple(range(context.may_show))))
        try:
            try:
                tests, listed = await self._open(envs)
            except CannotStart as error:
                if error.status != -signal.SIGKILL:
                    raise
                # It was killed from outside, and no file is to blame. That is worth one more try.
                tests, listed = await self._open(envs)
        except CannotStart as error:
            return Collection(cases=[*broken.values(), _start_up_failure(error)])
        finally:
            self._told = len(broken)
        self._listed = listed
        self._session.begin()
        args = (*listed.seeds, _JUNIT_ELSEWHERE) if listed.junit else listed.seeds
        context.emit(
            Described(listed.junit_name, args=args, passing_output=listed.junit_passing_output)
        )
        if listed.dist in ("loadfile", "loadscope"):
            tests = [replace(test, group=_scope(test, listed.dist)) for test in tests]
        opened = self._launcher.opened
        workers_asked = listed.workers or (0 if opened.automatic else opened.workers)
        serial = self._serial = await self._arrange(tests, listed.serial or opened.serial)
        cases = [*broken.values(), *(_uncollected(f, context.logs) for f in listed.uncollected)]
        if not self._session.exclusive:
            tests, cases = await self._add_hidden(tests, cases)
        self._sizes = Counter(test.file for test in tests)
        return Collection(
            tests,
            cases,
            listed.root,
            maxfail=listed.maxfail,
            workers=workers_asked,
            junit=listed.junit,
            serial=serial,
            jax=self._collectors.expected.jax,
            deselected=listed.deselected,
        )

    async def _open(self, envs: Sequence[Env]) -> tuple[list[Test], Listed]:
        lister = await self._collectors.open(envs)
        assert lister.process is not None
        found = await self._list(lister.process, first=True)
        self._collectors.first = lister.collected
        return found

    def _wide_env(self, devices: tuple[int, ...]) -> dict[str, str]:
        return self._context.envs(Worker(0, Needs(len(devices)), devices))[0]

    async def _add_hidden(
        self, tests: list[Test], cases: list[Case]
    ) -> tuple[list[Test], list[Case]]:
        """If collection has looked at the devices, see what it finds when none is hidden."""
        context, found = self._context, self._collectors.expected
        looked = found.objection or not {*found.reads}.isdisjoint(self._launcher.differing)
        if not (looked and context.may_show > 1 and context.lease_all):
            return tests, cases
        if found.objection and self._one_to_a_device:
            context.note(
                "tests were collected with only one device in sight, since collection may hold it"
            )
            return tests, cases
        devices = await context.lease_all()
        if len(devices) < context.may_show:
            context.note(
                f"only {len(devices)} of {context.may_show} devices were free to collect with"
            )
        if len(devices) < 2:
            return tests, cases
        collector = self._collectors.find(self._wide_env(devices))
        try:
            await asyncio.shield(collector.ready)
            assert collector.process is not None
            more, _ = await self._list(collector.process, first=False)
        except CannotStart as error:
            context.note(f"tests keep to one device, since with more, {error.what}")
            more = []
        return hidden_tests.merge(tests, cases, more, len(devices))

    async def _arrange(self, tests: Sequence[Test], serial: str) -> bool:
        """Decide where tests run, and say why. True if they run one at a time, in order."""
        context, session, found = self._context, self._session, self._collectors.expected
        in_session = sum(test.session for test in tests)
        exclusive = session.why_exclusive(found) or (serial if in_session else "")
        if exclusive:
            session.exclusive = True
            await self._collectors.end_guesses()
        self._launcher.session_started.set()
        if (why := exclusive or serial) and (self._launcher.workers > 1 or session.xdist):
            context.note(f"one worker runs all tests in order, because {why}")
        elif found.objection and not exclusive:
            why = text.first_line(found.objection, 300)
            since = (
                ", from the last point that could be forked" if self._launcher.has_copied else ""
            )
            remedy = "" if context.cell.suite.fork == "never" else "; do that in a fixture instead"
            context.note(
                f"each worker collects for itself{since}, because {why}{remedy}", minor=True
            )
        if in_session and not exclusive:
            why = "a plugin sums up what their fixtures record"
            context.note(f"{text.plural(in_session, 'test')} to run alone, as {why}", minor=True)
        if context.cell.suite.fork != "never":
            # History starts collectors early, and those would not wait for a copy to fork from.
            early = not (exclusive or self._launcher.has_copied)
            reads = found.reads if early else ()
            context.emit(Observed(forks=not (early and found.objection), reads=reads))
        return bool(exclusive or serial)

    async def _list(self, collector: Process, *, first: bool) -> tuple[list[Test], Listed]:
        """Every test that was collected, or `CannotStart`. Never just some."""
        self._context.agents.send(collector, kind="list", first=first)
        tests: list[Test] = []
        while True:
            try:
                deadline = self._context.overhead_deadline("hung")
                _, message = await collector.mailbox.receive(deadline)
            except Overdue as overdue:
                raise CannotStart(
                    f"pytest {overdue} while listing its tests", collector.log
                ) from None
            match message:
                case Page():
                    tests += message.tests
                case Listed(count) if count != len(tests):
                    raise CannotStart(f"pytest collected {count} tests, and listed {len(tests)}")
                case Listed():
                    return tests, message
                case Exit(status):
                    raise CannotStart(f"pytest {collector.fate}", collector.log, status)

    async def work(self, assignment: Assignment) -> None:
        dispatcher, worker, session = assignment.dispatcher, assignment.worker, self._session
        self._introduce(dispatcher)
        try:
            ranks, in_session = await self._start(assignment)
        except CannotStart as error:
            if not self._do_without(assignment, error):
                raise
            return
        session.feed("up", worker=worker.number)
        followed = PytestWorker(self._context, assignment, ranks, session, in_session=in_session)
        following = asyncio.ensure_future(followed.follow())
        try:
            if in_session:
                await self._after_its_tests(assignment, followed, following)
            await following
        finally:
            following.cancel()
        self._had_a_fault |= followed.faulted
        self._tuning_seconds += followed.tuning_seconds

    def _introduce(self, dispatcher: Dispatcher | None) -> None:
        """Tell the session which of the collected tests this run has, before the first result."""
        session = self._session
        if self._listed and not session.dispatcher:
            tests = list(dispatcher.seconds if dispatcher else self._context.answered)
            session.feed("selected", tests=tests, events=self._listed.events)
            for case in self._launcher.broken.values():
                session.feed("uncollected", test=case.id, failure=case.message)
            recalled = {} if session.exclusive else self._context.answered
            for test, case in recalled.items():
                facts = {"outcome": case.outcome, "message": case.message, "seconds": case.seconds}
                session.feed("recalled", test=test, xfail=case.xfail, **facts)
            session.dispatcher = dispatcher

    async def _start(self, assignment: Assignment) -> tuple[Mailbox, bool]:
        """A worker's processes, and whether the first is the session's."""
        context, worker, session = self._context, assignment.worker, self._session
        envs, needs = context.envs(worker), worker.needs
        workers = assignment.dispatcher.scheduler.capacity.workers
        processes = workers * len(envs)
        spare = capacity.cores() > processes and (needs.fresh or self._had_a_fault)
        if self._one_to_a_device:
            spare = False
            await self._collectors.make_room(envs)
        names = [log_name(worker, rank) for rank in range(len(envs))]
        parallel = workers > 1 and not (needs.session or session.exclusive)
        share = context.cell.free_mib * context.cell.suite.nodes // processes
        order: dict[str, object] = {
            "allowance_mib": max(share, 2 * needs.host_mib // len(envs)),
            # With this, a worker has an id. A lone one without -n has none, as under pytest.
            "input": self._launcher.workerinput(envs[0]) if parallel or session.xdist else None,
            "unset": self._needless_limits() if self._serial and not needs.ranks else [],
            "brief": session.brief,
            "repeats": context.cell.suite.repeat > 1,
        }
        if in_session := session.takes(envs[0], needs, parallel=parallel):
            session.claim(envs[0])
        starts = [session.work(envs[0], names[0], order, needs)] if in_session else []
        for env, own_name in list(zip(envs, names, strict=True))[len(starts) :]:
            starts.append(self._collectors.start(env, own_name, order, spare=spare))
        started = await asyncio.gather(*starts, return_exceptions=True)
        ranks = Mailbox([process for process in started if isinstance(process, Process)])
        for failure in started:
            if isinstance(failure, BaseException):
                await context.agents.kill(ranks)
                raise failure
        return ranks, in_session

    def _needless_limits(self) -> list[str]:
        """Threads were limited before it was known that there would be a single worker."""
        cell, name = self._context.cell, capacity.THREADS
        chosen = cell.suite.threads or name in cell.suite.env or cell.site.inherited_env().get(name)
        return [] if chosen else [name]

    def _do_without(self, assignment: Assignment, error: CannotStart) -> bool:
        """A worker could not start where another process could. True if fewer will do."""
        scheduler, session = assignment.dispatcher.scheduler, self._session
        if session.exclusive or assignment.worker.needs.session or error.status == -signal.SIGKILL:
            return False
        others = len(scheduler.workers) - 1
        if not others and (session.xdist or assignment.worker.needs.ranks):
            return False
        session.exclusive = not others
        scheduler.capacity = scheduler.capacity._replace(workers=max(1, others))
        said = ": ".join(filter(None, (error.what, text.last_lines(error.output, 1))))
        self._context.note(f"fewer workers ran, because one could not start beside others: {said}")
        return True

    async def _after_its_tests(
        self, assignment: Assignment, followed: PytestWorker, following: "asyncio.Future[None]"
    ) -> None:
        """The session's process lives on when it has been a worker, unless it must be replaced."""
        either = [followed.session_left, following]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        dispatcher, needs = assignment.dispatcher, assignment.worker.needs
        if not followed.session_left.done():
            return
        holds_several = self._one_to_a_device and needs.devices > 1
        if not (followed.retired or needs.ranks or needs.fresh or holds_several):
            self._session.release()
            return
        await asyncio.wait([following], timeout=RANKS_SECONDS)
        done = dispatcher.stopped or not dispatcher.unanswered
        last = done and len(dispatcher.scheduler.workers) == 1
        await self._session.end(last=last, faulted=followed.faulted)

    async def finish(self) -> None:
        emit, launcher = self._context.emit, self._launcher
        if self._tuning_seconds:
            emit(Observed(tuning_seconds=self._tuning_seconds))
        if self._listed and (self._context.cell.flags.list or self._context.cell.trial):
            await self._session.end(last=False, faulted=True)
        elif self._listed:
            self._introduce(None)
            await self._session.finish(self._first_envs)
        await self._collectors.close()
        for case in list(launcher.broken.values())[self._told :]:
            emit(case)
        if grown := [f for f, size in self._sizes.items() if launcher.sizes.get(f, 0) > size]:
            why = "other ranks or devices collect more there than the first process"
            emit(Problem(f"{text.sample(grown)}: {why}, so some never ran"))


def _start_up_failure(error: CannotStart) -> Case:
    """The case for a pytest that collected nothing. A wrong argument is raised instead."""
    if error.status == USAGE_ERROR and "while loading conftest" not in error.output:
        lines = error.output.splitlines()
        said = [line for line in lines if "error: " in line.lower() and "usage: " not in line]
        why = said[-1].split(": ", 1)[1] if said else error
        raise UsageError(f"pytest: {why}", output=error.output, logs=error.logs)
    whole = Test("collection", "", "collection")
    case = whole.case("errored", f"collection failure: {error}", phase="start-up")
    return replace(case, output=error.output, logs=error.logs)


def _scope(test: Test, dist: str) -> str:
    """The group that xdist's `--dist` would put a test in."""
    return test.file if dist == "loadfile" else test.id.partition("[")[0].rpartition("::")[0]


def _uncollected(file: Uncollected, folder: logs.Logs) -> Case:
    """pytest prints nothing of it while it collects, so one that failed gets a log of its own."""
    result, detail = file.result, detail_of(file.result)
    case = file.test.case(result.outcome, message_of(result), phase=result.phase)
    if case.bad:
        log = logs.store(folder.new(f"collect-{case.id}"), detail or case.message)
        case = replace(case, logs=(log,))
    return replace(case, detail=detail)
