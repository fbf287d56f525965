"""Read what rigrun wrote and showed, without using its own code."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

RED = frozenset({"failed", "errored"})

_OUTCOMES = {"error": "errored", "failure": "failed", "skipped": "skipped"}
_PROGRESS = re.compile(r"^\[\d+/\d+\] +(PASSED|FLAKY|FAILED|ERRORED) +\S+::(test_\w+) ", re.M)


class Case(NamedTuple):
    name: str
    """Of the test or file, without folders or modules."""
    outcome: str
    message: str
    synthetic: bool
    """rigrun added it, to show that the run is red for a reason that is no test's."""


@dataclass(frozen=True)
class Report:
    """A folder's summary.json and junit.xml."""

    verdict: str
    exit_code: int
    counts: dict[str, int]
    problems: list[str]
    cases: list[Case]

    @property
    def green(self) -> bool:
        return self.verdict in ("passed", "skipped")

    @property
    def outcomes(self) -> dict[str, str]:
        return {case.name: case.outcome for case in self.cases if not case.synthetic}


@dataclass(frozen=True)
class Unreadable:
    why: str


def read(folder: Path) -> Report | Unreadable | None:
    """None if there is no summary.json. If there is, it vouches for junit.xml."""
    if not (folder / "summary.json").exists():
        return None
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        cases = [_case(case) for case in ElementTree.parse(folder / "junit.xml").iter("testcase")]
        problems = [problem["text"] for problem in summary["problems"]]
        return Report(summary["verdict"], summary["exit_code"], summary["counts"], problems, cases)
    except (OSError, ValueError, KeyError, ElementTree.ParseError) as error:
        return Unreadable(f"{folder.name}: {error!r}")


def _case(element: ElementTree.Element) -> Case:
    name, synthetic = element.get("name", ""), element.get("classname") == "rigrun"
    name = name.rpartition(".")[2]
    for tag, outcome in _OUTCOMES.items():
        if (child := element.find(tag)) is not None:
            return Case(name, outcome, child.get("message", "")[:120], synthetic)
    return Case(name, "passed", "", synthetic)


def shown(terminal: str) -> dict[str, str]:
    """Each test's outcome, as the progress lines gave it."""
    lines = _PROGRESS.findall(terminal)
    return {test: "passed" if word == "FLAKY" else word.lower() for word, test in lines}
