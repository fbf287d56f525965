"""Hooks that hear of every test, and sum up, without any state that tests change."""

from collections import Counter

from library import trace

OUTCOMES = Counter()


def pytest_report_header():
    return "HEADER: seed 1234"


def pytest_runtest_logstart(nodeid):
    trace("logstart", nodeid)


def pytest_runtest_logreport(report):
    OUTCOMES[report.outcome] += 1
    trace("logreport", report.nodeid, report.when, repr(report.capstdout), repr(report.capstderr))


def pytest_warning_recorded(warning_message, nodeid):
    if nodeid:
        trace("warning", nodeid, warning_message.category.__name__, warning_message.message)


def pytest_sessionfinish():
    trace("sessionfinish")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"SUMMARY: {sorted(OUTCOMES.items())}")
