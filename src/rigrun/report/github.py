"""On GitHub Actions: annotate the failing lines, and add to the step's summary."""

import html
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rigrun.base import console, text
from rigrun.gate.summary import FINDINGS, Report
from rigrun.model.case import Case
from rigrun.model.run import Run
from rigrun.report import reproduce, terminal

_MOST_FAILURES = 10
"""The most error annotations that GitHub shows for one step."""
_MOST_PROBLEMS = 20
_SUMMARY_BYTES = 1 << 20
"""GitHub drops a step's whole summary if it is any longer."""
_KEPT_FOR_VERDICTS = 64 << 10
_MARKS = {"passed": "&#9989;", "skipped": "&#10134;", "failed": "&#10060;"}
_WARNING_SIGN = "&#9888;&#65039;"

_PYTEST_OR_GTEST_PLACE = re.compile(r"^([^\s:]{1,300}):(\d{1,9}):", re.MULTILINE)
_PYTHON_PLACE = re.compile(r'^ *File "([^"\n]{1,300})", line (\d{1,9})', re.MULTILINE)


def publish(report: Report, news: Report) -> None:
    """`news` is the part of the report that has not been published by itself."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    failures = list(news.new_failures(_MOST_FAILURES))
    for run, case in failures:
        console.write(_annotation(run, case))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            _append(Path(path), list(_blocks(report, news, failures)))
        except OSError as error:
            console.say(f"note: no step summary: cannot write {path}: {error.strerror}", "yellow")


def warn(title: str, message: str) -> None:
    """This shows on the pull request, beside the green tick."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        console.write(f"::warning title={title}::{_escape(message)}")


def _annotation(run: Run, case: Case) -> str:
    properties = {"title": f"{case.id} ({run.header.cell})", **_place(run, case)}
    listed = ",".join(
        f"{name}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::error {listed}::{_escape(text.clip(case.message, 1000) or case.outcome)}"


def _escape(words: str) -> str:
    return console.inert(words).replace("%", "%25").replace("\n", "%0A")


def _place(run: Run, case: Case) -> dict[str, str]:
    """The failing line, in a file of the checkout. A bundled suite's files are not in it."""
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve()
    for file, line in _candidates(case):
        for folder in (run.selected.root, run.header.cwd, "."):
            # A test's output may name an impossible path, on which Path.is_file would raise.
            path = os.path.realpath(Path(folder, text.clean(file)))
            if os.path.isfile(path) and Path(path).is_relative_to(workspace):  # noqa: PTH113
                inside = Path(path).relative_to(workspace)
                if "site-packages" not in inside.parts:
                    return {"file": str(inside)} | ({"line": line} if int(line) else {})
    return {}


def _candidates(case: Case) -> Iterator[tuple[str, str]]:
    own = case.id.partition("::")[0]
    if case.line:
        # pytest spells a traceback's paths from its working directory, and ids from its root.
        yield own if Path(own).name == Path(case.file).name else case.file, str(case.line)
    yield from reversed(_PYTEST_OR_GTEST_PLACE.findall(case.detail))
    yield from reversed(_PYTHON_PLACE.findall(case.detail))
    # The stack of a crash or a hang has its innermost call first, and a traceback has it last.
    yield from _PYTHON_PLACE.findall(case.output)[:: 1 if case.fault else -1]
    yield from _PYTEST_OR_GTEST_PLACE.findall(case.output)
    yield case.file or own, "0"


def _blocks(report: Report, news: Report, failures: Sequence[tuple[Run, Case]]) -> Iterator[str]:
    """Each as one line of HTML, in which GitHub reads no Markdown until a blank line."""
    summary = report.summary
    mark = _MARKS.get(summary.verdict, _WARNING_SIGN)
    yield f"<h3>{mark} {_code(terminal.verdict_line(summary))}</h3>"
    for problem in news.summary.problems[:_MOST_PROBLEMS]:
        yield _pre(text.clip(problem.text, 2000))
    if len(summary.cells) > 1:
        rows = ((c.header.cell, c.verdict, str(c.counts)) for c in summary.cells)
        cells = ("".join(f"<td>{_code(words)}</td>" for words in row) for row in rows)
        yield f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
    for run, case in failures:
        title = f"{_code(case.id)}: {_code(text.first_line(case.message) or case.outcome)}"
        parts = (case.detail or case.message, case.output, reproduce.command(run.header, case))
        body = "".join(_pre(text.clip(part, 4000)) for part in parts if part.strip())
        yield f"<details><summary>{title}</summary>{body}</details>"
    kinds = FINDINGS if len(news.summary.new) > len(failures) else FINDINGS[1:]
    lines = [line for _, line in terminal.finding_lines(news.summary, kinds)]
    lines += [f"note: {note}" for note in news.summary.notes]
    if lines:
        yield _pre("\n".join(lines))


def _as_text(words: str) -> str:
    return html.escape(console.inert(words)).replace("\n", "&#10;")


def _code(words: str) -> str:
    """Outside code, GitHub would still make links of addresses, @names and #numbers."""
    return f"<code>{_as_text(words)}</code>"


def _pre(words: str) -> str:
    return f"<pre>{_code(words.strip(chr(10)))}</pre>"


def _append(path: Path, blocks: Sequence[str]) -> None:
    """Details stop short of the limit, so that later cells can still give their verdicts."""
    with path.open("ab") as file:
        for index, block in enumerate(blocks):
            data = f"\n{block}\n\n".encode()
            if file.tell() + len(data) <= _SUMMARY_BYTES - (_KEPT_FOR_VERDICTS if index else 0):
                file.write(data)
