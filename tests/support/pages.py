"""Make report.html from records, where a real run would add nothing to the test."""

from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.gate.summary import Report
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.report import html

MARKUP = "</script><img src=x onerror=document.title=1><!--<script>$title"


def opened(browser, report, folder, **options):
    html.write(report, folder)
    return browser.open(folder / "report.html", **options)


def cell(cases, seconds=10, folder="", **facts):
    facts = {"cell": "kernels", "suite": "kernels", "run": "1", "started": 1000} | facts
    return Report.of(
        judge(Run(Header(**facts), cases=cases, seconds=seconds, folder=str(folder)), Policy())
    )
