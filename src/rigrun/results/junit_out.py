"""Write runs as JUnit XML, a chunk of cases at a time."""

import html
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TextIO
from xml.etree import ElementTree

import junit_xml
import msgspec
from msgspec.structs import replace

from rigrun.base import files, text
from rigrun.base.rates import Rate
from rigrun.model.budget import CUT, TextBudget
from rigrun.model.case import Case, Excuse, Phase
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.results.masked_json import encode

PROPERTY = "rigrun"
"""Holds the run apart from its cases, as JSON, so that the gate can judge this file alone."""
CASE_PROPERTY = "rigrun.case"
_RATE_PROPERTY = "rigrun.rate"
"""For people. The gate reads the rate from `CASE_PROPERTY`."""
PROBLEM_TYPE = "problem"
"""The type of an error that stands for a run's problems, and is no test's."""

XFAIL_TYPE = "pytest.xfail"
XFAIL_WORDS = "expected failure"
"""An xfail's message starts with these, which its type says in a JUnit file."""

_CHUNK = 2000
_TEXT_BYTES = 16 << 20
"""Of failures' text in one file, which GitLab does not read if it has 30 MB in all."""
_XML_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


class Suite(NamedTuple):
    """One `<testsuite>`."""

    run: Run
    problems: Sequence[Problem]
    """Written as one more case, which has an error."""
    name: str = ""
    """By default the cell's."""


class CaseFacts(msgspec.Struct, frozen=True, omit_defaults=True):
    """The value of `CASE_PROPERTY`: the fields of a case that JUnit has no place for."""

    phase: Phase = ""
    excuse: Excuse | None = None
    order_dependent: bool = False
    rate: Rate | None = None
    history: tuple[str, ...] = ()
    worker: int | None = None
    logs: tuple[str, ...] = ()
    """Relative to the file. These two are written only for a test that has failed."""


NO_FACTS = CaseFacts()


class _Texts:
    """Decides how much of each case's text one file holds."""

    def __init__(self) -> None:
        self._budget = TextBudget(_TEXT_BYTES)
        self._all_output = os.environ.get("RIGRUN_JUNIT_OUTPUT") == "all"

    def of(self, case: Case, run: Run) -> Case:
        if case.output and not (case.bad or self._all_output or run.described.passing_output):
            case = replace(case, output="")
        if not (case.bad or case.earlier):
            return case
        whole = html.escape("".join((case.message, case.detail, case.output, *case.earlier)))
        if self._budget.affords(len(whole.encode(errors="replace")), case):
            return case
        message, *earlier = map(text.first_line, (case.message, *case.earlier))
        return replace(case, message=message, detail=CUT, output="", earlier=tuple(earlier))


def write(suites: Sequence[Suite], path: Path) -> None:
    with files.replacing(path) as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        _open(file, ElementTree.Element("testsuites", {"name": "rigrun"} | _totals(suites)))
        texts = _Texts()
        for suite in suites:
            _write_suite(file, suite, texts, path.parent)
        file.write("</testsuites>\n")


