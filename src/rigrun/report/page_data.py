"""What report.html draws, as the records that its scripts read."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from rigrun.gate.summary import FINDINGS, Report, Summary
from rigrun.report import page_logs, page_metrics, page_tests, timeline
from rigrun.report.timeline import Timeline


class Page(msgspec.Struct):
    """All that the page draws, but for what `rigrun explain` adds later."""

    summary: Summary
    """Without its lists of tests, which the rows of `cells` have."""
    cells: list[page_tests.Cell]
    texts: list[str]
    metrics: list[page_metrics.Metric]
    timeline: Timeline | None
    records: list[page_logs.Record]


def of(report: Report, folder: Path) -> Page:
    """For a page in `folder`."""
    summary, texts = report.summary.seen_from(folder), page_tests.Texts()
    lists = (*FINDINGS, "skipped_everywhere", "rates", "metrics")
    return Page(
        replace(summary, **{name: [] for name in lists}),
        page_tests.cells(report, folder, texts),
        list(texts),
        page_metrics.rows(summary.metrics),
        timeline.of(report, lambda run, log: run.link(log, folder)),
        page_logs.records(report, folder),
    )
