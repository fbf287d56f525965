"""Carry what pytest says of a test from the process that ran it to the session.

The supervisor passes each packed test on, once it has decided that the attempt counts.
"""

import io
import pickle
import warnings
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pytest

from . import compat

Event = tuple[str, Any]
"""A hook's name without `pytest_`, and what it was told."""

PASSED = "passed"
"""In the place of the packed events of a test of which there is nothing more to say."""
_JUST_PASSED: Event = ("runtest_logreport", None)

# Bound early: tests patch them.
_dumps, _loads, _BytesIO = pickle.dumps, pickle.loads, io.BytesIO


class _Packer(pickle.Pickler):
    """An object that cannot make the trip, such as a tensor or a lambda, arrives as its `repr`."""

    def reducer_override(self, value: object) -> Any:
        if value is _unpack_one:
            return NotImplemented
        alone = words = None
        with suppress(Exception):
            words = repr(value)
        if not hasattr(value, "__dlpack__"):  # Unpacking a tensor would start its device.
            with suppress(Exception):
                alone = _dumps(value)
        return _unpack_one, (alone, words)


def _unpack_one(alone: bytes | None, words: str | None) -> object:
    with suppress(Exception):
        return _loads(alone or b"")
    return words


def pack(value: object) -> str:
    """As text that JSON can hold."""
    file = _BytesIO()
    _Packer(file).dump(value)
    return b2a_base64(file.getvalue(), newline=False).decode()


def unpack(packed: str) -> Any:
    return _loads(a2b_base64(packed))


class Recorder:
    """A pytest plugin that keeps reports and warnings, from `start` to `stop`."""

    def __init__(self) -> None:
        self.brief = False
        """Only pytest listens, and of a test that passes it needs to hear only that."""
        self._events: list[Event] | None = None

    def start(self) -> None:
        self._events = []

    def stop(self) -> str:
        events, self._events = self._events, None
        if events == [_JUST_PASSED]:
            return PASSED
        return pack(events) if events else ""

    def add(self, hook: str, told: object) -> None:
        if self._events is not None:
            self._events.append((hook, told))

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config

    def _add_report(self, hook: str, report: Any) -> None:
        if self._events is None:
            return
        # pytest takes a third of a second to serialise a long traceback, and pickle no time.
        longrepr, pickled = report.longrepr, b""
        if isinstance(longrepr, compat.TRACEBACKS):
            with suppress(Exception):
                pickled, report.longrepr = _dumps(longrepr), None
        try:
            if plain := type(report) is pytest.TestReport and report.longrepr is None:
                data = compat.fields_of(report)  # Most are this plain, and the hook is slow.
            else:
                serialise = self._config.hook.pytest_report_to_serializable
                data = serialise(config=self._config, report=report)
        finally:
            report.longrepr = longrepr
        self.add(hook, (data, pickled, plain))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._add_report("collectreport", report)

    def pytest_runtest_logstart(self, location: object) -> None:
        if not self.brief:
            self.add("runtest_logstart", location)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        plain = type(report) is pytest.TestReport and not hasattr(report, "wasxfail")
        if not (self.brief and report.passed and plain):
            self._add_report("runtest_logreport", report)
        elif report.when == "call":
            self.add(*_JUST_PASSED)

    def pytest_runtest_logfinish(self, location: object) -> None:
        if not self.brief:
            self.add("runtest_logfinish", location)

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str, location: object
    ) -> None:
        said = warning_message
        facts = str(said.message), said.category.__name__, said.filename, said.lineno, said.line
        self.add("warning_recorded", (said.message, said.category, facts, when, nodeid, location))


def events_in(packed: str) -> list[Event]:
    return [_JUST_PASSED] if packed == PASSED else unpack(packed)


def replay(
    events: list[Event],
    config: pytest.Config,
    hook_for: Callable[[str], Any],
    nodeid: str | None,
    extras: dict[str, object],
) -> None:
    """Call the hooks again. `nodeid` is the test's id in this process. Reports get `extras`."""
    for name, told in events:
        hook = hook_for(f"pytest_{name}")
        if name in ("runtest_logstart", "runtest_logfinish"):
            hook(nodeid=nodeid, location=told)
        elif name == "warning_recorded":
            hook.call_historic(kwargs=_warning(*told))
        elif told is None:
            hook(report=report_on(nodeid or "", "passed"))
        else:
            data, pickled, plain = told
            if plain and nodeid:
                report = compat.report_from(data, nodeid)
            else:
                data["nodeid"] = nodeid or data["nodeid"]
                report = config.hook.pytest_report_from_serializable(config=config, data=data)
            if pickled:
                report.longrepr = _loads(pickled)
            vars(report).update(extras)
            hook(report=report)


def _warning(
    message: Any, category: Any, facts: tuple[Any, ...], when: str, nodeid: str, location: object
) -> dict[str, object]:
    words, name, file, number, line = facts
    if not isinstance(category, type):
        category = type(name, (Warning,), {})
    if not isinstance(message, Warning) or str(message) != words:
        # Its class cannot be found here, or cannot be made again from its arguments.
        alike: Any = type(name, (category,), {"__str__": lambda _: words})
        message = alike.__new__(alike, words)
    recorded = warnings.WarningMessage(message, category, file, number, line=line)
    return {"warning_message": recorded, "when": when, "nodeid": nodeid, "location": location}


def report_on(nodeid: str, outcome: Any, words: str | None = None) -> pytest.TestReport:
    """For a test of which no report has come, as after a crash."""
    file, _, name = nodeid.partition("::")
    return pytest.TestReport(nodeid, (file, None, name), {}, outcome, words, "call")
