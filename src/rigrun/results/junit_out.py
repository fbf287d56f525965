"""Write runs as JUnit XML, a chunk of cases at a time."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

import junit_xml
import msgspec

from rigrun.base import files
from rigrun.base.text import clean
from rigrun.model.events import Case, Run

PROPERTY = "rigrun"
"""Holds the run apart from its cases, as JSON, so that the gate can judge this file alone."""

_CHUNK = 2000


def write(runs: Sequence[Run], path: Path) -> None:
    with files.replacing(path) as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        _open(file, ElementTree.Element("testsuites", {"name": "rigrun"} | _totals(runs)))
        for run in runs:
            _write_suite(file, run)
        file.write("</testsuites>\n")


def write_requested(runs: Sequence[Run]) -> None:
    """Write the files that pytest's `--junitxml` names. Runs that name the same one share it."""
    for path in {run.selected.junit for run in runs} - {""}:
        write([run for run in runs if run.selected.junit == path], Path(path))


def _totals(runs: Sequence[Run]) -> dict[str, str]:
    counts = Counter(case.outcome for run in runs for case in run.cases)
    return {
        "tests": str(counts.total()),
        "failures": str(counts["failed"]),
        "errors": str(counts["errored"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(run.seconds for run in runs):.3f}",
    }


def _open(file: TextIO, element: ElementTree.Element) -> None:
    whole = ElementTree.tostring(element, encoding="unicode", short_empty_elements=False)
    file.write(whole.removesuffix(f"</{element.tag}>") + "\n")


def _write_suite(file: TextIO, run: Run) -> None:
    suite = ElementTree.Element("testsuite", {"name": clean(run.header.cell)} | _totals([run]))
    if run.header.started:
        started = datetime.fromtimestamp(run.header.started, timezone.utc)
        suite.attrib |= {"timestamp": started.isoformat(), "hostname": clean(run.header.host)}
    rest = msgspec.json.encode(msgspec.structs.replace(run, cases=[], folder=""))
    _add_properties(suite, {PROPERTY: rest.decode()})
    _open(file, suite)
    for start in range(0, len(run.cases), _CHUNK):
        cases = run.cases[start : start + _CHUNK]
        chunk = junit_xml.TestSuite("", [_convert(case) for case in cases]).build_xml_doc()
        for case, element in zip(cases, chunk, strict=True):
            _complete(element, case)
        chunk.tag = None  # ElementTree then writes only the children.
        ElementTree.ElementTree(chunk).write(file, encoding="unicode")
    file.write("</testsuite>\n")


def _convert(case: Case) -> junit_xml.TestCase:
    converted = junit_xml.TestCase(clean(case.name), stdout=clean(case.output))
    # junit-xml drops a failure that has no text.
    message, detail = clean(case.message) or case.outcome, clean(case.detail)
    if case.outcome == "failed":
        converted.add_failure_info(message, detail)
    elif case.outcome == "errored":
        converted.add_error_info(message, detail, case.fault)
    elif case.outcome == "skipped":
        converted.add_skipped_info(message)
    return converted


def _complete(element: ElementTree.Element, case: Case) -> None:
    """Add what junit-xml has no field for, or leaves out when it is empty."""
    element.attrib |= {"classname": clean(case.classname), "time": f"{case.seconds:.3f}"}
    element.tail = "\n"
    for message in case.earlier:  # as Maven Surefire writes them
        tag = "rerunFailure" if case.bad else "flakyFailure"
        ElementTree.SubElement(element, tag, message=clean(message))
    if case.properties:
        _add_properties(element, case.properties)


def _add_properties(element: ElementTree.Element, properties: dict[str, str]) -> None:
    holder = ElementTree.Element("properties")
    for name, value in properties.items():
        ElementTree.SubElement(holder, "property", name=clean(name), value=clean(value))
    element.insert(0, holder)
