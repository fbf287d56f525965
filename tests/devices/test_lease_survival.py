"""A lease stays exclusive whatever happens to its lock file, and leaves no descriptor behind."""

import fcntl
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from rigrun.base.errors import MachineError
from rigrun.devices import leases, waiting
from rigrun.devices.device import Device
from support.harness import need

CARD = Device("xpu", "0", "card", "Stand-in", tiles=(0, 1))
OTHER = Device("xpu", "1", "other", "Stand-in")
TAKE = f"""
import os, sys
from rigrun.devices import waiting
from rigrun.devices.device import Device
if "as another user" in sys.argv: os.setuid(65534)
try:
    waiting.acquire([{CARD!r}], least=1, most=1, wait=0, purpose="nightly")
except waiting.MachineError as error:
    print(error)
else:
    print("taken", flush=True)
    sys.stdin.read()
"""
DELETIONS = {
    "files": lambda folder: [path.unlink() for path in folder.iterdir()],
    "folder": shutil.rmtree,
    "parent": lambda folder: shutil.rmtree(folder.parent),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RIGRUN_LOCK_DIR", str(tmp_path / "shared/locks"))
    monkeypatch.delenv(leases.INHERITED, raising=False)
    return tmp_path / "shared/locks"


def take(*devices):
    devices = devices or (CARD,)
    return waiting.acquire(devices, least=len(devices), most=len(devices), wait=0, purpose="test")


@contextmanager
def taker(*prefix, args=()):
    """Another process, which keeps what it gets to the end of the block."""
    argv, pipe = [*prefix, sys.executable, "-c", TAKE, *args], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.mark.parametrize("deleted", DELETIONS)
def test_deleting_a_held_lock_gives_no_second_lease_and_the_holder_is_named(folder, deleted):
    with taker() as holder:
        assert holder.stdout.readline() == "taken\n"
        DELETIONS[deleted](folder)
        with pytest.raises(MachineError, match=rf"held by pid {holder.pid} of uid .*\(nightly\)"):
            take()
        take(OTHER).release()
    assert leases.holder(CARD) is None
    take().release()


@pytest.mark.parametrize("deleted", DELETIONS)
def test_a_child_keeps_the_lease_that_it_inherited(folder, deleted):
    with take() as lease:
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=lease.descriptors)
    with child:
        DELETIONS[deleted](folder)
        with pytest.raises(MachineError, match=f"held by pid {os.getpid()}"):
            take()
    take().release()


def test_a_container_with_its_own_network_and_path_sees_the_lease(folder, tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork"]
    need(shutil.which("unshare") and not subprocess.run([*private, "true"]).returncode, "unshare")
    (inside := tmp_path / "inside").mkdir()
    mount = f'mount --bind "{folder}" "{inside}" && RIGRUN_LOCK_DIR="{inside}" exec "$@"'
    with take():
        DELETIONS["files"](folder)
        with taker(*private, "sh", "-c", mount, "sh") as second:
            assert f"held by pid {os.getpid()}" in second.stdout.readline()


def test_another_user_sees_the_lease(monkeypatch):
    need(os.geteuid() == 0, "root, to act as a second user")
    with ExitStack() as stack:
        # pytest's own folders are closed to other users.
        folder = Path("/tmp", f"rigrun-test-locks-{os.getpid()}")
        monkeypatch.setenv("RIGRUN_LOCK_DIR", str(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(take())
        shutil.rmtree(folder)
        second = stack.enter_context(taker(args=["as another user"]))
        assert f"held by pid {os.getpid()}" in second.stdout.readline()


def test_runs_with_different_lock_folders_do_not_block_each_other(folder, monkeypatch):
    with take():
        for other in (folder.with_name("beside"), folder / "within", folder.parent):
            monkeypatch.setenv("RIGRUN_LOCK_DIR", str(other))
            take().release()


def test_a_lease_and_the_bare_flock_of_an_older_rigrun_exclude_each_other(folder):
    with take(), (folder / "card.1.lock").open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    (folder / "card.1.lock").write_text("an older run")
    with (folder / "card.1.lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(MachineError, match="held by an older run"):
            take()


def test_asking_for_the_holder_does_not_disturb_a_taker(folder):
    take().release()
    with (folder / "card.0.lock").open() as asking:
        fcntl.flock(asking, fcntl.LOCK_SH)  # `holder`, caught in the act
        lease = take()
    with lease, (folder / "card.0.lock").open() as older:
        with pytest.raises(MachineError, match=r"\(test\)"):
            take()
        with pytest.raises(BlockingIOError):
            fcntl.flock(older, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("act", ["take", "be refused", "ask"])
def test_an_interrupt_at_any_line_leaks_no_descriptor(act):
    def interrupt_at(step):
        steps = itertools.count()

        def trace(frame, event, _):
            if event == "line" and next(steps) == step:
                raise KeyboardInterrupt
            return trace if frame.f_code.co_filename == leases.__file__ else None

        return trace

    def descriptors():
        return sorted(path.name for path in Path("/proc/self/fd").iterdir())

    with ExitStack() as stack:
        if act != "take":
            stack.enter_context(take(CARD))
        before, tracer = descriptors(), sys.gettrace()
        for step in itertools.count():
            sys.settrace(interrupt_at(step))
            try:
                if act == "ask":
                    leases.holder(CARD)
                else:
                    stack.callback(take(OTHER, CARD).release)
                break
            except MachineError:
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(tracer)
            assert descriptors() == before, step
