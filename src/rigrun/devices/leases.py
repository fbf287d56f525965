"""Leases: one `flock` for each device, in a folder that every run on the machine shares.

The kernel ends a lease when the last descriptor of its lock closes. Workers inherit those
descriptors, so a lease lasts exactly as long as something may use the device, and no crash
leaves a stale one. That is why these are bare flocks: a lock library unlocks for all holders.
"""

import fcntl
import os
import random
import re
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rigrun.base import console, files, text
from rigrun.base.errors import MachineError
from rigrun.devices.device import Device

INHERITED = "RIGRUN_LEASES"
"""Lists the keys that a parent rigrun holds for this process."""


@dataclass
class Lease:
    devices: tuple[Device, ...] = ()
    descriptors: tuple[int, ...] = ()

    @property
    def env(self) -> dict[str, str]:
        keys = [key for device in self.devices for key in device.keys]
        return {INHERITED: ",".join(keys)} if keys else {}

    def release(self) -> None:
        descriptors, self.descriptors = self.descriptors, ()
        for descriptor in descriptors:
            os.close(descriptor)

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


def acquire(
    devices: Sequence[Device], *, least: int, most: int, wait: float, purpose: str
) -> Lease:
    """Lease up to `most` free devices, as soon as `least` are free. Holds none while it waits."""
    deadline = time.monotonic() + wait
    announced = ""
    while True:
        lease = _take_free(devices, most, purpose)
        if len(lease.devices) >= least:
            return lease
        lease.release()
        busy = (device for device in devices if device not in lease.devices)
        holders = "; ".join(f"{d.label} is held by {holder(d) or 'another run'}" for d in busy)
        wanted = text.plural(least, "free device")
        if time.monotonic() >= deadline:
            raise MachineError(f"waited {text.duration(wait)} for {wanted}: {holders}")
        if holders != announced:
            console.say(f"waiting up to {text.duration(wait)} for {wanted}: {holders}")
            announced = holders
        time.sleep(random.uniform(0.1, 0.3))  # uneven, so that two waiters stop colliding


def _take_free(devices: Sequence[Device], most: int, purpose: str) -> Lease:
    signature = f"pid {os.getpid()} of uid {os.getuid()} on {socket.gethostname()} ({purpose})"
    lease = Lease()
    for device in devices:
        if len(lease.devices) < most and (descriptors := _lock(device, fcntl.LOCK_EX)) is not None:
            lease = Lease((*lease.devices, device), (*lease.descriptors, *descriptors))
            for descriptor in descriptors:
                with suppress(OSError):  # The name is a courtesy; the lock is the lease.
                    os.ftruncate(descriptor, 0)
                    os.write(descriptor, signature.encode(errors="replace"))
    return lease


def holder(device: Device) -> str | None:
    """Who leases a device, or None if nobody but this process's parent does."""
    descriptors = _lock(device, fcntl.LOCK_SH)
    if descriptors is not None:
        Lease(descriptors=descriptors).release()
        return None
    paths = [path for path in map(_path, device.keys) if path.exists()]
    latest = max(paths, key=lambda path: path.stat().st_mtime)
    return text.first_line(latest.read_text(errors="replace")) or "another run"


def _lock(device: Device, mode: int) -> tuple[int, ...] | None:
    """Lock all of a device's keys or none. Those that a parent holds need no lock."""
    inherited = os.environ.get(INHERITED, "").split(",")
    descriptors: list[int] = []
    try:
        for key in device.keys:
            if key not in inherited:
                descriptors.append(_open(_path(key)))
                fcntl.flock(descriptors[-1], mode | fcntl.LOCK_NB)
    except BlockingIOError:
        Lease(descriptors=tuple(descriptors)).release()
        return None
    return tuple(descriptors)


def _path(key: str) -> Path:
    return lock_dir() / (re.sub(r"[^\w.-]", "_", key) + ".lock")


def _open(path: Path) -> int:
    with files.writing(path):
        # Linux refuses O_CREAT on another user's file in a sticky folder, hence two steps.
        with suppress(FileExistsError):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
            os.fchmod(descriptor, 0o666)
            return descriptor
        try:
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        except PermissionError:
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
