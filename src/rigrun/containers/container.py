"""A container of rigrun's: how to enter it, whether it is abandoned, and its removal.

A container's labels hold all that is needed to remove it, and name a lock that its owner holds.
So anyone can tell an abandoned one, and clean up after it as its owner would have.
"""

import fcntl
import json
import os
import re
import shutil
import socket
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rigrun.base import commands, console, deadlines, files
from rigrun.base.errors import MachineError
from rigrun.config.decode import FORMAT
from rigrun.containers import mounts
from rigrun.containers.engine import Engine
from rigrun.devices import leases
from rigrun.process.site import CHORES, InContainer

LABEL = "rigrun.container"
SCRATCH_PREFIX = "rigrun-scratch-"

_ENV_FILE = "container-env.json"
_HURRIED_SECONDS = 1.5
"""For handing files back after a cancellation, when the removal is more urgent."""


def new_scratch() -> Path:
    """The name of a folder that belongs to one run, and that goes when its container does."""
    return Path(tempfile.gettempdir(), SCRATCH_PREFIX + uuid.uuid4().hex[:12])


class Tag(msgspec.Struct, frozen=True):
    """The value of `LABEL`."""

    format: int
    host: str
    pid: int
    lock: str
    started: float
    python: str
    uid: int | None
    """Whose files are handed back at the end."""
    folders: tuple[str, ...]
    scratch: str


@dataclass(frozen=True)
class Container:
    """A container of rigrun's, which may not exist yet or any more."""

    engine: Engine
    name: str
    tag: Tag

    def site(self, lease: leases.Lease | None = None) -> InContainer:
        """The way in, with the variables that `keep_env` was given."""
        env = {}
        with suppress(OSError, ValueError):
            env = json.loads(Path(self.tag.scratch, _ENV_FILE).read_bytes())
        return InContainer(
            engine=self.engine.name, name=self.name, python=self.tag.python, lease=lease, env=env
        )

    def keep_env(self, env: Mapping[str, str | None]) -> None:
        """Store what each command needs on top of the engine's environment, for any process."""
        with files.writing(path := Path(self.tag.scratch, _ENV_FILE)):
            path.write_text(json.dumps(env))

    def chore(self, *args: str, as_root: bool = False) -> commands.Answer:
        """Run one of `agent/chores.py` in it."""
        options = [*(["--user=0"] if as_root else []), *self.site().start_up_options()]
        argv = (self.tag.python, "-I", str(CHORES), *args)
        return self.engine.ask("exec", *options, self.name, *argv, check=False)

    def claim(self) -> int:
        """Take the owner's lock. The container is spared for as long as this descriptor lives."""
        with files.writing(Path(self.tag.lock)):
            leases.lock_dir()
            descriptor = os.open(self.tag.lock, os.O_RDWR | os.O_CREAT | os.O_EXCL)
            os.fchmod(descriptor, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    def abandoned(self) -> bool:
        try:
            with Path(self.tag.lock).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
        except FileNotFoundError:
            # A reboot emptied the folder, or the owner has another /tmp and cannot be judged.
            here = self.tag.host == socket.gethostname()
            return here and not Path(f"/proc/{self.tag.pid}").exists()
        except OSError:
            return False

    def remove(self) -> None:
        """Hand its files back and remove it. A failure of the first does not stop the second."""
        with deadlines.cleaning_up():
            if self.tag.uid is not None:
                self._hand_files_back()
            self._delete()

    def _hand_files_back(self) -> None:
        tag = self.tag
        job = ("give_back", str(tag.uid), str(tag.started), *tag.folders)
        try:
            with deadlines.cleaning_up(_HURRIED_SECONDS):
                if self.chore(*job, as_root=True).status:
                    self.engine.ask("start", self.name, check=False)  # It may be past its ttl.
                    self.chore(*job, as_root=True)
        except (MachineError, deadlines.OutOfTime) as error:
            console.error(f"files that {self.name} made may still be its user's: {error}")

    def _delete(self) -> None:
        tag = self.tag
        try:
            answer = self.engine.ask("rm", "--force", "--volumes", self.name, check=False)
            if answer.status and "no such container" not in answer.complaint.lower():
                raise MachineError(answer.complaint)
        except MachineError as error:
            raise MachineError(
                f"the container {self.name} was not removed: {error}; run container.reap later"
            ) from None
        # A label is anyone's to write, so only what has rigrun's own kind of name is deleted.
        if re.fullmatch(r"container-\w+\.lock", Path(tag.lock).name):
            with suppress(OSError):
                Path(tag.lock).unlink()
        if Path(tag.scratch).name.startswith(SCRATCH_PREFIX):
            shutil.rmtree(tag.scratch, ignore_errors=True)
            for folder in tag.folders:  # Its owner may have been killed during the start.
                with suppress(OSError):
                    Path(folder, mounts.marker(Path(tag.scratch))).unlink()


def existing(engine: Engine) -> list[Container]:
    """rigrun's containers. One whose label another version wrote is left alone."""
    found = []
    for name, labels in engine.labelled(LABEL).items():
        with suppress(KeyError, ValueError):
            if (tag := msgspec.json.decode(labels[LABEL], type=Tag)).format == FORMAT:
                found.append(Container(engine, name, tag))
    return found
