"""On GitHub Actions: annotate the failing lines, and add to the step's summary."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from rigrun.base import console, text
from rigrun.gate.summary import Report
from rigrun.model.case import Case
from rigrun.model.run import Run
from rigrun.report import groups, markup

_SUMMARY_BYTES = 1 << 20
"""GitHub drops a step's whole summary if it is any longer."""
_KEPT_FOR_VERDICTS = 64 << 10

_PYTEST_OR_GTEST_PLACE = re.compile(r"^([^\s:]{1,300}):(\d{1,9}):", re.MULTILINE)
_PYTHON_PLACE = re.compile(r'^ *File "([^"\n]{1,300})", line (\d{1,9})', re.MULTILINE)


def publish(report: Report, news: Report) -> None:
    """`news` is the part of the report that has not been published by itself."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    # Every cause gets an annotation before any gets its second.
    in_turn = chain.from_iterable(zip_longest(*groups.of(news, "new")[: markup.MOST_FAILURES]))
    for found in islice(filter(None, in_turn), markup.MOST_FAILURES):
        console.write(_annotation(found.run, found.case))
    summarise(markup.blocks(report, news))


def summarise(blocks: Iterable[str]) -> None:
    if os.environ.get("GITHUB_ACTIONS") == "true" and (path := os.getenv("GITHUB_STEP_SUMMARY")):
        try:
            _append(Path(path), list(blocks))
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


def _append(path: Path, blocks: Sequence[str]) -> None:
    """Details stop short of the limit, so that later cells can still give their verdicts."""
    with path.open("ab") as file:
        for index, block in enumerate(blocks):
            data = f"\n{block}\n\n".encode()
            if file.tell() + len(data) <= _SUMMARY_BYTES - (_KEPT_FOR_VERDICTS if index else 0):
                file.write(data)
