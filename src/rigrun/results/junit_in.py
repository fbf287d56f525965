"""Read anyone's JUnit XML, as a stream. What is damaged is salvaged, and reported as a problem."""

import json
import math
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import msgspec
from msgspec.structs import replace

from rigrun.base import secrets, text
from rigrun.model.budget import TextBudget
from rigrun.model.case import SEVERITY, Case, Fault, Outcome, Phase, as_earlier
from rigrun.model.events import Header
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.results import format1, junit_dialects
from rigrun.results.junit_out import (
    CASE_PROPERTY,
    NO_FACTS,
    PROBLEM_TYPE,
    PROPERTY,
    XFAIL_TYPE,
    XFAIL_WORDS,
    CaseFacts,
)

MAX_DEPTH = 200
MAX_TAG_CHARACTERS = 8 << 20  # expat rescans an unfinished tag, so its cost is quadratic
_TEXT = 32_000
"""Characters that are kept from each end of a text."""
_TEXT_BUDGET = 32 << 20

_RESULTS: dict[str, Outcome] = {"failure": "failed", "error": "errored", "skipped": "skipped"}
_ATTEMPTS = {"rerun", "flakyFailure", "flakyError", "rerunFailure", "rerunError"}
_STATUSES: dict[str, Outcome] = {
    **dict.fromkeys(("notrun", "disabled", "skipped", "suppressed", "ignored"), "skipped"),
    **dict.fromkeys(("fail", "failed", "failure"), "failed"),
    **dict.fromkeys(("error", "errored"), "errored"),
}
_FAULTS: dict[str, Fault] = {f: f for f in ("crash", "timeout", "cancelled", "not-run")}
# How pytest's own messages start.
_PHASES: dict[str, Phase] = {"collection failure": "collection", "failed on teardown": "teardown"}
_CRASHED = re.compile(r"worker '\w+' crashed|CRASHED with signal")
_ILLEGAL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPE = re.compile(r"&#(?:x0*1[bB]|27);")


class NotJUnit(Exception):
    """The file is XML of another kind. The text is its root element's name."""


class _Refused(Exception):
    """The file passes one of the limits, or holds what no report would."""


def read(path: Path, *, must_be_junit: bool = True) -> list[Run]:
    """The runs in a file: one for each that rigrun wrote, and one for everything else."""
    reader, trouble = _Reader(path), ""
    try:
        reader.parse()
    except NotJUnit as error:
        if not must_be_junit:
            return []
        trouble = f"is not a JUnit report: its root element is <{error}>"
    except expat.ExpatError as error:
        trouble = f"is cut off or malformed ({error})"
    except (_Refused, UnicodeError) as error:
        trouble = f"was refused: {error}"
    except OSError as error:
        trouble = f"cannot be read: {error.strerror}"
    return reader.finish(trouble)


@dataclass
class _Found:
    """One run that is being read."""

    run: Run
    own: bool = False
    """rigrun wrote it, so its fields say all, and nothing is read into its messages."""
    old_excuses: dict[str, str] | None = None
    """Set if it is of format 1."""
    cases: list[Case] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def whole(self) -> Run:
        run, cases, problems = self.run, self.cases, self.run.problems
        if self.old_excuses is not None:
            old = (format1.case(case, run.header.suite) for case in cases)
            cases = [format1.excused(case, self.old_excuses) for case in old]
            problems = list(map(format1.problem, problems))
        header, problems = format1.header(run.header), [*problems, *self.problems]
        seconds = run.seconds if self.own else sum(case.seconds for case in cases)
        return replace(run, header=header, cases=cases, problems=problems, seconds=seconds)


@dataclass
class _Suite:
    """A `<testsuite>` that is open."""

    found: _Found
    claims_failure: bool
    failures_before: int
    retries: bool
    """Whether an empty case that comes again stands for an attempt."""
    seen: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class _OpenCase:
    """A `<testcase>` that is open."""

    attributes: dict[str, str]
    outcome: Outcome | None = None
    message: str = ""
    fault: Fault = ""
    detail: str = ""
    output: str = ""
    earlier: tuple[str, ...] = ()
    properties: dict[str, str] | None = None
    stands_for_problems: bool = False
    xfail: bool = False


