"""The pytest runner: one collection, and long-lived workers that pull tests."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.errors import UsageError
from rigrun.model.events import UNCOLLECTED, Case, Note, Problem
from rigrun.process import logs
from rigrun.process.connection import Mailbox, Overdue, Process
from rigrun.process.messages import Exit, Listed, Page, Uncollected
from rigrun.runners.base import CannotStart, Collection
from rigrun.runners.context import Rig
from rigrun.runners.pytest.collectors import Hosts
from rigrun.runners.pytest.worker import Shift
from rigrun.schedule import capacity
from rigrun.schedule.dispatcher import Feed
from rigrun.schedule.jobs import Test
from rigrun.schedule.scheduler import Slot

_USAGE_ERROR = 4


class PytestRunner:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._hosts = Hosts(rig)
        self._coverage_slot: Slot | None = None
        self._had_a_fault = False
        self._peak_mib = 0
        self._listed: Counter[str] = Counter()
        self._told = 0
        """How many broken files the collection had. Another rank's host may find more."""

    async def collect(self, slots: Sequence[Slot]) -> Collection:
        try:
            host = await self._hosts.first([env for slot in slots for env in self._rig.envs(slot)])
            tests, listed = await self._list(host)
        except CannotStart as error:
            self._told = len(self._hosts.broken)
            return Collection(cases=[*self._hosts.broken.values(), self._explain(error)])
        self._told = len(self._hosts.broken)
        self._listed = Counter(test.file for test in tests)
        self._coverage_slot = slots[0] if listed.coverage else None
        if listed.dist in ("loadfile", "loadscope"):
            tests = [replace(test, group=_scope(test, listed.dist)) for test in tests]
        cases = [*self._hosts.broken.values(), *map(_uncollected, listed.uncollected)]
        return Collection(tests, cases, listed.root, listed.maxfail, listed.workers, listed.junit)

    async def _list(self, host: Process) -> tuple[list[Test], Listed]:
        self._rig.link.send(host, kind="list")
        tests: list[Test] = []
        while True:
            try:
                _, message = await host.mailbox.receive(self._rig.overhead_deadline("hung"))
            except Overdue as overdue:
                raise CannotStart(f"pytest {overdue} while listing its tests") from None
            match message:
                case Page():
                    tests += message.tests
                case Listed():
                    return tests, message
                case Exit(status):
                    raise CannotStart(f"pytest {host.fate}", logs.excerpt(host.log), status)

    def _explain(self, error: CannotStart) -> Case:
        """pytest has one status for a wrong argument and for a conftest that does not import."""
        if error.status == _USAGE_ERROR and "while loading conftest" not in error.output:
            lines = error.output.splitlines()
            said = [line for line in lines if "error: " in line.lower() and "usage: " not in line]
            raise UsageError(f"pytest: {said[-1].split(': ', 1)[1] if said else error}")
        message = f"{UNCOLLECTED}: {error.what}: {text.last_lines(error.output, 1)}".removesuffix(
            ": "
        )
        return Case("collection", "", "collection", "errored", message=message, output=error.output)

    async def work(self, feed: Feed) -> None:
        rig, slot = self._rig, feed.slot
        envs = rig.envs(slot)
        idle_cores = capacity.cores() > feed.dispatcher.scheduler.capacity.workers * len(envs)
        spare = idle_cores and (slot.needs.fresh or self._had_a_fault)
        name = rig.logs.unique("worker")
        starts = (
            self._hosts.start(env, f"{name}-rank{rank}" if slot.needs.ranks else name, spare=spare)
            for rank, env in enumerate(envs)
        )
        started = await asyncio.gather(*starts, return_exceptions=True)
        crew = Mailbox([process for process in started if isinstance(process, Process)])
        for failure in started:
            if isinstance(failure, BaseException):
                await rig.link.kill(crew)
                raise failure
        shift = Shift(rig, feed, crew)
        await shift.work()
        self._had_a_fault |= shift.cut_short
        self._peak_mib = max(self._peak_mib, shift.peak_mib)

    async def finish(self) -> None:
        # A run of a few small tests must not make the next full run crowd its devices.
        history = self._rig.history
        history.peak_mib = max(self._peak_mib, history.peak_mib * 9 // 10)
        await self._hosts.close()
        for case in list(self._hosts.broken.values())[self._told :]:
            self._rig.emit(case)
        if grown := [f for f, size in self._listed.items() if self._hosts.sizes.get(f, 0) > size]:
            why = "other ranks or devices collect more there than the first process, so some never"
            self._rig.emit(Problem(f"{text.sample(grown)}: {why} ran"))
        if self._coverage_slot:
            await self._merge_coverage(self._coverage_slot)

    async def _merge_coverage(self, slot: Slot) -> None:
        rig = self._rig
        process = rig.spawn(self._hosts.argv("coverage"), rig.envs(slot)[0], "coverage")
        overdue = await rig.wait(process, rig.overhead_deadline("hung"))
        output = logs.excerpt(process.log)
        table = output[output.rfind("\n", 0, max(0, output.find(" coverage: "))) + 1 :]
        rig.emit(Note(f"merged coverage:\n{table.strip().rpartition(chr(10))[0]}", minor=True))
        if overdue or (process.exit and process.exit.status):
            said = [line for line in output.splitlines() if line.startswith(("FAIL ", "ERROR: "))]
            rig.emit(Problem(f"coverage: {said[-1] if said else overdue or process.fate}"))


def _scope(test: Test, dist: str) -> str:
    """The group that xdist's `--dist` would put a test in."""
    return test.file if dist == "loadfile" else test.id.partition("[")[0].rpartition("::")[0]


def _uncollected(file: Uncollected) -> Case:
    return replace(
        file.test.case(file.result.outcome, file.result.message), detail=file.result.detail
    )
