"""On Buildkite: annotate the build with the verdict and the failures."""

import hashlib
import os
from collections.abc import Iterable

from rigrun.base import commands, console, deadlines
from rigrun.base.errors import MachineError
from rigrun.gate.summary import Report
from rigrun.report import markup

_BODY_BYTES = 1 << 20
"""The most that Buildkite takes for one annotation."""
_STYLES = {"passed": "success", "skipped": "warning", "cancelled": "warning"}


def publish(report: Report, news: Report) -> None:
    """`news` is the part of the report that has not been published by itself."""
    shards = [cell.header.shard for cell in report.summary.cells][:1]
    style = _STYLES.get(report.summary.verdict, "error")
    annotate(markup.blocks(report, news), style, report.summary.name, shards)


def annotate(blocks: Iterable[str], style: str, *subject: object) -> None:
    """`subject` tells it from the step's other annotations."""
    if not console.on_buildkite():
        return
    body = b""
    for block in blocks:
        if len(longer := body + f"{block}\n\n".encode()) <= _BODY_BYTES:
            body = longer
    argv = ["buildkite-agent", "annotate", "--style", style, "--context", _context(subject)]
    try:
        commands.ask(argv, timeout=2 if deadlines.cancelled() else 30, stdin=body)
    except (MachineError, deadlines.Stopped) as error:
        console.say(f"note: no annotation: {error}", "yellow")


def _context(subject: tuple[object, ...]) -> str:
    """An annotation replaces the one with its context, as a job's second try should its first."""
    step = os.environ.get("BUILDKITE_STEP_ID") or os.environ.get("BUILDKITE_JOB_ID")
    whose = step, os.environ.get("BUILDKITE_PARALLEL_JOB"), *subject
    return f"rigrun-{hashlib.sha256(ascii(whose).encode()).hexdigest()[:16]}"
