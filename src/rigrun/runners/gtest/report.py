"""gtest's own XML: read one process's, and join those of many as `--gtest_output` asks."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from rigrun.base import files, secrets, text
from rigrun.model.case import Case
from rigrun.runners.gtest.listing import Name


def read(path: Path) -> list[tuple[Name, Element]] | None:
    """Each `<testcase>`, or None if the process wrote no whole file. The file is removed."""
    try:
        root = ElementTree.fromstring(path.read_text(encoding="utf-8", errors="replace"))
    except (OSError, ElementTree.ParseError):
        return None
    finally:
        path.unlink(missing_ok=True)
    return [
        (Name(suite.get("name", ""), case.get("name", "")), case)
        for suite in root.iter("testsuite")
        for case in suite.iter("testcase")
    ]


def element_for(name: Name, case: Case, own: Element | None) -> Element:
    """gtest's record of a test, or one in its form where a crash has lost that or it disagrees."""
    if own is not None and (own.find("failure") is not None) == case.bad:
        return own
    result = "skipped" if case.outcome == "skipped" else "completed"
    element = Element("testcase", name=text.clean(name.test), status="run", result=result)
    element.attrib |= {"time": f"{case.seconds:.3f}", "classname": text.clean(name.suite)}
    if case.outcome != "passed":
        tag, message = "failure" if case.bad else "skipped", text.clean(case.message)
        ElementTree.SubElement(element, tag, message=message).text = case.output
    return element


def in_folder(folder: Path, binary: str) -> Path:
    """As gtest does, replace no file in a folder of reports."""
    stems = itertools.chain([binary], (f"{binary}_{n}" for n in itertools.count(1)))
    return next(path for stem in stems if not (path := folder / f"{stem}.xml").exists())


def write(path: Path, cases: Iterable[tuple[str, Name, Element]]) -> None:
    """Each case comes with its binary and its name."""
    suites: dict[tuple[str, str], list[Element]] = {}
    for binary, name, element in cases:
        suites.setdefault((binary, name.suite), []).append(element)
    root = Element("testsuites", _totals([*itertools.chain(*suites.values())]), name="AllTests")
    for (_, suite), elements in suites.items():
        holder = ElementTree.SubElement(root, "testsuite", name=text.clean(suite))
        holder.attrib |= _totals(elements)
        holder.extend(elements)
    for element in root.iter():
        element.text = element.text and secrets.mask(element.text)
        element.attrib = {key: secrets.mask(value) for key, value in element.attrib.items()}
    ElementTree.indent(root)
    with files.replacing(path) as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write(ElementTree.tostring(root, encoding="unicode") + "\n")


def _totals(cases: Sequence[Element]) -> dict[str, str]:
    results = Counter(case.get("result") for case in cases)
    return {
        "tests": str(len(cases)),
        "failures": str(sum(case.find("failure") is not None for case in cases)),
        "disabled": str(results["suppressed"]),
        "skipped": str(results["skipped"]),
        "errors": "0",
        "time": f"{sum(float(case.get('time', 0)) for case in cases):.3f}",
    }
