"""Write report.html: the report as JSON, and the files in page/ that draw it, in one file.

The browser builds only the rows in view, so a page costs little to write or open at any size.
"""

import base64
import hashlib
import html
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path

from rigrun.base import console, files
from rigrun.gate.summary import Report
from rigrun.model.explanation import Explanation
from rigrun.report import page_data, terminal
from rigrun.results import explained
from rigrun.results.masked_json import encode

NAME = "report.html"

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = (
    *("dom.js", "address.js", "tests.js", "lists.js", "timeline.js"),
    *("problems.js", "printed.js", "report.js"),
)
_STYLES = ("report.css", "timeline.css", "problems.css")
# The elements that `explain` fills in. No text in the page has a "<", so none can pass for them.
_EXPLANATIONS = re.compile(r'(<\w+ id="(causes|explained)"[^<>]*>)[^<]*')


def write(report: Report, folder: Path) -> None:
    """With what explained.json, if the folder has one, says of these runs."""
    script = "\n".join(map(_source, _SCRIPTS))
    ids = {id_ for run in report.runs for id_ in (run.header.run, *run.replaces)}
    page = string.Template(_source("page.html")).substitute(
        _explanations([each for each in explained.read(folder) if each.run in ids]),
        title=_as_text(f"{report.summary.verdict.upper()} {report.summary.name}"),
        plain=_as_text("\n".join(_plain_lines(report))),
        style="\n".join(map(_source, _STYLES)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_as_json(page_data.of(report, folder)),
    )
    with files.replacing(folder / NAME) as file:
        file.write(page)


def explain(folder: Path, explanations: Sequence[Explanation]) -> None:
    """Put these explanations into the folder's page, if it has one, in place of any others."""
    try:
        before = (folder / NAME).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return
    contents = _explanations(explanations)
    after = _EXPLANATIONS.sub(lambda element: element[1] + contents[element[2]], before)
    if after != before:
        with files.replacing(folder / NAME) as file:
            file.write(after)


def _explanations(explanations: Sequence[Explanation]) -> dict[str, str]:
    """As lines for a reader without scripts, and as data for the scripts."""
    lines = "".join(f"\n{terminal.cause_line(each)}" for each in explanations)
    return {"causes": _as_text(lines), "explained": _as_json(explanations)}


def _as_json(value: object) -> str:
    """With no "<" in it, no name or output can end the element that holds it."""
    return encode(value).replace(b"<", b"\\u003c").decode()


def _source(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _as_text(words: str) -> str:
    return html.escape(console.inert(words))


def _plain_lines(report: Report) -> Iterator[str]:
    """What is left where scripts are forbidden, as they are in Jenkins's artifacts."""
    summary = report.summary
    yield terminal.verdict_line(summary)
    yield from (words for p in summary.problems for words in (p.text, p.output) if words)
    yield from (line for _, line in terminal.finding_lines(report))
