"""Fold a test's reports into one result, with the outcome that pytest's `--junitxml` gives."""

import errno
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..channel import Message

_SEVERITY = ("", "passed", "skipped", "failed", "errored")
# The supervisor cuts texts much shorter, once it has masked them. So a secret that this cut
# splits is far from what a report shows.
_TEXT_LIMIT = 1 << 19
# How the allocators of torch and of C++ say it, which raise no MemoryError.
_HOST_ALLOCATOR = re.compile(r"DefaultCPUAllocator|std::bad_alloc")
_now = time.time  # Bound early: tests freeze and patch the clock.


@dataclass
class Outcome:
    """What is known so far of one test, or of one file that could not be collected."""

    outcome: str = ""
    message: str = ""
    details: list[str] = field(default_factory=list)
    seconds: float = 0
    failed_at: float = 0
    reruns: list[tuple[str, str]] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    where: tuple[str, int] = ("", 0)
    phase: str = ""
    out_of_host_memory: bool = False
    xfail: bool = False

    def notice(self, error: BaseException) -> None:
        """Look at an exception that ended the set-up, the call or the teardown."""
        for cause in (error, error.__cause__, error.__context__):
            self.out_of_host_memory |= isinstance(cause, MemoryError) or (
                isinstance(cause, OSError) and cause.errno == errno.ENOMEM
            )

    def add(self, report: Any) -> None:
        if not hasattr(report, "context"):  # A subtest's time is part of its test's.
            self.seconds += getattr(report, "duration", 0)
        self.properties.update((str(k), str(v)) for k, v in getattr(report, "user_properties", ()))
        if report.outcome == "rerun":  # pytest-rerunfailures: the last attempt decides.
            message, detail = _words_of(report)
            self.reruns.append((_clip(message), _clip(detail)))
            self.outcome, self.message, self.details, self.phase = "", "", [], ""
        elif report.passed:
            if report.when == "call":
                self.worsen("passed", "")
        elif hasattr(report, "wasxfail"):
            self.worsen("skipped", f"expected failure: {report.wasxfail}".rstrip(": "))
            self.xfail = True
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
            self.worsen("skipped", str(reason).removeprefix("Skipped: "))
        elif report.failed:
            self._add_failure(report)
        else:  # A plugin has an outcome of its own, which pytest does not count as a failure.
            self.worsen("skipped", str(report.outcome))

    def _add_failure(self, report: Any) -> None:
        message, detail = _words_of(report)
        self.out_of_host_memory |= bool(_HOST_ALLOCATOR.search(message))
        if report.when == "teardown":
            self.phase = self.phase or "teardown"
        if report.when == "call":
            self.worsen("failed", message)
        elif report.when == "collect":
            last = detail.strip().rpartition("\n")[2].removeprefix("E").strip()
            self.worsen("errored", f"collection failure: {last}")
            self.phase = "collection"
        else:
            self.worsen("errored", f"in {report.when}: {message}")
        if sum(map(len, self.details)) < _TEXT_LIMIT:
            logs = (f"{title}\n{text}" for title, text in report.sections if " log " in title)
            self.details += [detail, *logs]
        self.failed_at = self.failed_at or _now()
        if not self.where[0]:
            self.where = _failing_line(report)

    def worsen(self, outcome: str, message: str) -> None:
        """Take this outcome, unless one as severe is known."""
        if _SEVERITY.index(outcome) > _SEVERITY.index(self.outcome):
            self.outcome, self.message = outcome, _clip(message)

    @property
    def bad(self) -> bool:
        return self.outcome in ("failed", "errored")

    def fields(self, test: str) -> Message:
        """As a `result` message. What is empty is left out, since most tests pass."""
        fields = {
            "test": test,
            "outcome": self.outcome,
            "message": self.message,
            "details": [_clip(detail) for detail in self.details],
            "seconds": self.seconds,
            "failed_at": self.failed_at,
            "reruns": self.reruns,
            "properties": self.properties,
            "file": self.where[0],
            "line": self.where[1],
            "phase": self.phase if self.bad else "",
            "xfail": self.xfail and self.outcome == "skipped",
            "out_of_host_memory": self.out_of_host_memory,
        }
        return {name: value for name, value in fields.items() if value}


def _words_of(report: Any) -> tuple[str, str]:
    """A failure's message, and its traceback."""
    detail = str(report.longrepr)
    crash = getattr(report.longrepr, "reprcrash", None)
    return crash.message if crash else detail, detail


def _failing_line(report: Any) -> tuple[str, int]:
    """The last line of the test's own file in the traceback, else where it was raised."""
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ())
    places = [place for entry in entries if (place := getattr(entry, "reprfileloc", None))]
    places = [place for place in places if place.path.endswith(Path(report.fspath).name)]
    place = places[-1] if places else getattr(report.longrepr, "reprcrash", None)
    return (str(place.path), place.lineno) if place else ("", 0)


def _clip(text: str) -> str:
    half = _TEXT_LIMIT // 2
    return text if len(text) <= _TEXT_LIMIT else f"{text[:half]}\n[... cut ...]\n{text[-half:]}"
