"""The gtest runner: a process for each batch of a binary's tests, followed through its output.

gtest writes its XML only at a clean exit. Its `[ RUN ]` lines also tell which test crashed or hung.
"""

import asyncio
import re
import time
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from rigrun.base import text
from rigrun.model.case import Case, Fault, Outcome, Test
from rigrun.process import logs
from rigrun.process.mailbox import Process
from rigrun.runners.base import CannotStart, Collection, ask
from rigrun.runners.context import Context
from rigrun.schedule import capacity
from rigrun.schedule.dispatcher import Assignment
from rigrun.schedule.scheduler import Worker

_BATCH = 200
_POLL_SECONDS = 0.05
_MARKER = re.compile(
    rb"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+)(?:[^\n]*\((\d+) ms\))?[^\n]*\n|: Failure\n"
)
_TORN_DOWN = re.compile("Global test environment tear-down")
_OUTCOMES: dict[bytes, Outcome] = {b"OK": "passed", b"FAILED": "failed", b"SKIPPED": "skipped"}
# Patterns are matched where the tests run, which may be a container.
_GLOB = (
    "import glob, os, sys; [print(p) for p in sorted(glob.glob(sys.argv[1])) if os.path.isfile(p)]"
)
_PLAIN = {"GTEST_COLOR": "no", "GTEST_BRIEF": "0", "GTEST_PRINT_TIME": "1", "GTEST_REPEAT": "1"}


class GTestRunner:
    """Lists each binary's tests, and runs them in batches through `--gtest_filter`."""

    def __init__(self, context: Context) -> None:
        assert context.cell.suite.gtest is not None
        self._context = context
        self._settings = context.cell.suite.gtest
        args = context.cell.expand([*self._settings.args, *context.cell.flags.args], program=False)
        self._args = [arg for arg in args if not arg.startswith(("--gtest_color", "--gtest_brief"))]
        self._binaries: dict[str, str] = {}

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        found, paths = Collection(), []
        for pattern in self._settings.binaries:
            argv = self._context.cell.expand(["python", "-c", _GLOB, pattern])
            if not (matches := (await ask(self._context, workers[0], argv)).splitlines()):
                found.cases.append(_not_run(pattern, f"no binary matches {argv[-1]}"))
            paths += matches
        for path in dict.fromkeys(paths):
            name = PurePosixPath(path).name
            self._binaries[path if name in self._binaries else name] = (
                path if "/" in path else f"./{path}"
            )
        turns = asyncio.Semaphore(capacity.cores())

        async def list_one(name: str) -> list[Test]:
            argv = [self._binaries[name], *self._args, "--gtest_list_tests"]
            try:
                async with turns:
                    tests = _parse_listing(name, await ask(self._context, workers[0], argv))
            except CannotStart as error:
                found.cases.append(replace(_not_run(name, error.what), output=error.output))
                return []
            if not tests and not self._args:
                found.cases.append(_not_run(name, "the binary lists no tests"))
            return tests

        for tests in await asyncio.gather(*map(list_one, self._binaries)):
            found.tests.extend(tests)
        return found

    async def work(self, assignment: Assignment) -> None:
        context = self._context
        while tests := assignment.take(_BATCH):
            batch = {f"{test.classname}.{test.name}": test for test in tests}
            only = f"--gtest_filter={':'.join(batch)}"
            argv = [self._binaries[tests[0].file], *self._args, only]
            process = context.spawn(
                argv, context.envs(assignment.worker)[0] | _PLAIN, tests[0].file
            )
            await _Batch(context, assignment, process, batch).follow()

    async def finish(self) -> None: ...


