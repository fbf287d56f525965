"""Find out whether a pytest process fails for a reason of its own, apart from failed tests.

Failed tests are reported one by one, and a known failure does not fail the run. Any other cause
must: a closing hook that sets the status, too little coverage, too many warnings.
"""

from typing import Any

import pytest

_FINISH = "pytest_sessionfinish"
_EXPLAINED = (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class _Explained(int):
    """The status that the tests' results gave, as opposed to an equal one that a hook sets."""

    def __or__(self, other: int) -> int:
        """Plugins add their own status with `|`. Zero, or this one again, changes nothing."""
        return self if other is self or not other else int(self) | other

    __ror__ = __or__


class ExitStatus:
    """Follows the session's status through the closing hooks."""

    def __init__(self) -> None:
        self._explained = False

    def follow(self, session: pytest.Session) -> None:
        """Call this when the last result is in. Hooks get the status as an argument too."""
        failures = session.testsfailed

        def before(hook: str, _plugins: object, arguments: Any) -> None:
            # pytest-cov, for one, fails a session by adding to the count.
            same = session.testsfailed == failures
            if hook == _FINISH and session.exitstatus in _EXPLAINED and same:
                session.exitstatus = arguments["exitstatus"] = _Explained(session.exitstatus)

        def after(outcome: Any, hook: str, *_: object) -> None:
            if hook == _FINISH and not outcome.excinfo:
                self._explained = isinstance(session.exitstatus, _Explained)

        session.config.pluginmanager.add_hookcall_monitoring(before, after)

    def own(self, status: int) -> int:
        """What the supervisor must hear of, given the status with which pytest ended."""
        return 0 if self._explained and status in _EXPLAINED else status
