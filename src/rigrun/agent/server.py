"""The agent: starts processes for the supervisor, relays their messages, and outlives them all.

Commands arrive on stdin as JSON lines. Each line on stdout is a process's number and one message;
the agent's own number is 0. When stdin closes, for whatever reason, the agent kills everything
that it started.
"""

import gc
import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from . import memory, process_tree
from .channel import (
    DESCRIPTOR,
    FEED,
    SCRATCH,
    UNWIND_SECONDS,
    UNWIND_SIGNAL,
    Message,
    complete_lines,
    encode,
    scratch_folder,
)
from .scrub import scrub

_PULSE_SECONDS = 0.5
_GATHER_SECONDS = 0.005
_HELPERS_SECONDS = 0.3
"""Helpers such as compile pools get this long to end after their parent, or are strays."""


@dataclass(eq=False)
class Child:
    """A process that the supervisor asked for, and knows by its number."""

    number: int
    isolated: bool = False
    """Whether what it leaves running must end with it, even if it ends well."""
    collector: bool = False
    """A pytest process that collects and forks workers, and has not become one."""
    pid: int | None = None
    """Unknown for a fork until it has sent its first line."""
    group: int | None = None
    channel: socket.socket | None = None
    partial: bytearray = field(default_factory=bytearray)
    """The start of a message whose end has not come."""
    handle: "subprocess.Popen[bytes] | None" = None
    status: int | None = None
    out_of_memory: bool = False


@dataclass
class _Unwinding:
    """Children that have been interrupted, and are killed unless they have ended in time."""

    victims: Sequence[Child]
    until: float
    extended: bool = False