class _Batch:
    """One run of a binary. A fault ends it, and the tests that are left go to the next batch."""

    def __init__(
        self, context: Context, assignment: Assignment, process: Process, tests: dict[str, Test]
    ) -> None:
        self._context, self._assignment, self._process, self._left = (
            context,
            assignment,
            process,
            tests,
        )
        self._tail = logs.Tail(process.log)
        self._size = len(tests)
        self._name = ""
        self._failed = self._failed_between_tests = False
        self._offset = 0
        self._began = self._heard = time.time()
        self._deadline = context.test_deadline(next(iter(tests.values())))

    async def follow(self) -> None:
        process, overdue = self._process, ""
        while not (process.exit or overdue):
            await process.mailbox.poll(_POLL_SECONDS)
            self._read()
            overdue = self._overdue() if process.mailbox.is_heard and not process.exit else ""
        self._read()
        await self._context.agents.kill(process.mailbox, unwind=True)
        assert process.exit is not None

        explained = self._failed and not self._failed_between_tests
        if not overdue and not self._name and process.exit.status == int(explained):
            # After a clean exit, the tests that gtest never mentioned are disabled ones.
            self._skip([n for n in self._left if re.search(r"(^|[./])DISABLED_", n)], "disabled")
            if len(self._left) == self._size and logs.search(process.log, _TORN_DOWN):
                self._skip(list(self._left), "skipped by the binary's global set-up")
            if len(self._left) < self._size:
                return
        # A fault between tests belongs to the next one: its suite's set-up was running.
        if not self._name and self._left:
            self._begin(next(iter(self._left)), self._offset)
        if self._name:
            what = overdue or f"crashed: the process {process.fate}"
            self._end("errored", what, None, fault="timeout" if overdue else "crash")
        else:
            what = f"the binary {overdue or process.fate} after its last test"
            self._context.emit(self._context.exit_error(process, what, self._offset))

    def _skip(self, names: Sequence[str], why: str) -> None:
        for name in names:
            self._begin(name, self._tail.offset)
            self._end("skipped", why, self._tail.offset)

    def _overdue(self) -> str:
        silence = self._context.cell.suite.silence
        if silence and time.time() - self._heard > silence:
            return f"timed out: printed nothing for {text.duration(silence)}"
        return self._deadline.why if self._deadline.passed else ""

    def _read(self) -> None:
        for offset, chunk in self._tail.read():
            self._heard = time.time()
            for marker in _MARKER.finditer(chunk):
                name = (marker[2] or b"").decode(errors="replace")
                if not name:
                    self._failed_between_tests |= not self._name
                elif marker[1] == b"RUN" and name in self._left and not self._name:
                    self._begin(name, offset + marker.end())
                elif marker[1] != b"RUN" and name == self._name:
                    seconds = int(marker[3] or 0) / 1000
                    self._end(_OUTCOMES[marker[1]], "", offset + marker.start(), seconds=seconds)

    def _begin(self, name: str, offset: int) -> None:
        test = self._assignment.begin(self._left.pop(name).id)
        self._name, self._offset, self._began = name, offset, time.time()
        self._deadline = self._context.test_deadline(test)

    def _end(
        self, outcome: Outcome, message: str, end: int | None, fault: Fault = "", seconds: float = 0
    ) -> None:
        assert self._assignment.running is not None
        output = logs.excerpt(self._process.log, self._offset, end, brief=outcome == "passed")
        if outcome != "passed":
            message = message or " ".join(text.head(output, 400).split("\n")[:4]).strip() or outcome
        case = replace(self._assignment.running.case(outcome, message), output=output, fault=fault)
        case = replace(case, seconds=seconds)
        self._failed |= case.bad
        self._name, self._offset = "", end or self._offset
        self._assignment.report(
            self._context.place(case, self._assignment.worker, self._process.mailbox, self._began)
        )


def _parse_listing(binary: str, listing: str) -> list[Test]:
    tests, suite = [], ""
    for line in listing.splitlines():
        entry = line.partition("  #")[0].rstrip()
        if re.fullmatch(r"\S+\.", entry):
            suite = entry[:-1]
        elif suite and re.fullmatch(r"  \S+", entry):
            tests.append(Test(f"{binary}::{suite}.{entry[2:]}", suite, entry[2:], binary))
    return list({test.id: test for test in tests}.values())


def _not_run(name: str, why: str) -> Case:
    return Test(name, name, name).not_run(why)
