"""Leases: one `flock` for each device, in a folder that every run on the machine shares.

The kernel ends a lease when the last descriptor of its lock closes. Workers inherit those
descriptors, so a lease lasts exactly as long as something may use the device, and no crash
leaves a stale one. That is why these are bare flocks: a lock library unlocks for all holders.

A lease also has `marks`, which keep it exclusive if its lock file or the folder is deleted.
"""

import fcntl
import os
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rigrun.base import files, text
from rigrun.devices import marks
from rigrun.devices.device import Device

INHERITED = "RIGRUN_LEASES"
"""Lists the keys that a parent rigrun holds for this process."""


@dataclass
class Lease:
    """The sole use of some devices, for as long as any process keeps `descriptors` open."""

    devices: tuple[Device, ...] = ()
    descriptors: tuple[int, ...] = ()

    @property
    def env(self) -> dict[str, str]:
        keys = [key for device in self.devices for key in device.keys]
        return {INHERITED: ",".join(keys)} if keys else {}

    def release(self) -> None:
        """Close this process's descriptors. Children that inherited them keep the lease."""
        opened, self.descriptors = list(self.descriptors), ()
        try:
            _close(opened)
        finally:
            _close(opened)  # what an interrupt left open

    def give_back(self) -> None:
        """End the lease now, also for the children that inherited it."""
        for descriptor in self.descriptors:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                marks.lift(descriptor)
        self.release()

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def lock_dir() -> Path:
    """The shared folder, made if need be. It ignores TMPDIR, which differs between jobs."""
    folder = Path(os.environ.get("RIGRUN_LOCK_DIR") or "/tmp/rigrun-locks").absolute()
    with files.writing(folder), suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


class Claim:
    """A waiting run's right to the next turn on some devices. It is a mark on the lock folder."""

    def __init__(self) -> None:
        self._opened: list[int] = []

    def make(self, devices: Sequence[Device]) -> None:
        """Claim all the devices, or none if another run has claimed one of them."""
        if not self._opened:
            with suppress(OSError):  # Its file system may have no such locks.
                folder = _open(lock_dir(), os.O_RDONLY, self._opened)
                for name in (name for device in devices for name in _turns(device)):
                    marks.place(folder, name)
            if any(self.is_anothers(device, self._opened) for device in devices):
                self.drop()

    def is_anothers(self, device: Device, opened: list[int]) -> bool:
        """Whether another run has claimed it. After an interrupt, the caller closes `opened`."""
        before, found = len(opened), False
        with suppress(OSError):
            folder = self._opened[0] if self._opened else _open(lock_dir(), os.O_RDONLY, opened)
            found = any(marks.find(folder, name) is not None for name in _turns(device))
        _close(opened, keep=before)
        return found

    def drop(self) -> None:
        _close(self._opened)


def _turns(device: Device) -> list[Path]:
    """The names under which a claim on the device is marked. No such files exist."""
    return [Path(f"{path.stem}.turn") for path in _lock_files(device)]


def take(
    devices: Sequence[Device], least: int, most: int, purpose: str, claim: Claim
) -> list[Lease]:
    """A lease on each of up to `most` free devices, or none unless `least` are free.

    Getting them uses up the `claim`.
    """
    signature = f"pid {os.getpid()} of uid {os.getuid()} on {socket.gethostname()} ({purpose})"
    taken: list[Lease] = []
    opened: list[int] = []
    try:
        for device in devices:
            if len(taken) >= most or claim.is_anothers(device, opened):
                continue
            before = len(opened)
            if all(_take(path, signature, opened) for path in _lock_files(device)):
                taken.append(Lease((device,), tuple(opened[before:])))
            else:
                _close(opened, keep=before)
        if len(taken) >= least:
            if least > 0:
                claim.drop()
            return taken
        _close(opened)
        return []
    except BaseException:
        _close(opened)
        raise