class Agent:
    """One loop without threads. It is a subreaper, so every descendant stays its own."""

    def __init__(self, token: int) -> None:
        self._token = token
        self._children: dict[int, Child] = {}
        self._unwinding: list[_Unwinding] = []
        self._logs: set[str] = set()
        self._secrets: list[str] = []
        self._leases: list[int] = []
        self._input = bytearray()
        self._output = bytearray()
        self._flushed = 0.0
        self._selector = selectors.DefaultSelector()
        self._scratch = scratch_folder(token)
        self._kills_at_start = self._kills_explained = memory.kills()

    def serve(self) -> None:
        process_tree.adopt_orphans()
        process_tree.Mark(self._token, 0).apply()
        wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        self._selector.register(wakeups, selectors.EVENT_READ, partial(self._on_signals, wakeups))
        self._selector.register(0, selectors.EVENT_READ, self._on_input)
        self._scratch.mkdir(mode=0o700)
        self._feed = os.open(self._scratch / FEED, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        next_pulse = 0.0
        try:
            while True:
                if time.monotonic() >= next_pulse:
                    next_pulse = time.monotonic() + _PULSE_SECONDS
                    self._tell(0, {"kind": "pulse"})
                self._flush_and_pause()
                for key, _ in self._selector.select(0.05 if self._unwinding else _PULSE_SECONDS):
                    key.data()
                for unwinding in list(self._unwinding):
                    self._follow(unwinding)
        except (EOFError, BrokenPipeError):
            pass
        finally:
            self._sweep()

    def _sweep(self) -> None:
        """End every descendant, say which were strays, and leave no secret or scratch file."""
        running = list(self._children.values())
        if not running:
            process_tree.wait(process_tree.descendants, _HELPERS_SECONDS)
        expected = {process.pid for process in self._processes_of(running)}
        strays = [p.describe() for p in process_tree.descendants() if p.pid not in expected]
        # Interrupted, pytest still tears down its fixtures and finishes its session.
        pytests = {child.pid for child in running if child.channel}
        for child in running:
            if not child.collector:
                self.do_send(child.number, {"kind": "finish", "last": True, "log": ""})
        process_tree.end(
            process_tree.descendants,
            lambda p: signal.SIGINT if p.pid in pytests else signal.SIGTERM,
        )
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        kills = memory.kills() - self._kills_at_start
        self._tell(0, {"kind": "swept", "strays": strays, "kills": kills})
        with suppress(BrokenPipeError):
            self._flush()
        shutil.rmtree(self._scratch, ignore_errors=True)
        for log in self._logs:
            for _ in scrub(Path(log), self._secrets):
                pass

    def _processes_of(self, children: Sequence[Child]) -> list[process_tree.Process]:
        """These children, and all that they have started. A collector's forks are not its own."""
        known = (*self._children.values(), *children)
        pids, groups = {c.pid: c for c in known}, {c.group: c for c in known}
        marks = {process_tree.Mark(self._token, child.number) for child in children}

        def is_theirs(process: process_tree.Process) -> bool:
            owner = pids.get(process.pid) or groups.get(process.group)
            return owner in children if owner else process.mark() in marks

        return process_tree.descendants(is_theirs)

    # Commands.

    def _on_input(self) -> None:
        data = os.read(0, 1 << 16)
        if not data:
            raise EOFError
        for line in complete_lines(self._input, data):
            command = json.loads(line)
            obey: Callable[..., None] = getattr(self, f"do_{command.pop('kind')}")
            obey(**command)

    def do_configure(self, secrets: list[str], leases: list[int], env: Message) -> None:
        self._secrets, self._leases = secrets, leases
        for name, value in env.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        os.environ[SCRATCH] = str(self._scratch)
        # As if the environment were activated: tests run `python`, `torchrun` and `ninja`.
        scripts, path = str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)
        if scripts not in path.split(os.pathsep):
            os.environ["PATH"] = scripts + os.pathsep + path

    def do_close(self) -> None:
        """The supervisor is alive and will mask the logs, so the agent need not."""
        self._logs.clear()
        raise EOFError

    def do_spawn(
        self,
        number: int,
        argv: list[str],
        env: Message,
        cwd: str,
        log: str,
        collector: bool,
        isolated: bool,
    ) -> None:
        child = self._children[number] = Child(number, isolated, collector)
        self._logs.add(log)
        mark, channels = process_tree.Mark(self._token, number), []
        env = {**os.environ, **env, **mark.env}
        if collector:
            channels.append(self._open_channel(child))
            env[DESCRIPTOR] = str(channels[0])
            child.group = process_tree.new_group()

        def prepare() -> None:
            if child.group:
                os.setpgid(0, child.group)
            mark.apply()
            process_tree.signal_when_parent_dies()

        try:
            with Path(log).open("ab") as output:
                child.handle = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=cwd,
                    env=env,
                    pass_fds=[*channels, *self._leases],
                    start_new_session=not collector,
                    preexec_fn=prepare,
                )
            child.pid, child.group = child.handle.pid, child.group or child.handle.pid
        except (OSError, ValueError) as error:
            self._retire(child, 127, error=f"cannot start {argv[0]}: {error}")
        for descriptor in channels:
            os.close(descriptor)

    def do_fork(
        self, number: int, fork: int, isolated: bool, collector: bool, order: Message
    ) -> None:
        """Have a collector fork a worker, or a collector. The message carries its channel."""
        self._logs.add(order["log"])
        child = self._children[fork] = Child(fork, isolated, collector)
        theirs = self._open_channel(child)
        self.do_send(number, {"kind": "fork", "mark": (self._token, fork), **order}, [theirs])
        os.close(theirs)

    def do_convert(self, number: int, isolated: bool, order: Message) -> None:
        """Have a collector become a worker itself."""
        self._logs.add(order["log"])
        if child := self._children.get(number):
            child.collector, child.isolated = False, isolated
            self.do_send(number, {"kind": "work", **order})

    def do_finish(self, number: int, order: Message) -> None:
        """Have a collector end its session. It may have been stopped while it was idle."""
        self._logs.update(filter(None, [order["log"]]))
        if (child := self._children.get(number)) and child.pid:
            child.collector = True
            os.kill(child.pid, signal.SIGCONT)
            self.do_send(number, {"kind": "finish", **order})

    def do_feed(self, lines: str) -> None:
        """Add to what the pytest session reads. A socket would block while the session is busy."""
        os.write(self._feed, lines.encode())

    def do_send(self, number: int, message: Message, descriptors: Sequence[int] = ()) -> None:
        if (child := self._children.get(number)) and child.channel:
            data = json.dumps(message).encode() + b"\n"
            with suppress(OSError):  # A dead or stopped process is reported by other means.
                child.channel.sendall(data[socket.send_fds(child.channel, [data], descriptors) :])

    def do_kill(self, numbers: list[int], unwind: bool) -> None:
        """With `unwind`, interrupt first, so that `finally` blocks release what they hold."""
        victims = [self._children[number] for number in numbers if number in self._children]
        if not unwind:
            self._kill(victims, None)
            return
        pytests = {child.pid for child in victims if child.channel}
        found = self._processes_of(victims)
        process_tree.send(found, lambda p: UNWIND_SIGNAL if p.pid in pytests else signal.SIGINT)
        self._unwinding.append(_Unwinding(victims, time.monotonic() + UNWIND_SECONDS))

    def _follow(self, unwinding: _Unwinding) -> None:
        """What has not unwound gets SIGABRT, on which faulthandler prints Python's stacks."""
        left = self._processes_of(unwinding.victims)
        if left and time.monotonic() < unwinding.until:
            return
        tops = {child.pid for child in unwinding.victims}
        below = [process for process in left if process.pid not in tops]
        if below and not unwinding.extended:  # Their parents may only be waiting for them.
            process_tree.send(below, lambda _: signal.SIGABRT)
            unwinding.until, unwinding.extended = time.monotonic() + UNWIND_SECONDS, True
        else:
            self._unwinding.remove(unwinding)
            self._kill(unwinding.victims, lambda _: signal.SIGABRT)

    def _kill(
        self, victims: Sequence[Child], warning: Callable[[process_tree.Process], int] | None
    ) -> None:
        process_tree.end(partial(self._processes_of, victims), warning)
        self._reap()
        for victim in victims:  # One without a status is stuck in a driver, or never started.
            self._retire(victim, -signal.SIGKILL if victim.status is None else victim.status)

    # What the children say and do.

    def _open_channel(self, child: Child) -> int:
        child.channel, theirs = socket.socketpair()
        child.channel.settimeout(10)
        self._selector.register(child.channel, selectors.EVENT_READ, partial(self._relay, child))
        return theirs.detach()

    def _close_channel(self, child: Child) -> None:
        if child.channel:
            self._selector.unregister(child.channel)
            child.channel.close()
            child.channel = None

    def _relay(self, child: Child) -> None:
        """Pass on everything that a child has said so far."""
        while child.channel:
            try:
                data = os.read(child.channel.fileno(), 1 << 18)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self._close_channel(child)
                if child.pid is None:
                    self._retire(child, 127, error="the fork did not start")
            for line in complete_lines(child.partial, data):
                if child.pid is None:
                    child.pid, child.group = map(int, line.split())
                else:
                    self._output += b"%d %b\n" % (child.number, bytes(line))

    def _on_signals(self, wakeups: int) -> None:
        if set(os.read(wakeups, 4096)) != {signal.SIGCHLD}:
            raise EOFError
        self._reap()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = change
                for child in list(self._children.values()):
                    self._relay(child)  # Its last words, or a fork's pid, may be on the way.
                    if child.pid != pid:
                        continue
                    if not os.WIFSTOPPED(status):
                        self._ended(child, os.waitstatus_to_exitcode(status))
                    elif child.collector:  # Every later worker would wait for it.
                        os.kill(pid, signal.SIGCONT)

    def _ended(self, child: Child, status: int) -> None:
        child.status = status
        # A shell reports its child's signal as 128 and the signal's number.
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            child.out_of_memory = memory.kills() > self._kills_explained
            if child.out_of_memory:
                self._kills_explained += 1
        if not any(child in unwinding.victims for unwinding in self._unwinding):
            self._retire(child, status)

    def _retire(self, child: Child, status: int, error: str = "") -> None:
        """Forget a child, and tell the supervisor how it ended."""
        if not self._children.pop(child.number, None):
            return
        if child.handle:
            child.handle.returncode = status
        self._close_channel(child)
        # What a healthy process leaves, such as a server that later tests share, lives until the
        # sweep. What a failed one leaves may hold device memory, and goes now.
        strays = []
        if status or child.isolated:
            find = partial(self._processes_of, [child])
            if not status:
                process_tree.wait(find, _HELPERS_SECONDS)
            strays = [process.describe() for process in find()]
            process_tree.end(find)
        facts = {"strays": strays, "error": error, "out_of_memory": child.out_of_memory}
        self._tell(child.number, {"kind": "exit", "status": status, **facts})

    def _tell(self, number: int, message: Message) -> None:
        self._output += b"%d %b" % (number, encode(message))

    def _flush_and_pause(self) -> None:
        """While results come quickly, pause so that one wake-up serves several of them."""
        busy = time.monotonic() - self._flushed < _GATHER_SECONDS * 1.5
        gather = busy and b'"result"' in self._output and b'"want"' not in self._output
        if self._output:
            self._flush()
            self._flushed = time.monotonic()
        if gather:
            time.sleep(_GATHER_SECONDS)

    def _flush(self) -> None:
        while self._output:
            del self._output[: os.write(1, self._output)]


def main(args: list[str]) -> int:
    gc.freeze()  # Or the interpreter's exit looks for garbage in all that was imported.
    Agent(int(args[0])).serve()
    return 0
