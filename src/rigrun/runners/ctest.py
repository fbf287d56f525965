"""The ctest runner: one ctest process for each test, so that each has its own devices."""

import graphlib
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.model.case import SEVERITY, Case, Test
from rigrun.process import logs
from rigrun.process.mailbox import Process
from rigrun.results import junit_in
from rigrun.runners.base import CannotStart, Collection, ask
from rigrun.runners.context import Context
from rigrun.schedule.dispatcher import Assignment
from rigrun.schedule.scheduler import Worker

# Tests that share one of these must not run at the same time.
_TIES = ("FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP", "RESOURCE_LOCK")
_ABNORMAL = re.compile(r"\*\*\*(Timeout|Exception: \w+)|(Subprocess \w+)\*\*\*Exception")


@dataclass(frozen=True)
class _Listed:
    """A test as `ctest --show-only` describes it."""

    name: str
    properties: dict[str, Any]


class CTestRunner:
    """Lists tests with `--show-only`, and reads each result from ctest's own JUnit report."""

    def __init__(self, context: Context) -> None:
        assert context.cell.suite.ctest is not None
        self._context = context
        self._settings = context.cell.suite.ctest
        self._ctest = ["ctest", "--test-dir", context.cell.fill(self._settings.dir)]
        self._args = context.cell.expand(
            [*self._settings.args, *context.cell.flags.args], program=False
        )

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        known = await self._list(workers[0], [])
        chosen = await self._list(workers[0], self._args) if self._args else known
        known |= chosen  # `-C` adds tests.
        alone = [name.strip() for name in self._settings.alone]
        wanted = [name.strip() for name in self._settings.tests or ()] + alone
        if self._settings.tests is not None:
            chosen = {name: listed for name, listed in chosen.items() if name in wanted}
        groups = _groups(chosen)
        tests = [
            Test(
                name,
                name,  # as in ctest's own report
                name,
                alone=name in alone or bool(chosen[name].properties.get("RUN_SERIAL")),
                group=groups[name],
                timeout=chosen[name].properties.get("TIMEOUT", 0) + 30,
            )
            for name in _in_order(chosen)
        ]
        absent = [Test(name, name, name) for name in dict.fromkeys(wanted) if name not in known]
        cases = [
            test.not_run(unknown("test", test.id, known))
            for test in absent
            if self._context.cell.wants(test)
        ]
        return Collection(tests, cases)

    async def _list(self, worker: Worker, args: Sequence[str]) -> dict[str, _Listed]:
        try:
            output = await ask(self._context, worker, [*self._ctest, *args, "--show-only=json-v1"])
            listing, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
        except CannotStart as error:
            if error.status == 127:
                raise MachineError(str(error)) from None
            raise UsageError(f"cannot list the tests in {self._ctest[-1]}: {error}") from None
        except ValueError:
            raise MachineError(
                "ctest did not list its tests; version 3.21 or later is needed"
            ) from None
        return {
            test["name"]: _Listed(
                test["name"],
                {entry["name"]: entry["value"] for entry in test.get("properties", ())},
            )
            for test in listing.get("tests", ())
        }

    async def work(self, assignment: Assignment) -> None:
        context = self._context
        while tests := assignment.take():
            test, began = assignment.begin(tests[0].id), time.time()
            # Not .xml, or a search of the output folder for reports would count it twice.
            report = context.logs.new("ctest", suffix=".junit")
            only = "^" + re.sub(r"[^\w]", r"\\\g<0>", test.id) + "$"
            argv = [*self._ctest, *self._args, "-R", only, "-V", "--output-junit", str(report)]
            process = context.spawn(argv, context.envs(assignment.worker)[0], test.id)
            overdue = await context.wait(
                process, context.test_deadline(test), context.cell.suite.silence
            )
            found = [case for run in junit_in.read(report) for case in run.cases]
            report.unlink(missing_ok=True)
            case = _verdict(test, process, overdue, found)
            case = replace(case, output=logs.excerpt(process.log, brief=not case.bad))
            assignment.report(context.place(case, assignment.worker, process.mailbox, began))

    async def finish(self) -> None: ...


def _verdict(test: Test, process: Process, overdue: str, found: Sequence[Case]) -> Case:
    assert process.exit is not None
    namesakes = (case for case in found if case.name == test.id)  # Folders may repeat a name.
    own = max(namesakes, key=lambda case: SEVERITY.index(case.outcome), default=None)
    if overdue or not own:
        case = test.case("errored", overdue or f"ctest {process.fate} without reporting the test")
        return replace(case, fault="timeout" if overdue else "crash")
    if not own.bad:
        if process.exit.status:  # such as a fixture's clean-up that failed
            return test.case("errored", f"its report says {own.outcome}, but ctest {process.fate}")
        return test.case(own.outcome, own.message)
    # The report does not tell a crash or ctest's own time limit from an ordinary failure.
    if abnormal := _ABNORMAL.search(logs.excerpt(process.log)):
        case = test.case("errored", f"ctest: {abnormal[1] or abnormal[2]}")
        return replace(case, fault="timeout" if abnormal[1] == "Timeout" else "crash")
    return replace(test.case(own.outcome, own.message or "ctest: Failed"), fault=own.fault)


def _groups(tests: dict[str, _Listed]) -> dict[str, str]:
    """A common name for tests that are tied by a fixture, a lock or DEPENDS; else ""."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while leaders.setdefault(key, key) != key:
            key = leaders[key]
        return key

    for name, test in tests.items():
        ties = [f"\0{value}" for tie in _TIES for value in test.properties.get(tie, ())]
        for other in (*ties, *test.properties.get("DEPENDS", ())):
            leaders[leader(other)] = leader(name)
    return {name: leader(name) if name in leaders else "" for name in tests}


def _in_order(tests: dict[str, _Listed]) -> list[str]:
    after = {name: test.properties.get("DEPENDS", ()) for name, test in tests.items()}
    try:
        return [name for name in graphlib.TopologicalSorter(after).static_order() if name in tests]
    except graphlib.CycleError as error:
        raise UsageError(f"ctest: these tests depend on each other: {error.args[1]}") from None
