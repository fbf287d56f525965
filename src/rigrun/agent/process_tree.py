"""Find and end the processes that a run started. No other process is ever signalled."""

import ctypes
import os
import resource
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Finder = Callable[[], list["Process"]]

_MARK_VARIABLE = "RIGRUN_PROCESS"
_RLIMIT_LOCKS = 10
_MARKED = 1 << 62
_NUMBER_BITS = 24
TOKEN_BITS = 62 - _NUMBER_BITS

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


class Mark(NamedTuple):
    """Tells which agent, and which of its children, a process comes from.

    A daemon leaves its parent and its session, and may clear its environment. So the mark is kept
    in RLIMIT_LOCKS, which every child inherits and Linux does not enforce. It is in a variable
    too, for sandboxes that do not let that limit be set.
    """

    token: int
    number: int
    """Zero for the agent itself."""

    @property
    def _value(self) -> int:
        return _MARKED | self.token << _NUMBER_BITS | self.number

    @property
    def env(self) -> dict[str, str]:
        return {_MARK_VARIABLE: str(self._value)}

    def apply(self) -> None:
        """Mark this process, and all that it starts from now on."""
        os.environ.update(self.env)
        with suppress(OSError, ValueError):
            resource.setrlimit(_RLIMIT_LOCKS, (self._value, resource.RLIM_INFINITY))


class Process(NamedTuple):
    """A living process, as /proc shows it."""

    pid: int
    started: int
    """In clock ticks. With it, a pid that is used again is not taken for this process."""
    parent: int
    group: int

    def mark(self) -> Mark | None:
        with suppress(OSError, ValueError):
            value = resource.prlimit(self.pid, _RLIMIT_LOCKS)[0]
            if value < _MARKED:
                value = int(self._variable(_MARK_VARIABLE))
            return Mark(*divmod(value - _MARKED, 1 << _NUMBER_BITS))
        return None

    def describe(self) -> dict[str, object]:
        """Nothing is cut here: only the supervisor can tell whether a cut splits a secret."""
        test = self._variable("PYTEST_CURRENT_TEST").rpartition(" (")[0]
        return {"pid": self.pid, "command": " ".join(self._read("cmdline")).strip(), "test": test}

    def _variable(self, name: str) -> str:
        prefix = f"{name}="
        entries = (entry for entry in self._read("environ") if entry.startswith(prefix))
        return next(entries, "").removeprefix(prefix)

    def _read(self, name: str) -> list[str]:
        try:
            return Path(f"/proc/{self.pid}/{name}").read_text(errors="replace").split("\0")
        except OSError:
            return []


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, whatever its session."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def new_group() -> int:
    """A process group for a child to join. Its leader has exited, and must be reaped only later.

    A process that leads its own group could not call setsid(), as a test under pytest can.
    """
    if not (leader := os.fork()):
        os.setpgid(0, 0)
        os._exit(0)
    os.waitid(os.P_PID, leader, os.WEXITED | os.WNOWAIT)
    return leader


def signal_when_parent_dies(number: int = signal.SIGKILL) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def descendants(is_root: Callable[[Process], bool] = lambda _: True) -> list[Process]:
    """The descendants of this process that `is_root` accepts, and all of theirs."""
    try:  # Usually there is no child at all, and a busy machine has thousands of processes to read.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    everyone = list(living())
    return _subtrees(everyone, [p for p in everyone if p.parent == os.getpid()], is_root)


def anywhere(is_root: Callable[[Process], bool]) -> list[Process]:
    """The processes that `is_root` accepts, whoever their parent is, and all their descendants."""
    everyone = list(living())
    pids = {process.pid for process in everyone}
    return _subtrees(everyone, [p for p in everyone if p.parent not in pids], is_root)


def _subtrees(
    everyone: Iterable[Process], tops: Iterable[Process], is_root: Callable[[Process], bool]
) -> list[Process]:
    children = defaultdict(list)
    for process in everyone:
        children[process.parent].append(process)
    found = []
    stack = [(top, False) for top in tops]
    while stack:
        process, inside = stack.pop()
        if inside := inside or is_root(process):
            found.append(process)
        stack += [(child, inside) for child in children[process.pid]]
    return found


def living() -> Iterable[Process]:
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, ValueError, IndexError):
            fields = Path(f"/proc/{entry}/stat").read_bytes().rpartition(b")")[2].split()
            state, parent, group, threads, started = (fields[n] for n in (0, 1, 2, 17, 19))
            if state != b"Z" or int(threads) > 1:
                yield Process(int(entry), int(started), int(parent), int(group))


def end(find: Finder, warning: Callable[[Process], int] | None = None) -> None:
    """Kill what `find` finds. With `warning`, send each that signal first, and allow a second."""
    if not (found := find()):
        return
    if warning:
        send(found, warning)
        wait(find, 1)
    # Repeat, because a process may fork while we look. One stuck in a driver never goes.
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        # `find` may lose sight of a process once its parent is dead.
        known = {(process.pid, process.started) for process in (*found, *find())}
        if not (found := anywhere(lambda p: (p.pid, p.started) in known)):  # noqa: B023
            return
        send(found, lambda _: signal.SIGKILL)
        time.sleep(0.005)


def wait(find: Finder, seconds: float) -> None:
    """Until `find` finds nothing, or the time is up."""
    deadline = time.monotonic() + seconds
    while find() and time.monotonic() < deadline:
        time.sleep(0.02)


def send(processes: Iterable[Process], choose: Callable[[Process], int]) -> None:
    """Signal each process, and continue it, since a stopped one would not act on the signal."""
    for process in processes:
        with suppress(OSError):  # SIGABRT is sent for the stacks, not for a 10 GB core file.
            resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            os.kill(process.pid, choose(process))
            os.kill(process.pid, signal.SIGCONT)
