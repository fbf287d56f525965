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

import msgspec
from msgspec.structs import replace

from rigrun.base import console, files
from rigrun.gate.summary import Report, Summary
from rigrun.model.explanation import Explanation
from rigrun.report import page_data, terminal
from rigrun.report.page_data import Page
from rigrun.results.masked_json import encode

NAME = "report.html"

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("dom.js", "timeline.js", "tests.js", "problems.js", "report.js")
_STYLES = ("report.css", "timeline.css")
_PARTS = re.compile(
    r'<pre id="plain">(?P<plain>[^<]*?)(?:<span>[^<]*</span>)?\n\nThe whole report needs[^<]*</pre>'
    r'\s*</main>\s*<script id="data" type="application/json">(?P<data>[^<]*)'
)


def write(report: Report, folder: Path) -> None:
    plain = _as_text("\n".join(_plain_lines(report.summary)))
    _write(page_data.of(report, folder), plain, folder)


def explain(folder: Path, explanations: Sequence[Explanation]) -> None:
    """Draw the folder's page again, if it has one, from its own data and these explanations."""
    try:
        parts = _PARTS.search((folder / NAME).read_text(encoding="utf-8"))
        data = msgspec.json.decode(parts["data"], type=Page) if parts else None
    except (OSError, ValueError):
        return
    if parts and data and (explanations or data.explained):
        _write(replace(data, explained=explanations), parts["plain"], folder)


def _write(data: Page, plain: str, folder: Path) -> None:
    script = "\n".join(map(_source, _SCRIPTS))
    page = string.Template(_source("page.html")).substitute(
        title=_as_text(f"{data.summary.verdict.upper()} {data.summary.name}"),
        plain=plain,
        causes=_as_text("".join(f"\n{terminal.cause_line(each)}" for each in data.explained)),
        style="\n".join(map(_source, _STYLES)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, no name or output can end the element that holds it.
        data=encode(data).replace(b"<", b"\\u003c").decode(),
    )
    with files.replacing(folder / NAME) as file:
        file.write(page)


def _source(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _as_text(words: str) -> str:
    return html.escape(console.inert(words))


def _plain_lines(summary: Summary) -> Iterator[str]:
    """What is left where scripts are forbidden, as they are in Jenkins's artifacts."""
    yield terminal.verdict_line(summary)
    yield from (problem.text for problem in summary.problems)
    yield from (line for _, line in terminal.finding_lines(summary))
