"""Make a case of what one ctest process reported and printed."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from rigrun.model.case import Case, Test
from rigrun.process import logs
from rigrun.process.mailbox import Process

# With -V, each line of a test's own output starts with its number and a colon, and these do not.
_RESULT = re.compile(r"^ *(?:1/1)? +Test +#\d+: ", re.MULTILINE)
_ABNORMAL = re.compile(r"\*\*\*(Timeout|Exception: \w+)|(Subprocess \w+)\*\*\*Exception")


def judge(test: Test, process: Process, overdue: str, reported: Sequence[Case]) -> Case:
    output = logs.excerpt(process.log)
    case = _outcome(test, process, overdue, reported, _RESULT.split(output)[1:])
    return replace(case, output=output if case.bad else logs.excerpt(process.log, brief=True))


def _outcome(
    test: Test, process: Process, overdue: str, reported: Sequence[Case], tries: Sequence[str]
) -> Case:
    assert process.exit is not None
    if overdue:
        return test.case("errored", overdue, fault="timeout")
    # The report spells some characters in its own way, so only a plain name can be checked.
    plain = test.name.isascii() and test.name.isprintable()
    if len(reported) != 1 or (plain and reported[0].name != test.name):
        what = f"ctest {process.fate} without reporting the test"
        return test.case("errored", what, fault="crash")
    (own,) = reported
    results = [each.removeprefix(test.name).partition("\n")[0] for each in tries]
    if not own.bad:
        if process.exit.status:
            return test.case("errored", f"its report says {own.outcome}, but ctest {process.fate}")
        failed = (f"ctest: {line.strip(' .*')}" for line in results[:-1] if "***" in line)
        earlier = tuple(failed) if own.outcome == "passed" else ()
        return replace(test.case(own.outcome, own.message), earlier=earlier)
    # The report does not tell a crash or ctest's own time limit from an ordinary failure.
    if results and (abnormal := _ABNORMAL.search(results[-1])):
        case = test.case("errored", f"ctest: {abnormal[1] or abnormal[2]}")
        return replace(case, fault="timeout" if abnormal[1] == "Timeout" else "crash")
    return test.case(own.outcome, own.message or "ctest: Failed", fault=own.fault)