def holder(device: Device) -> str | None:
    """Who leases a device, or None if nobody but this process's parent does."""
    opened: list[int] = []
    try:
        found = next(filter(None, (_holder(path, opened) for path in _lock_files(device))), None)
        _close(opened)
    finally:
        _close(opened)  # what an error or an interrupt left open
    return found


def _lock_files(device: Device) -> list[Path]:
    """One for each of a device's keys, except those that a parent holds for this process."""
    inherited = os.environ.get(INHERITED, "").split(",")
    names = (re.sub(r"[^\w.-]", "_", key) for key in device.keys if key not in inherited)
    return [lock_dir().resolve() / f"{name}.lock" for name in names]


def _take(path: Path, signature: str, opened: list[int]) -> bool:
    folders = _open_folders(path, opened)
    if _marked_by(folders) is not None:
        return False
    file = _open_lock_file(path, opened)
    # `holder` takes a shared lock for a moment, which must not make the device look leased.
    # A shared lock of our own still keeps out older rigruns, and the marks keep out the rest.
    if not (_flock(file, fcntl.LOCK_EX) or (folders and _flock(file, fcntl.LOCK_SH))):
        return False
    with files.writing(path):
        for descriptor, name in folders.items():
            marks.place(descriptor, name)
    if _marked_by(folders) is not None:
        return False
    with suppress(OSError):  # Another user's file may be read-only. The lease holds anyway.
        os.ftruncate(file, 0)
        os.write(file, signature.encode(errors="replace"))
    return True


def _holder(path: Path, opened: list[int]) -> str | None:
    pid = _marked_by(_open_folders(path, opened))
    if pid is not None:
        return _signature_of_deleted(path, pid) or _signature(path) or f"pid {pid}"
    # An older rigrun places no marks, and a flock can be seen only by trying for it.
    if path.exists() and not _flock(_open_lock_file(path, opened), fcntl.LOCK_SH):
        return _signature(path) or "another run"
    return None


def _signature(path: Path) -> str:
    try:
        return text.first_line(path.read_text(errors="replace"))
    except OSError:
        return ""


def _signature_of_deleted(path: Path, pid: int) -> str:
    """A deleted lock file can still be read through its holder's descriptor, by the same user."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if link.readlink().name == f"{path.name} (deleted)":
                    return _signature(link)
    return ""


def _marked_by(folders: Mapping[int, Path]) -> int | None:
    pids = (marks.find(descriptor, name) for descriptor, name in folders.items())
    return next((pid for pid in pids if pid is not None), None)


def _flock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_folders(path: Path, opened: list[int]) -> dict[int, Path]:
    """A descriptor of each folder above `path` that can be marked, and `path` from there."""
    folders = {}
    for folder in path.parents:
        with suppress(OSError):  # It is unreadable, or its file system has no such locks.
            descriptor = _open(folder, os.O_RDONLY | os.O_DIRECTORY, opened)
            name = path.relative_to(folder)
            marks.find(descriptor, name)
            folders[descriptor] = name
    return folders


def _open_lock_file(path: Path, opened: list[int]) -> int:
    with files.writing(path):
        # Linux refuses O_CREAT on another user's file in a sticky folder, hence two steps.
        with suppress(FileExistsError):
            descriptor = _open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, opened)
            os.fchmod(descriptor, 0o666)
            return descriptor
        try:
            return _open(path, os.O_RDWR | os.O_NOFOLLOW, opened)
        except PermissionError:
            return _open(path, os.O_RDONLY | os.O_NOFOLLOW, opened)


def _open(path: Path, flags: int, opened: list[int]) -> int:
    """Open a descriptor and note it in `opened`, whose owner closes it whatever happens."""
    # With `append(os.open(...))`, a signal's handler could raise between the two calls.
    opened.extend(map(os.open, [str(path)], [flags]))
    return opened[-1]


def _close(opened: list[int], keep: int = 0) -> None:
    """Close all but the first `keep`. After an interrupt, a second call closes what is left."""
    while len(opened) > keep:
        os.close(opened.pop())
