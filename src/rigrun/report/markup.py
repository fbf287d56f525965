"""A report in brief, for a CI service that shows Markdown. What a test says stays text."""

import html
from collections.abc import Iterator, Sequence

from rigrun.base import console, text
from rigrun.gate.summary import FINDINGS, Report
from rigrun.model.explanation import Explanation
from rigrun.report import groups, reproduce, terminal

MOST_FAILURES = 10
"""As many as GitHub shows error annotations for one step."""
_MOST_PROBLEMS = 20
_MARKS = {"passed": "&#9989;", "skipped": "&#10134;", "failed": "&#10060;"}
_WARNING_SIGN = "&#9888;&#65039;"


def blocks(report: Report, news: Report) -> Iterator[str]:
    """The verdict, and then the details of `news`.

    Each block is one line of HTML, in which no Markdown is read until a blank line.
    """
    summary, failures = report.summary, groups.of(news, "new")[:MOST_FAILURES]
    mark = _MARKS.get(summary.verdict, _WARNING_SIGN)
    yield f"<h3>{mark} {_code(terminal.verdict_line(summary))}</h3>"
    for problem in news.summary.problems[:_MOST_PROBLEMS]:
        yield _pre(text.clip(problem.text, 2000))
        if problem.output:
            yield _folded("The end of the output", [problem.output])
    if len(summary.cells) > 1:
        rows = ((c.header.cell, c.verdict, c.tally) for c in summary.cells)
        cells = ("".join(f"<td>{_code(words)}</td>" for words in row) for row in rows)
        yield f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
    for group in failures:
        shown = groups.example(group)
        case, run = shown.case, shown.run
        title = f"{_code(case.id)}{terminal.alike_words(group)}: "
        title += _code(text.first_line(case.message) or case.outcome)
        title += "".join(f" &middot; {_code(mark)}" for mark in case.history)
        parts = (case.detail or case.message, case.output, reproduce.command(run, case))
        yield _folded(title, parts)
    kinds = FINDINGS if len(news.summary.new) > len(failures) else FINDINGS[1:]
    lines = [line for _, line in terminal.finding_lines(news, kinds)]
    lines += [f"note: {note}" for note in news.summary.notes]
    if lines:
        yield _pre("\n".join(lines))


def explanation_blocks(explanations: Sequence[Explanation]) -> Iterator[str]:
    yield f"<h3>&#128269; {_code(terminal.causes_line(explanations))}</h3>"
    for each in explanations:
        title = f"{_code(text.clip(terminal.cause_line(each), 1000))} in {_code(each.cell)}"
        parts = (each.message, "\n".join(terminal.evidence_lines(each)), each.command)
        yield _folded(title, parts)


def _folded(title: str, parts: Sequence[str]) -> str:
    """`title` is markup, and `parts` are text."""
    body = "".join(_pre(text.clip(part, 4000)) for part in parts if part.strip())
    return f"<details><summary>{title}</summary>{body}</details>"


def _as_text(words: str) -> str:
    return html.escape(console.inert(words)).replace("\n", "&#10;")


def _code(words: str) -> str:
    """Outside code, a service would still make links of addresses, @names and #numbers."""
    return f"<code>{_as_text(words)}</code>"


def _pre(words: str) -> str:
    return f"<pre>{_code(words.strip(chr(10)))}</pre>"
