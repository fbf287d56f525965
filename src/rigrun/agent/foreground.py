"""`foreground SOCKET RANK RANKS ARGS...`: plain pytest on a terminal, for `rigrun debug`.

Its plugin takes the selection from the supervisor, keeps ranks in step, and asks for the terminal
before a debugger's prompt. `rigrun.debug.session` is the other end of the socket.
"""

import io
import os
import pdb
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import attach, markers, rigrun_option
from .channel import Channel, Message
from .pytest_plugin import accelerator, listing, options


class _Dismissed(BaseException):
    """The ranks are out of step, and leave the remaining tests to another session."""


class Foreground:
    """A pytest plugin that leaves the session to pytest, and tells the supervisor how it goes."""

    def __init__(self, channel: Channel, rank: int, ranks: int) -> None:
        self.conftest_is_broken = False
        self._channel, self._rank, self._ranks = channel, rank, ranks
        self._uncollected: list[Message] = []
        self._ids: dict[pytest.Item, str] = {}

    def _ask(self, kind: str, **fields: object) -> Message:
        self._channel.send(kind, **fields)
        return self._channel.receive()

    # Options.

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        rigrun_option.add_option(parser)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, Any]:
        early_config.known_args_namespace.capture = "no"
        loaded = yield
        error = loaded.excinfo and loaded.excinfo[1]
        self.conftest_is_broken = bool(error) and not isinstance(error, pytest.UsageError)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        option = self._option = config.option
        if hasattr(option, "numprocesses"):
            option.numprocesses, option.dist, option.distload, option.tx = 0, "no", False, []
        option.capture = "no"
        option.continue_on_collection_errors = True
        option.xmlpath = None  # That file is the last run's report.
        if option.basetemp and self._ranks > 1:  # Each rank empties its own.
            Path(option.basetemp).mkdir(parents=True, exist_ok=True)
            option.basetemp = str(Path(option.basetemp, f"rank-{self._rank}"))
        if self._rank:
            option.no_header = option.no_summary = True
            option.verbose = option.verbose if option.verbose > 0 else -2
        yield

    def pytest_configure(self, config: pytest.Config) -> None:
        markers.register(config)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool | None:
        """pytest-timeout spares a rank at a prompt, but not the ranks that wait for it."""
        return self._ranks > 1 or None

    # The selection.

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._uncollected.append({"id": report.nodeid or "collection", **_result(report)})

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = listing.index(session.items)
        tests = listing.describe(session.config, items, in_session=False)
        root, uncollected = str(session.config.rootpath), self._uncollected
        chosen = self._ask("collected", tests=tests, uncollected=uncollected, root=root)["tests"]
        self._ids = {items[key]: key for key in chosen if key in items}
        if others := [item for item in session.items if item not in self._ids]:
            session.config.hook.pytest_deselected(items=others)
        session.items[:] = self._ids

    # The tests.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None]:
        """A wrapper, because plugins such as pytest-forked take this hook over."""
        if not self._meet_peers(self._ids.get(item, item.nodeid)):
            raise _Dismissed
        yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any]:
        ran = yield
        error = ran.excinfo and ran.excinfo[1]
        if isinstance(error, _Dismissed):
            ran.force_result(True)
        elif error:
            self._channel.send("halted", quit=isinstance(error, pytest.exit.Exception))
        if not error or isinstance(error, session.Failed | session.Interrupted):
            self._meet_peers("")

    def _meet_peers(self, test: str) -> bool:
        """Wait until every rank is between two tests. Returns whether to go on with `test`."""
        if not self._channel.ours:
            os._exit(0)  # A test forked, and the child came back.
        reply = self._ask("between", test=test)
        if reply["port"] and not accelerator.process_group_is_up():
            os.environ["MASTER_PORT"] = str(reply["port"])
        return bool(reply["go"])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        last_phase = "setup" if getattr(self._option, "setuponly", False) else "call"
        if report.failed or report.skipped or (report.passed and report.when == last_phase):
            self._channel.send("result", **_result(report))
        if report.failed and self._rank and not getattr(self._option, "usepdb", False):
            print(f"\nrank {self._rank}: {report.nodeid}\n{report.longreprtext}", flush=True)

    # The terminal.

    def watch_prompts(self) -> None:
        """Every prompt of pdb, and of the debuggers that are built on it, is in `interaction`."""
        interaction = pdb.Pdb.interaction

        def in_turn(*args: Any, **kwargs: Any) -> None:
            self._take_terminal()
            try:
                interaction(*args, **kwargs)
            finally:
                self._channel.send("resumed")

        pdb.Pdb.interaction = in_turn  # type: ignore[method-assign]
        if self._ranks > 1:
            # Wrapping `breakpoint` itself would make the debugger stop in the wrapper's frame.
            sys.addaudithook(self._on_audit)

    def _take_terminal(self) -> None:
        if self._channel.ours:
            self._ask("stopped")

    def _await_turn(self) -> None:
        """pytest prints a banner or a traceback first, which must not land on another's prompt."""
        self._take_terminal()
        self._channel.send("resumed")

    def _on_audit(self, event: str, _args: object) -> None:
        if event == "builtins.breakpoint" and os.environ.get("PYTHONBREAKPOINT") != "0":
            self._await_turn()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_exception_interact(self) -> Generator[None]:
        if getattr(self._option, "usepdb", False):
            self._await_turn()
        yield


class _ByteByByte(io.RawIOBase):
    """Standard input that reads no further than asked. The rest is for other ranks' prompts."""

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        return os.readv(0, [memoryview(buffer)[:1]])


def _result(report: pytest.TestReport | pytest.CollectReport) -> Message:
    if report.passed:
        return {"outcome": "passed", "message": ""}
    crash = getattr(report.longrepr, "reprcrash", None)
    said = crash.message if crash else report.longreprtext.strip().rpartition("\n")[2]
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else said
        return {"outcome": "skipped", "message": reason, "xfail": hasattr(report, "wasxfail")}
    outcome = "failed" if report.when == "call" else "errored"
    return {"outcome": outcome, "message": said.removeprefix("E ").strip()}


def main(args: list[str]) -> int:
    address, rank, ranks, *pytest_args = args
    options.pose_as_pytest(pytest_args)
    if not os.isatty(0):
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ByteByByte()), errors="replace")
    plugin = Foreground(Channel(attach.connect(address, rank).detach()), int(rank), int(ranks))
    plugin.watch_prompts()
    status = pytest.main(pytest_args, [plugin])
    # pytest has one status for a wrong argument and for a conftest that does not import.
    return pytest.ExitCode.INTERRUPTED if plugin.conftest_is_broken else status
