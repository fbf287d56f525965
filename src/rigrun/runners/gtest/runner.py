"""The gtest runner: a process for each batch of a binary's tests."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.errors import UsageError
from rigrun.model.case import Case, Test
from rigrun.runners.base import CannotStart, Collection, ask
from rigrun.runners.context import Context, log_name
from rigrun.runners.gtest import listing, options, report
from rigrun.runners.gtest.batch import Batch
from rigrun.runners.gtest.listing import Listed, Name
from rigrun.runners.repeated_names import distinct
from rigrun.schedule import capacity
from rigrun.schedule.assignment import Assignment
from rigrun.schedule.scheduler import Worker

_FILTER_BYTES = 120_000  # Linux takes no argument over 128 KiB.
_BATCH = 200
# Patterns are matched where the tests run, which may be a container.
_GLOB = (
    "import glob, os, sys; [print(p) for p in sorted(glob.glob(sys.argv[1])) if os.path.isfile(p)]"
)
_PLAIN = {"GTEST_COLOR": "no", "GTEST_BRIEF": "0", "GTEST_PRINT_TIME": "1"}
_HELP = re.compile(r"^This program contains tests written using Google Test", re.MULTILINE)


class GTestRunner:
    """Lists each binary's tests, and runs them in batches through `--gtest_filter`."""

    def __init__(self, context: Context) -> None:
        cell = context.cell
        assert cell.suite.gtest is not None
        self._context = context
        self._settings = cell.suite.gtest
        args = cell.expand([*self._settings.args, *cell.flags.args], program=False)
        self._options = options.parse(args, cell.env, Path(cell.suite.cwd))
        self._binaries: dict[str, str] = {}
        self._listed: dict[str, Listed] = {}
        self._sizes: Counter[str] = Counter()
        self._cases: dict[str, tuple[str, Case]] = {}
        self._elements: dict[str, Element] = {}
        """This and `_cases`, with each one's binary, are kept only for `--gtest_output`."""

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        cases, paths = [], []
        for pattern in self._settings.binaries:
            argv = self._context.cell.expand(["python", "-c", _GLOB, pattern])
            if not (matches := (await ask(self._context, workers[0], argv)).splitlines()):
                cases.append(_not_run(pattern, f"no binary matches {argv[-1]}"))
            paths += matches
        for path in dict.fromkeys(path if "/" in path else f"./{path}" for path in paths):
            name = PurePosixPath(path).name
            self._binaries[path if name in self._binaries else name] = path
        cores = asyncio.Semaphore(capacity.cores())

        async def list_one(binary: str) -> list[Listed]:
            try:
                async with cores:
                    return await self._list(binary, workers[0])
            except CannotStart as error:
                case = _not_run(binary, str(error))
                cases.append(replace(case, output=error.output, logs=error.logs))
                return []

        listed = await asyncio.gather(*map(list_one, self._binaries))
        self._cases |= {case.id: (case.id, case) for case in cases}
        tests = self._tests(dict(zip(self._binaries, listed, strict=True)))
        return Collection(tests, cases, maxfail=int(self._options.fail_fast))

    async def _list(self, binary: str, worker: Worker) -> list[Listed]:
        asked = self._options
        chosen = every = await self._names(binary, worker)
        if not (chosen or asked.filtered):
            raise CannotStart("the binary lists no tests")
        if not all(name.exact for name in chosen):  # Their patterns may match what is filtered out.
            every = await self._names(binary, worker, "--gtest_filter=*")
        tests = listing.identify(chosen, every, also_disabled=asked.also_disabled)
        self._sizes[binary] = len(tests)
        if asked.shard:
            return listing.in_shard(tests, *asked.shard, also_disabled=asked.also_disabled)
        return tests

    async def _names(self, binary: str, worker: Worker, *args: str) -> list[Name]:
        """The list as XML has each name whole, and nothing else that the binary prints."""
        xml = self._context.new_report("gtest")
        argv = [*self._argv(binary, xml), *args, "--gtest_list_tests"]
        if self._options.shard:
            argv = ["env", "-u", "GTEST_TOTAL_SHARDS", "-u", "GTEST_SHARD_INDEX", *argv]
        try:
            printed = await ask(self._context, worker, argv)
        finally:
            reported = report.read(xml)
        if reported is not None:
            return [name for name, _ in reported]
        if _HELP.search(printed):
            raise UsageError(
                f"{binary} prints its help instead of running; check the --gtest_ flags among"
                f" {' '.join(self._options.args)}"
            )
        return listing.parse(printed)

    def _tests(self, listed: dict[str, list[Listed]]) -> list[Test]:
        cell, asked = self._context.cell, self._options
        # These ask for the binary's own order, which takes one process.
        serial = cell.suite.workers == 1 and not cell.flags.shard
        whole = serial or asked.shuffle or asked.fail_fast
        if whole and not serial:
            flag = "--gtest_shuffle" if asked.shuffle else "--gtest_fail_fast"
            self._context.note(f"each binary runs in one worker, because of {flag}", minor=True)
        owners = Counter(name for each in listed.values() for name in {t.name for t in each})
        tests = []
        for binary, each in listed.items():
            if whole and len({test.name for test in each}) < len(each):
                self._context.note(f"{binary} runs in several processes: it repeats a test's name")
            for test, full in zip(each, distinct([str(test.name) for test in each]), strict=True):
                suite, id_ = test.name.suite, f"{binary}::{full}"
                classname = suite if owners[test.name] == 1 else f"{binary}.{suite}"
                name, group = full.removeprefix(f"{suite}."), binary if whole else ""
                tests.append(Test(id_, classname, name, binary, group=group))
                self._listed[id_] = test
        return tests

    def _argv(self, binary: str, xml: Path) -> list[str]:
        return [self._binaries[binary], *self._options.args, f"--gtest_output=xml:{xml}"]

    async def work(self, assignment: Assignment) -> None:
        while tests := assignment.take(_BATCH):
            if assignment.within_group:
                tests = assignment.take(self._sizes[tests[0].file])
            batch = await self._run(assignment, self._together(tests))
            if batch.suspects:
                await self._narrow_down(assignment, batch)

    def _together(self, tests: Sequence[Test]) -> Sequence[Test]:
        """The first of these tests, as far as one process can run exactly them."""
        names = {self._listed[test.id].name for test in tests}
        if len(names) == self._sizes[tests[0].file] and len({test.file for test in tests}) == 1:
            return tests
        size = 0
        for count, test in enumerate(tests):
            listed = self._listed[test.id]
            size += len(str(listed.name).encode()) + 1
            if listed.shard or size > _FILTER_BYTES or test.file != tests[0].file:
                return tests[: count or 1]
        return tests

    async def _run(self, assignment: Assignment, tests: Sequence[Test]) -> Batch:
        context, binary = self._context, tests[0].file
        xml = context.new_report("gtest")
        listed = [self._listed[test.id] for test in tests]
        argv, shard = self._argv(binary, xml), None
        if len(tests) < self._sizes[binary]:
            argv.append(f"--gtest_filter={':'.join(each.name.pattern for each in listed)}")
            shard = listed[0].shard
        env = context.envs(assignment.worker)[0] | _PLAIN
        if shard or self._options.shard:
            index, total = shard or (0, 1)
            env |= {"GTEST_SHARD_INDEX": str(index), "GTEST_TOTAL_SHARDS": str(total)}

        recorded = set()

        def record(case: Case) -> None:
            earlier = self._cases.get(case.id) if context.cell.suite.repeat > 1 else None
            if self._options.output and not (earlier and earlier[1].bad):
                self._cases[case.id] = binary, case
                recorded.add(case.id)

        named = [(each.name, test) for each, test in zip(listed, tests, strict=True)]
        process = context.spawn(argv, env, f"{binary}-{log_name(assignment.worker)}")
        batch = Batch(context, assignment, self._options, process, named, record)
        await batch.follow(xml)
        if self._options.output:
            self._elements |= {id_: e for id_, e in batch.elements.items() if id_ in recorded}
        return batch

    async def _narrow_down(self, assignment: Assignment, batch: Batch) -> None:
        """Run a batch's suspects in smaller batches, until one test has the fault by itself."""
        context, process, left = self._context, batch.process, batch.suspects
        what = "ran out of time" if batch.fault == "timeout" else process.fate
        what = f"{left[0].file} {what} without saying which test was running"
        context.note(f"{what}, so the tests of that batch ran again in smaller ones")
        # Halving would wait out a hang at every step.
        size = 1 if batch.fault == "timeout" else math.ceil(len(left) / 2)
        while left and not assignment.dispatcher.stopped:
            tests = self._together(left[:size])
            part, left = await self._run(assignment, tests), left[len(tests) :]
            if part.suspects:
                await self._narrow_down(assignment, part)
            if part.fault:
                return
        # Slow tests can use up one test's time between them, but nothing excuses a crash.
        if batch.fault == "crash" and not left:
            suspects = text.sample([test.id for test in batch.suspects])
            case = context.exit_error(process, f"{what}, and not when these ran apart: {suspects}")
            self._cases[case.id] = batch.suspects[0].file, case
            context.emit(case)

    async def finish(self) -> None:
        """Write the report that `--gtest_output` asks for."""
        if not (asked := self._options.output) or self._context.cell.trial:
            return
        cases = []
        for id_ in dict.fromkeys([*self._listed, *self._cases]):
            if id_ in self._cases:
                (binary, case), listed = self._cases[id_], self._listed.get(id_)
                name = listed.name if listed else Name("NonTestSuiteFailure", case.name)
                cases.append(
                    (binary, name, report.element_for(name, case, self._elements.get(id_)))
                )
        path = Path(self._context.cell.suite.cwd, asked)
        if not asked.endswith("/"):
            report.write(path, cases)
            return
        for binary in self._binaries:
            own = (case for case in cases if case[0] == binary)
            report.write(report.in_folder(path, PurePosixPath(binary).name), own)


def _not_run(name: str, why: str) -> Case:
    return Test(name, name, name).not_run(why)
