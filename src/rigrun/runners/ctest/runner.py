"""The ctest runner: one ctest process for each test, so that each has its own devices and limit."""

import asyncio
import functools
import random
import re
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.devices import vendors
from rigrun.model.case import Case, Test
from rigrun.model.problem import Problem
from rigrun.process import logs
from rigrun.results import junit_in
from rigrun.runners.base import CannotStart, Collection, ask
from rigrun.runners.context import Context, log_name
from rigrun.runners.ctest import listing, options, outcome, resources
from rigrun.runners.ctest.listing import Entry
from rigrun.runners.ctest.ready_queue import Permit, ReadyQueue
from rigrun.schedule.assignment import Assignment
from rigrun.schedule.scheduler import Worker

_CUSTOM_COMMAND = re.compile(r"^Run command: ", re.MULTILINE)


class CTestRunner:
    """Asks ctest which tests it would run, and then has it run them one at a time.

    The dispatcher knows nothing of ctest's rules, so the workers share a `ReadyQueue`. A worker
    whose test may not start yet runs another that may. That result is kept until the dispatcher
    hands the test out, so no worker idles, and none waits for a test that nobody runs.
    """

    def __init__(self, context: Context) -> None:
        cell = context.cell
        assert cell.suite.ctest is not None
        self._context = context
        self._settings = cell.suite.ctest
        self._folder = cell.fill(self._settings.dir)
        self._build = Path(cell.suite.cwd, self._folder).absolute()
        args = cell.expand([*self._settings.args, *cell.flags.args], program=False)
        self._options = options.parse(args, cell.env)
        self._spec = self._options.resource_spec or resources.configured(self._build)
        self._entries: dict[str, Entry] = {}
        self._tests: dict[Entry, Test] = {}
        self._queue = ReadyQueue([], [], 1)
        self._first: Assignment | None = None
        """The first worker's. The last clean-up tests run with its devices."""
        self._round = -1
        self._changing_rounds = asyncio.Lock()
        self._changed = asyncio.Event()
        self._kept: dict[Entry, Case] = {}
        """Results that the dispatcher has not asked for."""
        self._reported: dict[Entry, Case] = {}

    def _argv(self, *args: str) -> list[str]:
        # To ctest, a process whose one test is disabled has found no tests.
        own = ["--test-dir", self._folder, "-j1", "--no-tests=ignore"]
        return ["ctest", *own, *args, *self._options.common]

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        asked, cell = self._options, self._context.cell
        chosen = known = await self._list(workers[0], [])
        if asked.filters:
            chosen = listing.among(known, await self._list(workers[0], asked.filters))
        alone = [name.strip() for name in self._settings.alone]
        wanted = dict.fromkeys([*(name.strip() for name in self._settings.tests or ()), *alone])
        if self._settings.tests is not None:
            chosen = listing.with_fixtures((e for e in chosen if e.name in wanted), chosen)
        if asked.shuffle:
            chosen = random.sample(chosen, len(chosen))
        chosen = listing.in_order(chosen)
        ties = listing.ties(chosen) if cell.flags.shard else {}
        for entry in chosen:
            if entry.name in alone:
                entry.properties["RUN_SERIAL"] = True
            self._spec = entry.properties.get("GENERATED_RESOURCE_SPEC_FILE", self._spec)
        for entry in chosen:
            self._entries[entry.id] = entry
            self._tests[entry] = self._test(entry, ties.get(entry, ""))
        names = {entry.name for entry in known}
        absent = (Test(name, name, name) for name in wanted if name not in names)
        return Collection(
            list(self._tests.values()),
            [test.not_run(unknown("test", test.id, names)) for test in absent if cell.wants(test)],
            maxfail=int(asked.stop_on_failure),
            workers=asked.jobs,
            junit=asked.junit and str(self._build / asked.junit),
            one_round_at_a_time=True,
        )

    async def _list(self, worker: Worker, filters: Sequence[str]) -> list[Entry]:
        try:
            plain = await ask(self._context, worker, self._argv("-N", *filters))
            described = await ask(
                self._context, worker, self._argv("--show-only=json-v1", *filters)
            )
            return listing.parse(plain, described)
        except CannotStart as error:
            if error.status == 127:
                raise MachineError(str(error), output=error.output, logs=error.logs) from None
            said = f"cannot list the tests in {self._folder}: {error}"
            raise UsageError(said, output=error.output, logs=error.logs) from None
        except ValueError:
            raise MachineError(
                "ctest did not list its tests; version 3.21 or later is needed"
            ) from None

    def _test(self, entry: Entry, group: str) -> Test:
        seconds = entry.properties.get("TIMEOUT", self._options.timeout) * self._options.tries
        usable = len(self._context.cell.inventory.devices)
        # Asking for every device has the supervisor lease them all, and then collect again.
        short = self._has_resources(entry) and len(self._context.devices) < usable
        return Test(
            entry.id,
            entry.id,  # ctest's own report repeats the name here.
            entry.name,
            devices=usable if short else 0,
            group=group,
            timeout=seconds + 30,
        )

    def _has_resources(self, entry: Entry) -> bool:
        return bool(self._spec and entry.properties.get("RESOURCE_GROUPS"))

    def _slots(self) -> resources.Slots | None:
        if not self._spec:
            return resources.Slots()
        if not (slots := resources.read(self._build / self._spec)):
            self._context.note(
                f"tests with RESOURCE_GROUPS run one at a time, as rigrun cannot read {self._spec}"
            )
        return slots or None

    async def work(self, assignment: Assignment) -> None:
        self._first = self._first or assignment
        try:
            while tests := assignment.take():
                await self._begin_round(tests[0].round, assignment)
                entry = self._entries[tests[0].id]
                await self._run_until(entry, assignment)
                if case := self._kept.pop(entry, None):
                    if not assignment.running:
                        assignment.begin(entry.id)
                    if not self._has_failed_for_good(entry):
                        self._reported[entry] = case
                    assignment.report(case)
        except asyncio.CancelledError:
            if assignment.worker.has_worked:  # The run is ending, and `finish` will not be called.
                self._report_kept()
            raise
        finally:
            self._wake()

    async def _begin_round(self, number: int, assignment: Assignment) -> None:
        """Each round of `repeat` is as a run of ctest, with fixtures of its own."""
        dispatcher = assignment.dispatcher
        async with self._changing_rounds:
            if number > self._round:
                await self._clean_up(assignment)
                selected = [self._entries[id_] for id_ in dispatcher.seconds]
                processors = dispatcher.scheduler.capacity.workers
                slots, retries = functools.cache(self._slots), dispatcher.suite.retries
                self._queue = ReadyQueue(list(self._tests), selected, processors, slots, retries)
                self._round = number

    async def _clean_up(self, assignment: Assignment) -> None:
        """Run the clean-up tests that were not selected, or that a second run has made due."""
        while not assignment.dispatcher.stopped and (permit := self._queue.start()):
            await self._run_and_keep(permit, assignment.worker)
        self._report_kept()

    def _has_failed_for_good(self, entry: Entry) -> bool:
        """A retry makes up for a failure, and a later round does not."""
        earlier = self._reported.get(entry)
        return bool(earlier and earlier.bad) and self._context.cell.suite.repeat > 1

    async def _run_until(self, own: Entry, assignment: Assignment) -> None:
        """Run tests until `own` has a result, or the run is stopped."""
        queue, dispatcher = self._queue, assignment.dispatcher
        while own not in self._kept and not dispatcher.stopped:
            if (queue.is_open(own) or queue.again(own)) and (permit := queue.start(own)):
                if permit.entry is own:
                    assignment.begin(own.id)
                await self._run_and_keep(permit, assignment.worker)
            else:
                await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _run_and_keep(self, permit: Permit, worker: Worker) -> None:
        entry = permit.entry
        if permit.unmet:
            why = f"its fixture's set-up failed: {', '.join(permit.unmet)}"
            case = self._tests[entry].not_run(why)
        else:
            case = await self._run(permit, worker)
        self._queue.end(entry, failed=case.bad)
        if not (entry in self._kept and self._kept[entry].bad):
            self._kept[entry] = case
        self._wake()

    async def _run(self, permit: Permit, worker: Worker) -> Case:
        context, entry, test = self._context, permit.entry, self._tests[permit.entry]
        report = context.new_report("ctest")
        # The queue has seen to the fixtures, so ctest must not add them.
        args = ["-V", "-I", f"0,0,0,{entry.position}", "-FA", ".*", "--output-junit", str(report)]
        env = context.envs(worker)[0] | {"CTEST_OUTPUT_ON_FAILURE": "0"}
        if self._has_resources(entry):
            args += self._spec_args(permit)
            # The specification's ids count the devices that ctest would see.
            env |= vendors.pin(context.cell.device, context.cell.inventory.devices)
        began, suite = time.time(), context.cell.suite
        name = f"{test.id}-{log_name(worker)}"
        process = context.spawn(self._argv(*args), env, name, lasting=bool(entry.sets_up))
        overdue = await context.wait(process, context.test_deadline(test), suite.silence)
        reported = [case for run in junit_in.read(report) for case in run.cases]
        report.unlink(missing_ok=True)
        if logs.search(process.log, _CUSTOM_COMMAND):
            context.note(
                "CTEST_CUSTOM_PRE_TEST and CTEST_CUSTOM_POST_TEST run around each test, not once;"
                " a ctest fixture would run once"
            )
        case = outcome.judge(test, process, overdue, reported)
        case = context.place(case, worker, process.mailbox, began)
        return replace(case, devices=self._given(permit) or case.devices)

    def _spec_args(self, permit: Permit) -> list[str]:
        if permit.share is None:  # ctest finds a path with CMake's variables in it by itself.
            return [] if "${" in self._spec else ["--resource-spec-file", self._spec]
        path = self._context.logs.new("resources", suffix=".json")
        path.write_text(resources.spec_of(permit.share))
        return ["--resource-spec-file", str(path)]

    def _given(self, permit: Permit) -> tuple[str, ...]:
        """The labels of the devices in a test's share of the resources."""
        ids = {id_ for _, id_ in permit.share or ()}
        devices = enumerate(self._context.cell.inventory.devices)
        return tuple(device.label for index, device in devices if str(index) in ids)

    async def finish(self) -> None:
        if self._first:
            await self._clean_up(self._first)
            self._record_failures()

    def _report_kept(self) -> None:
        assert self._first is not None
        once = self._context.cell.suite.repeat == 1  # Otherwise one result is no verdict.
        for entry, case in self._kept.items():
            if once and entry.id in self._first.dispatcher.seconds and entry not in self._reported:
                self._context.emit(case)
            elif case.bad and not (entry in self._reported and self._reported[entry].bad):
                what = f"{entry.id}, which ran as another test's fixture, failed: {case.message}"
                self._context.emit(Problem(what).showing(case.output, case.logs))
            else:
                continue
            self._reported[entry] = case
        self._kept.clear()

    def _record_failures(self) -> None:
        """Each ctest process has replaced the list that `--rerun-failed` reads with its own."""
        lines = [f"{e.number}:{e.name}\n" for e, case in self._reported.items() if case.bad]
        try:
            if lines:
                (self._build / "Testing/Temporary/LastTestsFailed.log").write_text("".join(lines))
        except OSError as error:
            self._context.note(
                f"ctest's --rerun-failed will not know this run's failures ({error.strerror});"
                " use --last-failed"
            )
