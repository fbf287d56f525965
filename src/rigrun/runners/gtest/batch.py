"""Follow one run of a binary.

gtest writes its XML only at a clean exit. Its `[ RUN ]` lines also tell which test crashed or hung,
so they are read as they come. A listener may hide them, and then the XML gives the results.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from rigrun.base import text
from rigrun.model.case import SEVERITY, Case, Fault, Outcome, Test
from rigrun.process import logs
from rigrun.process.mailbox import SILENT, Process
from rigrun.results import junit_dialects
from rigrun.runners.context import Context
from rigrun.runners.gtest import report
from rigrun.runners.gtest.listing import Name
from rigrun.runners.gtest.options import Options
from rigrun.schedule.assignment import Assignment

_POLL_SECONDS = 0.05
_MARKER = re.compile(rb"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\n]*)\n|: Failure\n")
_FIRST_FAILURE = re.compile(r"^.*(?::\d+|unknown file): Failure$", re.MULTILINE)
_AFTER_NAME = re.compile(r"(?:, where .*?)?(?: \((\d+) ms\))?")
_OUTCOMES: dict[bytes, Outcome] = {b"OK": "passed", b"FAILED": "failed", b"SKIPPED": "skipped"}


class Batch:
    """One process of a gtest binary, whose tests are reported as each ends.

    A crash or a hang ends the batch, and the tests that are left go to the next. If there is no
    telling which test was at fault, `suspects` afterwards holds those that may have been.
    """

    def __init__(
        self,
        context: Context,
        assignment: Assignment,
        options: Options,
        process: Process,
        tests: Sequence[tuple[Name, Test]],
        record: Callable[[Case], None],
    ) -> None:
        self.suspects: list[Test] = []
        self.fault: Fault = ""
        self.elements: dict[str, Element] = {}
        """gtest's own record of each test, by its id."""
        self._context, self._assignment, self._options = context, assignment, options
        self.process, self._record = process, record
        self._names = {str(name): name for name, _ in tests}
        self._tests = {str(name): test for name, test in tests}
        self._left = dict(self._tests)
        self._tail = logs.Tail(process.log)
        self._worst: dict[str, Case] = {}
        self._ends: Counter[str] = Counter()
        self._running = ""
        self._trusted = not assignment.running or len(tests) == 1
        """Whether each `[ RUN ]` line has had its result before the next."""
        self._failed = self._failed_between_tests = self._cut_short = False
        self._stray_failure = False
        """One was printed while no test was seen to run. A quiet listener's failures all are."""
        self._offset = 0
        self._began = self._heard = time.time()
        self._deadline = context.test_deadline(tests[0][1])

    async def follow(self, xml: Path) -> None:
        process, overdue = self.process, ""
        while not (process.exit or overdue):
            await process.mailbox.poll(_POLL_SECONDS)
            self._read()
            overdue = self._overdue() if process.mailbox.is_heard and not process.exit else ""
        self._read()
        await self._context.agents.kill(process.mailbox, unwind=True)
        assert process.exit is not None
        reported = report.read(xml)
        if self._ends.keys() >= {name for name in self._tests if not self._is_off(name)}:
            self._failed_between_tests |= self._stray_failure
        # With --gtest_repeat, a report can be that of an earlier round.
        interrupted = overdue or process.exit.status < 0 or (self._running and self._ends)
        if reported is not None and not (self._options.repeat > 1 and interrupted):
            self._settle(reported)
        elif not (overdue or self._running) and process.exit.status == int(self._failed):
            # The binary's main() may have turned the XML off.
            for name in filter(self._is_off, self._in_turn()):
                self._report(name, self._left[name].case("skipped", "disabled"))
        if self._left and not self._cut_short:
            self._blame(overdue)
        elif overdue or process.exit.status != int(self._failed) or self._failed_outside:
            what = f"the binary {overdue or process.fate} after its last test"
            if self._failed_between_tests and process.exit.status == 1:
                what = "a set-up or tear-down failed, outside any test"
            offset = 0 if self._failed_between_tests else self._offset
            self._report_outside(self._context.exit_error(process, what, offset))

    @property
    def _failed_outside(self) -> bool:
        assert self.process.exit is not None
        return self._failed_between_tests and bool(self.process.exit.status)

    def _report_outside(self, case: Case) -> None:
        self._record(case)
        self._context.emit(case)

    def _overdue(self) -> str:
        silence = self._context.cell.suite.silence
        if silence and time.time() - self._heard > silence:
            return SILENT.format(text.duration(silence))
        return self._deadline.why if self._deadline.passed else ""

    def _read(self) -> None:
        for offset, chunk in self._tail.read():
            self._heard = time.time()
            for marker in _MARKER.finditer(chunk):
                said = (marker[2] or b"").decode(errors="replace")
                if not marker[1]:
                    self._stray_failure |= not self._running
                elif marker[1] == b"RUN":
                    self._started(said, offset + marker.end())
                elif said.endswith(": SetUpTestSuite or TearDownTestSuite"):
                    self._failed_between_tests |= not self._running
                elif self._trusted and self._running and said.startswith(self._running):
                    rest = _AFTER_NAME.fullmatch(said, len(self._running))
                    if rest:
                        self._ended(_OUTCOMES[marker[1]], offset + marker.start(), rest[1])

    def _started(self, name: str, offset: int) -> None:
        if name not in self._left or name == self._running or self._cut_short:
            return
        self._deadline = self._context.test_deadline(self._left[name])
        self._trusted &= not self._running
        if self._trusted:
            self._running, self._offset, self._began = name, offset, time.time()
            if self._options.repeat == 1:
                self._begin(self._left[name])

    def _ended(self, outcome: Outcome, end: int, milliseconds: str | None) -> None:
        name, self._running = self._running, ""
        output = logs.excerpt(self.process.log, self._offset, end, brief=outcome == "passed")
        case = self._case(name, outcome, output, int(milliseconds or 0) / 1000)
        self._offset = end
        self._ends[name] += 1
        self._worst[name] = self._with_earlier_rounds(name, case)
        if self._ends[name] == self._options.repeat:
            self._report(name, self._worst[name])

    def _with_earlier_rounds(self, name: str, case: Case) -> Case:
        return max(self._worst.get(name, case), case, key=lambda c: SEVERITY.index(c.outcome))

    def _case(self, name: str, outcome: Outcome, output: str, seconds: float = 0) -> Case:
        failure = _FIRST_FAILURE.search(output) if outcome == "failed" else None
        said = output[failure.start() :] if failure else output  # The test may print before it.
        message = " ".join(text.head(said, 400).split("\n")[:4]).strip() or outcome
        case = self._left[name].case(outcome, "" if outcome == "passed" else message)
        return replace(case, output=output, seconds=seconds or 1e-6)

    def _begin(self, test: Test) -> None:
        if not self._assignment.running:
            self._assignment.begin(test.id)

    def _report(self, name: str, case: Case) -> None:
        assignment = self._assignment
        self._begin(self._left.pop(name))
        self._failed |= case.outcome == "failed"
        case = self._context.place(case, assignment.worker, self.process.mailbox, self._began)
        self._record(case)
        assignment.report(case)
        # gtest skips the rest now. If the failure is known, or is to be retried, they must run.
        if case.bad and self._options.fail_fast and not assignment.dispatcher.stopped:
            self._cut_short = True

    def _in_turn(self) -> list[str]:
        """The tests that are left. One that the dispatcher counts as running comes first."""
        return sorted(self._left, key=lambda name: self._left[name] != self._assignment.running)

    def _settle(self, reported: Sequence[tuple[Name, Element]]) -> None:
        """The binary has reached its end, and its report tells of the tests that are left."""
        elements = {str(name): element for name, element in reported}
        self._running = ""
        for name, element in elements.items():
            failed = element.find("failure") is not None
            if name in self._tests:
                self.elements[self._tests[name].id] = element
            elif not element.get("name"):
                self._failed_between_tests |= failed
            elif element.get("status") == "run":
                self._failed |= failed
                self._context.note(
                    f"{next(iter(self._tests.values())).file} sets its own filter, so each batch"
                    ' also runs other tests; with group = "file" it runs once'
                )
        for name in self._in_turn():
            if not self._cut_short:
                case = self._from_report(name, elements.get(name))
                self._report(name, self._with_earlier_rounds(name, case))

    def _from_report(self, name: str, element: Element | None) -> Case:
        test = self._left[name]
        if element is None:
            return test.not_run("the binary lists it, but ended without running it")
        if element.get("status") == "notrun":
            return test.case("skipped", "disabled")
        outcome: Outcome = "skipped" if element.get("result") == "skipped" else "passed"
        if failures := element.findall("failure"):
            outcome = "failed"
        elif junit_dialects.never_started(element.attrib):
            if outcome == "passed":
                return test.case("skipped", "skipped by the binary's global set-up")
            self._failed_between_tests |= not self._options.fail_fast
        said = "\n".join(part.text or "" for part in failures or element.findall("skipped"))
        case = self._case(name, outcome, text.clip(said, 32_000), float(element.get("time", 0)))
        if failures:  # Which part of the log is this test's is not known.
            case = replace(case, detail=case.output, output=logs.excerpt(self.process.log))
        return case

    def _is_off(self, name: str) -> bool:
        return self._names[name].disabled and not self._options.also_disabled

    def _blame(self, overdue: str) -> None:
        """The process ended with tests left. Give the fault to one of them, or name suspects."""
        self.fault = "timeout" if overdue else "crash"
        candidates = [name for name in self._in_turn() if not self._is_off(name)] or self._in_turn()
        # A fault between tests belongs to the next one: its suite's set-up was running.
        in_order = self._ends and self._options.repeat == 1 and not self._options.shuffle
        if len(candidates) > 1 and not (self._trusted and (self._running or in_order)):
            self.suspects = [self._left[name] for name in candidates]
        else:
            culprit = self._running or candidates[0]
            what = overdue or f"crashed: the process {self.process.fate}"
            case = self._left[culprit].case("errored", what, fault=self.fault)
            self._report(
                culprit, replace(case, output=logs.excerpt(self.process.log, self._offset))
            )
        for name, case in self._worst.items():  # Another run might not repeat these failures.
            if case.bad and name in self._left:
                self.suspects = [test for test in self.suspects if test != self._left[name]]
                self._report(name, case)