def _totals(suites: Sequence[Suite]) -> dict[str, str]:
    counts = Counter(case.outcome for suite in suites for case in suite.run.cases)
    counts["errored"] += sum(bool(suite.problems) for suite in suites)
    return {
        "tests": str(counts.total()),
        "failures": str(counts["failed"]),
        "errors": str(counts["errored"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(suite.run.seconds for suite in suites):.3f}",
    }


def _open(file: TextIO, element: ElementTree.Element) -> None:
    whole = ElementTree.tostring(element, encoding="unicode", short_empty_elements=False)
    file.write(whole.removesuffix(f"</{element.tag}>") + "\n")


def _write_suite(file: TextIO, suite: Suite, texts: _Texts, folder: Path) -> None:
    run, name = suite.run, text.shown(suite.run.header.cell)
    head = ElementTree.Element(
        "testsuite", {"name": text.shown(suite.name) or name} | _totals([suite])
    )
    if run.header.started:
        started = datetime.fromtimestamp(run.header.started, timezone.utc)
        head.attrib |= {"timestamp": started.isoformat(), "hostname": text.shown(run.header.host)}
    own = [(text.shown(key), text.shown(value)) for key, value in run.described.properties]
    # Attempts, and workers' spans, can be as many as the tests. Only the journal keeps them.
    spans = [span for span in run.spans if span.worker is None]
    link = cache(partial(run.link, start=folder))
    rest = replace(run, cases=[], attempts=[], spans=spans).with_logs(link)
    facts = encode(replace(rest, folder="")).decode()
    _add_properties(head, [*(pair for pair in own if pair[0] != PROPERTY), (PROPERTY, facts)])
    _open(file, head)
    if suite.problems:
        said = [text.shown(problem.text) for problem in suite.problems]
        stand_in = ElementTree.Element("testcase", classname="rigrun", name=name, time="0")
        error = ElementTree.SubElement(stand_in, "error", type=PROBLEM_TYPE, message=said[0])
        said += [text.shown(problem.output) for problem in suite.problems if problem.output]
        error.text, stand_in.tail = "\n".join(said), "\n"
        ElementTree.ElementTree(stand_in).write(file, encoding="unicode")
    for start in range(0, len(run.cases), _CHUNK):
        cases = [texts.of(case, run) for case in run.cases[start : start + _CHUNK]]
        chunk = junit_xml.TestSuite("", [_convert(case) for case in cases]).build_xml_doc()
        for case, element in zip(cases, chunk, strict=True):
            _complete(element, case, link)
        chunk.tag = None  # ElementTree then writes only the children.
        ElementTree.ElementTree(chunk).write(file, encoding="unicode")
    file.write("</testsuite>\n")


def _convert(case: Case) -> junit_xml.TestCase:
    converted = junit_xml.TestCase(text.shown(case.name), stdout=text.shown(case.output))
    # junit-xml drops a failure that has no text.
    message, detail = text.shown(case.message) or case.outcome, text.shown(case.detail)
    if case.outcome == "failed":
        converted.add_failure_info(message, detail)
    elif case.outcome == "errored":
        converted.add_error_info(message, detail, case.fault)
    elif case.outcome == "skipped":
        converted.add_skipped_info(
            message.removeprefix(f"{XFAIL_WORDS}: ") if case.xfail else message
        )
    return converted


def _complete(element: ElementTree.Element, case: Case, link: Callable[[str], str]) -> None:
    """Add what junit-xml has no field for, or leaves out when it is empty."""
    element.attrib |= {"classname": text.shown(case.classname), "time": f"{case.seconds:.3f}"}
    element.tail = "\n"
    if case.file:
        element.set("file", text.shown(case.file))
    for name, value in (case.attributes or {}).items():
        if _XML_NAME.fullmatch(name):
            element.set(name, text.shown(value))
    if case.xfail:
        element.findall("skipped")[0].set("type", XFAIL_TYPE)
    for attempt in case.earlier:  # as Maven Surefire writes them
        message, _, detail = text.shown(attempt).partition("\n")
        tag = "rerunFailure" if case.bad else "flakyFailure"
        failure = ElementTree.SubElement(element, tag, message=message)
        if detail:
            ElementTree.SubElement(failure, "stackTrace").text = detail
    properties = {
        text.shown(name): text.shown(value) for name, value in (case.properties or {}).items()
    }
    if case.rate:
        properties[_RATE_PROPERTY] = str(case.rate)
    properties.pop(CASE_PROPERTY, None)  # A test cannot excuse itself.
    facts = CaseFacts(case.phase, case.excuse, case.order_dependent, case.rate, case.history)
    if case.bad or case.flaky:
        facts = replace(facts, worker=case.worker, logs=tuple(map(link, case.logs)))
    if facts != NO_FACTS:
        properties[CASE_PROPERTY] = encode(facts).decode()
    if properties:
        _add_properties(element, properties.items())


def _add_properties(element: ElementTree.Element, properties: Iterable[tuple[str, str]]) -> None:
    holder = ElementTree.Element("properties")
    for name, value in properties:
        ElementTree.SubElement(holder, "property", name=name, value=text.clean(value))
    element.insert(0, holder)