class _Reader:
    """expat's handlers for one file. Only the cases are kept in memory, and their texts cut."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._foreign = _Found(Run(Header(str(path))))
        self._own: list[_Found] = []
        self._suites: list[_Suite] = []
        self._case: _OpenCase | None = None
        self._depth = self._case_depth = self._failures = 0
        self._budget = TextBudget(_TEXT_BUDGET)
        self._text = ""
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._refuse_entities

    def parse(self) -> None:
        with self._path.open("rb") as raw:
            head = raw.read(200)
        try:
            file = self._path.open(encoding=_encoding(head), errors="replace", newline="")
        except LookupError:
            raise _Refused(f"it declares the unknown encoding {_encoding(head)}") from None
        with file:
            chunk, unparsed, reached = file.read(1 << 20).lstrip(), 0, 0
            while chunk:
                self._parser.Parse(_ILLEGAL.sub("\ufffd", _ESCAPE.sub("\x1b", chunk)), False)
                position = self._parser.CurrentByteIndex  # -1 while expat 2.6 or later waits
                unparsed = 0 if position > reached else unparsed + len(chunk)
                reached = max(reached, position)
                if unparsed > MAX_TAG_CHARACTERS:
                    raise _Refused(f"one tag is longer than {MAX_TAG_CHARACTERS >> 20} MiB")
                chunk = file.read(1 << 20)
            self._parser.Parse("", True)

    @property
    def _found(self) -> _Found:
        return self._suites[-1].found if self._suites else self._foreign

    def _refuse_entities(self, *_: object) -> None:
        raise _Refused("it declares XML entities, which no JUnit writer uses")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _Refused(f"elements are nested more than {MAX_DEPTH} deep")
        if self._case:
            self._start_in_case(self._case, tag, attributes)
        elif tag in ("testsuite", "testsuites"):
            claimed = any(_number(attributes.get(name, "")) for name in ("failures", "errors"))
            # Ant, which alone writes `package`, never retries. It does repeat names.
            self._suites.append(
                _Suite(self._found, claimed, self._failures, "package" not in attributes)
            )
        elif self._depth == 1:
            raise NotJUnit(tag)
        elif tag == "testcase":
            self._case, self._case_depth = _OpenCase(attributes), self._depth
        elif tag == "property" and attributes.get("name") == PROPERTY:
            self._adopt(attributes.get("value", ""))
        elif tag in ("error", "failure"):  # of a suite as a whole
            self._failures += 1
            self._complain(f"has a suite-level {tag}: {attributes.get('message', '')}")

    def _adopt(self, value: str) -> None:
        try:
            run = msgspec.json.decode(value, type=Run)
        except ValueError as error:
            raise _Refused(f"its {PROPERTY} property is damaged: {error}") from None
        run = run.with_logs(self._if_present)
        found = _Found(replace(run, folder=str(self._path.parent)), own=True)
        if format1.applies_to(run.header, self._path):
            found.old_excuses = format1.excuses(value)
        self._suites[-1].found, self._suites[-1].retries = found, False
        self._own.append(found)

    def _start_in_case(self, case: _OpenCase, tag: str, attributes: dict[str, str]) -> None:
        if tag == "property":
            case.properties = case.properties or {}
            name, value = attributes.get("name", ""), attributes.get("value", "")
            case.properties[name] = value if name == CASE_PROPERTY else text.head(value, _TEXT)
        elif self._depth != self._case_depth + 1:
            return
        elif tag in _ATTEMPTS:
            case.earlier += (attributes.get("message", tag),)
            self._parser.CharacterDataHandler = self._gather
        elif outcome := _RESULTS.get(tag):
            message, fault = attributes.get("message", ""), _FAULTS.get(attributes.get("type", ""))
            if self._found.own:
                case.stands_for_problems = attributes.get("type") == PROBLEM_TYPE
            elif outcome == "skipped" and (
                why := junit_dialects.why_not_run(case.attributes, message)
            ):
                outcome, fault, message = "errored", "not-run", why
            elif outcome != "skipped" and _CRASHED.search(message):
                fault = "crash"
            case.xfail = attributes.get("type") == XFAIL_TYPE
            if case.xfail and message != XFAIL_WORDS:
                message = f"{XFAIL_WORDS}: {message}".rstrip(": ")
            if not case.outcome or SEVERITY.index(outcome) > SEVERITY.index(case.outcome):
                case.outcome, case.message, case.fault = outcome, _kept(message), fault or ""
        if tag in ("failure", "error", "system-out", "system-err") and case.outcome:
            self._parser.CharacterDataHandler = self._gather

    def _gather(self, data: str) -> None:
        self._text += data
        # `_kept` cuts again, so no secret that this splits is shown.
        if len(self._text) > 8 * _TEXT:
            self._text = self._text[: 2 * _TEXT] + self._text[-2 * _TEXT :]

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if case := self._case:
            if self._depth < self._case_depth:
                self._close_case(case)
            elif self._depth == self._case_depth:
                self._parser.CharacterDataHandler = None
                words, self._text = self._text.strip(), ""
                if tag in _ATTEMPTS:
                    case.earlier = (*case.earlier[:-1], as_earlier(case.earlier[-1], _kept(words)))
                elif words and tag in ("failure", "error"):
                    case.detail = _kept(f"{case.detail}\n\n{words}".lstrip())
                elif words:
                    case.output = _kept(f"{case.output}\n{words}".lstrip())
        elif tag in ("testsuite", "testsuites"):
            suite = self._suites.pop()
            if suite.claims_failure and self._failures == suite.failures_before:
                self._failures += 1
                self._complain("claims failures in a header, but has no case that failed")

    def _close_case(self, opened: _OpenCase) -> None:
        self._case, get = None, opened.attributes.get
        if opened.stands_for_problems:  # The gate finds them again.
            self._failures += 1
            return
        facts = self._facts(opened)
        outcome = opened.outcome or _status(get("status", ""), get("result", ""))
        classname, name = get("classname", ""), get("name", "")
        if outcome == "passed" and not (classname or name):  # pytest, when it is interrupted
            name, outcome = "unnamed", "errored"
            opened.message, opened.fault = "not run: the run ended during this test", "not-run"
        elif outcome == "passed" and junit_dialects.never_started(opened.attributes):
            outcome, opened.message = "skipped", "it never started: a global set-up skipped it"
        elif not name and "result" in opened.attributes:  # gtest
            name = "set-up or tear-down"
        case = Case(
            name if classname in ("", name) else f"{classname}.{name}",
            classname,
            name,
            outcome,
            _number(get("time", "")),
            opened.message or (opened.detail and text.first_line(opened.detail)),
            opened.detail,
            opened.output,
            opened.fault,
            sys.intern(get("file", "")),
            earlier=opened.earlier,
            properties=opened.properties or None,
            xfail=opened.xfail and outcome == "skipped",
            phase=facts.phase,
            excuse=facts.excuse,
            order_dependent=facts.order_dependent,
            rate=facts.rate,
            history=facts.history,
            worker=facts.worker,
            logs=facts.logs and tuple(filter(self._if_present, facts.logs)),
        )
        case = self._budget.fit(case)
        self._failures += case.bad
        suite = self._suites[-1]
        cases = suite.found.cases
        # ctest and gtest, which write a `status`, repeat a name only for another test.
        retries = suite.retries and "status" not in opened.attributes
        index = suite.seen.get(case.id) if retries else None
        if index is not None and (merged := _merge(cases[index], case)):
            cases[index] = merged
        else:
            suite.seen[case.id] = len(cases)
            cases.append(case)

    def _if_present(self, log: str) -> str:
        """A JUnit file is often passed on without the logs that lay beside it."""
        return log if os.path.isfile(self._path.parent / log) else ""  # noqa: PTH113

    def _facts(self, opened: _OpenCase) -> CaseFacts:
        stored = opened.properties and opened.properties.pop(CASE_PROPERTY, None)
        if self._found.own and stored:
            with suppress(ValueError):
                return msgspec.json.decode(stored, type=CaseFacts)
        elif not self._found.own and opened.outcome == "errored":
            for words, phase in _PHASES.items():
                if opened.message.startswith(words):
                    return CaseFacts(phase)
        return NO_FACTS

    def _complain(self, trouble: str) -> None:
        self._found.problems.append(Problem(f"{self._path} {trouble}"))

    def finish(self, trouble: str) -> list[Run]:
        if case := self._case:
            if not case.outcome:  # Its failure may be in the part that is lost.
                case.outcome, case.message, case.fault = "errored", "cut off", "not-run"
            self._close_case(case)
        foreign = self._foreign
        if trouble:
            # The damage is the file's. Blamed on one of rigrun's runs, it would be lost when that
            # run is dropped as the copy of another.
            self._suites.clear()
            self._complain(trouble)
        elif not (foreign.cases or foreign.problems or self._own):
            self._complain("has no test cases")
        return [
            found.whole()
            for found in (*self._own, foreign)
            if found.own or found.cases or found.problems
        ]


def _kept(words: str) -> str:
    return secrets.mask(text.clip(words, 2 * _TEXT))


def _merge(first: Case, second: Case) -> Case | None:
    """Two cases with one name, as the one test that they are; None if they are two."""
    seconds = first.seconds + second.seconds
    if first.outcome == "passed":  # pytest-rerunfailures writes each failed attempt as empty.
        return replace(second, seconds=seconds, earlier=(*first.earlier, "rerun", *second.earlier))
    if first.outcome == "failed" and second.phase == "teardown":
        return replace(second, seconds=seconds, detail=f"{first.detail}\n\n{second.detail}")
    return None


def _status(status: str, result: str) -> Outcome:
    if not (status or result):
        return "passed"
    return _STATUSES.get(status.strip().lower()) or _STATUSES.get(result.strip().lower(), "passed")


def _number(cell: str) -> float:
    """Reads `2,503.1`, `2.503,1` and `0,25`. Anything else that is odd, or negative, is zero."""
    try:
        value = float(cell)
    except ValueError:
        digits = re.sub(r"[\s']|s$", "", cell)
        if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits):
            digits = digits.replace(",", "")
        elif "," in digits:
            digits = digits.replace(".", "").replace(",", ".")
        value = float(digits) if re.fullmatch(r"\d+\.?\d*", digits, re.ASCII) else 0
    return value if 0 <= value < math.inf else 0


def _encoding(head: bytes) -> str:
    """The legacy encoding that an 8-bit file declares, or the UTF that its bytes show.

    A declared UTF is not believed: an editor that converts a file leaves the declaration as it was.
    """
    declared: list[str] = []
    parser = expat.ParserCreate("utf-8")  # Given an encoding, expat only reports the declared one.
    parser.XmlDeclHandler = lambda _version, name, _standalone: declared.append(name or "utf-8")
    with suppress(expat.ExpatError):
        parser.Parse(head.lstrip())
    shown = json.detect_encoding(head)
    legacy = shown == "utf-8" and declared and not declared[0].lower().startswith("utf")
    return declared[0] if legacy else shown
