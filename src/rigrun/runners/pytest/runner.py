"""The pytest runner: one collection, and long-lived workers that pull tests."""

import asyncio
import signal
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.errors import UsageError
from rigrun.model.case import Case, Test
from rigrun.model.events import Note, Observed
from rigrun.model.problem import Problem
from rigrun.process import logs
from rigrun.process.mailbox import Mailbox, Overdue, Process
from rigrun.process.messages import Exit, Listed, Page, Uncollected
from rigrun.runners.attempt import detail_of, message_of
from rigrun.runners.base import CannotStart, Collection
from rigrun.runners.context import Context
from rigrun.runners.pytest.collectors import Collectors
from rigrun.runners.pytest.worker import PytestWorker
from rigrun.schedule import capacity
from rigrun.schedule.dispatcher import Assignment
from rigrun.schedule.scheduler import Worker

_USAGE_ERROR = 4


class PytestRunner:
    """Has one collector list the tests, and then makes each worker's processes from collectors."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._collectors = Collectors(context)
        self._for_coverage: Worker | None = None
        self._had_a_fault = False
        self._device_mib = self._host_mib = 0
        self._listed: Counter[str] = Counter()
        self._told = 0
        """How many broken files the collection had. Another rank's collector may find more."""

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        envs = [env for worker in workers for env in self._context.envs(worker)]
        broken = self._collectors.broken
        try:
            try:
                tests, listed = await self._list(await self._collectors.first(envs))
            except CannotStart as error:
                if error.status != -signal.SIGKILL:
                    raise
                # It was killed from outside, and no file is to blame. That is worth one more try.
                tests, listed = await self._list(await self._collectors.first(envs))
        except CannotStart as error:
            return Collection(cases=[*broken.values(), _explain(error)])
        finally:
            self._told = len(broken)
        self._listed = Counter(test.file for test in tests)
        self._for_coverage = workers[0] if listed.coverage else None
        if listed.dist in ("loadfile", "loadscope"):
            tests = [replace(test, group=_scope(test, listed.dist)) for test in tests]
        cases = [*broken.values(), *map(_uncollected, listed.uncollected)]
        return Collection(tests, cases, listed.root, listed.maxfail, listed.workers, listed.junit)

    async def _list(self, collector: Process) -> tuple[list[Test], Listed]:
        """Every test that was collected, or `CannotStart`. Never just some."""
        self._context.agents.send(collector, kind="list")
        tests: list[Test] = []
        while True:
            try:
                deadline = self._context.overhead_deadline("hung")
                _, message = await collector.mailbox.receive(deadline)
            except Overdue as overdue:
                raise CannotStart(f"pytest {overdue} while listing its tests") from None
            match message:
                case Page():
                    tests += message.tests
                case Listed(count) if count != len(tests):
                    raise CannotStart(f"pytest collected {count} tests, and listed {len(tests)}")
                case Listed():
                    return tests, message
                case Exit(status):
                    output = logs.excerpt(collector.log)
                    raise CannotStart(f"pytest {collector.fate}", output, status)

    async def work(self, assignment: Assignment) -> None:
        context, worker = self._context, assignment.worker
        envs = context.envs(worker)
        processes = assignment.dispatcher.scheduler.capacity.workers * len(envs)
        spare = capacity.cores() > processes and (worker.needs.fresh or self._had_a_fault)
        allowance = context.cell.free_mib * context.cell.suite.nodes // processes
        name = context.logs.unique("worker")
        starts = (
            self._collectors.start(
                env, f"{name}-rank{rank}" if worker.needs.ranks else name, allowance, spare=spare
            )
            for rank, env in enumerate(envs)
        )
        started = await asyncio.gather(*starts, return_exceptions=True)
        ranks = Mailbox([process for process in started if isinstance(process, Process)])
        for failure in started:
            if isinstance(failure, BaseException):
                await context.agents.kill(ranks)
                raise failure
        followed = PytestWorker(context, assignment, ranks)
        await followed.follow()
        self._had_a_fault |= followed.faulted
        self._device_mib = max(self._device_mib, followed.device_mib)
        if not followed.leaked:  # A leak fills whatever it is allowed, and says nothing of needs.
            peaks = (process.exit.peak_mib for process in ranks.processes if process.exit)
            self._host_mib = max(self._host_mib, *peaks, 0)

    async def finish(self) -> None:
        emit = self._context.emit
        emit(Observed(device_mib=self._device_mib, host_mib=self._host_mib))
        await self._collectors.close()
        for case in list(self._collectors.broken.values())[self._told :]:
            emit(case)
        sizes = self._collectors.sizes
        if grown := [file for file, size in self._listed.items() if sizes.get(file, 0) > size]:
            why = "other ranks or devices collect more there than the first process, so some never"
            emit(Problem(f"{text.sample(grown)}: {why} ran"))
        if self._for_coverage:
            await self._merge_coverage(self._for_coverage)

    async def _merge_coverage(self, worker: Worker) -> None:
        context = self._context
        argv = self._collectors.argv("coverage")
        process = context.spawn(argv, context.envs(worker)[0], "coverage")
        overdue = await context.wait(process, context.overhead_deadline("hung"))
        output = logs.excerpt(process.log)
        table = output[output.rfind("\n", 0, max(0, output.find(" coverage: "))) + 1 :]
        table = table.strip().rpartition("\n")[0]  # without pytest's "no tests ran"
        context.emit(Note(f"merged coverage:\n{table}", minor=True))
        if overdue or (process.exit and process.exit.status):
            said = [line for line in output.splitlines() if line.startswith(("FAIL ", "ERROR: "))]
            context.emit(Problem(f"coverage: {said[-1] if said else overdue or process.fate}"))


def _explain(error: CannotStart) -> Case:
    """pytest has one status for a wrong argument and for a conftest that does not import."""
    if error.status == _USAGE_ERROR and "while loading conftest" not in error.output:
        lines = error.output.splitlines()
        said = [line for line in lines if "error: " in line.lower() and "usage: " not in line]
        raise UsageError(f"pytest: {said[-1].split(': ', 1)[1] if said else error}")
    words = ("collection failure", error.what, text.last_lines(error.output, 1))
    whole = Test("collection", "", "collection")
    case = whole.case("errored", ": ".join(filter(None, words)), phase="start-up")
    return replace(case, output=error.output)


def _scope(test: Test, dist: str) -> str:
    """The group that xdist's `--dist` would put a test in."""
    return test.file if dist == "loadfile" else test.id.partition("[")[0].rpartition("::")[0]


def _uncollected(file: Uncollected) -> Case:
    result = file.result
    case = file.test.case(result.outcome, message_of(result), phase=result.phase)
    return replace(case, detail=detail_of(result))
