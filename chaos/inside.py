"""The generated suites' conftest.py: it commits the planned faults and records what happens.

It is copied beside `plan.json`, and imports nothing of this package.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PLAN = json.loads((HERE / "plan.json").read_text())
FOREVER = 600

if not PLAN["forks"]:
    os.getpid()  # rigrun does not fork a process whose pid the project has taken.


def record(event: str, name: str) -> None:
    """Append a line with one write. The file is opened anew, as a fault closes descriptors."""
    pid = int(Path("/proc/self").readlink().name)  # Unlike os.getpid(), this allows forks.
    rank = rank_here() if event in ("begin", "called", "end") else 0
    line = json.dumps([event, name, pid, os.getppid(), rank, time.monotonic()])
    with (HERE / "record.jsonl").open("ab", buffering=0) as file:
        file.write(line.encode() + b"\n")


def rank_here() -> int:
    return int(os.environ["RANK"]) if PLAN["ranks"] > 1 else 0


def throw(error: BaseException) -> None:
    raise error


def hold_the_gil() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGABRT, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)
    for _ in range(FOREVER):
        ctypes.PyDLL(None).sleep(1)


def leave_a_daemon() -> None:
    """An orphan in a session of its own, with no variable that says where it came from."""
    argv = ["/bin/sh", "-c", f"sleep {FOREVER} &"]
    subprocess.run(argv, env={}, start_new_session=True, check=True)


FAULTS: dict[str, Callable[[], object]] = {
    "failure": lambda: throw(AssertionError("planned")),
    "flaky": lambda: throw(AssertionError("planned, once")),
    "MemoryError": lambda: throw(MemoryError()),
    "sys.exit": lambda: sys.exit(0),
    "pytest.exit": lambda: pytest.exit("planned", returncode=0),
    "KeyboardInterrupt": lambda: throw(KeyboardInterrupt()),
    "segfault": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "SIGKILL": lambda: signal.raise_signal(signal.SIGKILL),
    "os._exit": lambda: os._exit(0),
    "sleep": lambda: time.sleep(FOREVER),
    "hold-gil": hold_the_gil,
    "SIGSTOP": lambda: signal.raise_signal(signal.SIGSTOP),
    "binary-output": lambda: os.write(1, bytes(range(256)) * 64 + b"]]>\x1b[31m"),
    "child": lambda: os.posix_spawnp("sleep", ["sleep", str(FOREVER)], os.environ),
    "daemon": leave_a_daemon,
    "close-descriptors": lambda: os.closerange(3, 1024),
}


def reach(name: str, phase: str) -> None:
    """Commit the fault that is planned for this point, if there is one."""
    fault = PLAN["faults"].get(name)
    if not fault or fault["phase"] != phase:
        return
    if phase != "import" and fault["rank"] != rank_here():
        return
    if fault["once"]:
        try:
            (HERE / "fired" / name).touch(exist_ok=False)
        except FileExistsError:
            return
    record("fault", name)
    FAULTS[fault["kind"]]()


def announce(event: str, name: str) -> None:
    """Record a point of progress. If a strike waits for it, give that time to land here."""
    record(event, name)
    if name in PLAN["cues"]:
        time.sleep(0.05)


def importing(file: str) -> None:
    announce("import", file)
    reach(file, "import")


def pytest_collection(session: pytest.Session) -> None:
    announce("start", session.config.args[0])


# Without forks, such a hook decides whether the session runs all tests, none, or its share.
if PLAN["hook"] == "once":

    def pytest_sessionstart() -> None:
        pass

elif PLAN["hook"] == "knows of workers":

    def pytest_sessionstart(session: pytest.Session) -> None:
        hasattr(session.config, "workerinput")


def pytest_collection_finish(session: pytest.Session) -> None:
    record("collected", session.config.args[0])


@pytest.fixture
def body(request: pytest.FixtureRequest) -> Iterator[Callable[[], None]]:
    """Every test calls this, and does nothing else."""
    name = request.node.name

    def call() -> None:
        reach(name, "call")
        record("called", name)

    announce("begin", name)
    reach(name, "setup")
    yield call
    reach(name, "teardown")
    record("end", name)
