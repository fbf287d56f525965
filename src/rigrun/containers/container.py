"""Start a container, enter it and remove it.

A container's labels hold all that is needed to remove it, and name a lock that its owner holds.
So anyone can tell an abandoned one, and clean up after it as its owner would have.
"""

import fcntl
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rigrun.base import console, deadlines, files, secrets
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.containers import ContainerSpec
from rigrun.config.decode import FORMAT
from rigrun.containers import passthrough
from rigrun.containers.engine import Engine
from rigrun.devices import leases
from rigrun.process.site import CHORES, InContainer

LABEL = "rigrun.container"
SCRATCH_PREFIX = "rigrun-scratch-"

_PACKAGE = Path(__file__).parent.parent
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
        return InContainer(
            engine=self.engine.name, name=self.name, python=self.tag.python, lease=lease
        )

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
        job = (tag.python, "-I", str(CHORES), "give_back", str(tag.uid), str(tag.started))
        args = ("exec", "--user=0", self.name, *job, *tag.folders)
        try:
            with deadlines.cleaning_up(_HURRIED_SECONDS):
                if self.engine.ask(*args, check=False).status:
                    self.engine.ask("start", self.name, check=False)  # It may be past its ttl.
                    self.engine.ask(*args, check=False)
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


@dataclass(frozen=True)
class Launch:
    """How to start a container."""

    container: Container
    args: Sequence[str]
    hidden: Mapping[str, str]
    """Values that the engine reads from its own environment, and not from `args`."""
    site: InContainer
    user: str

    def start(self, timeout: float | None) -> None:
        for folder in map(Path, self.container.tag.folders):
            with files.writing(folder):  # The engine would make a missing one, as root.
                folder.mkdir(parents=True, exist_ok=True)
        self.container.engine.ask(*self.args, timeout=timeout, env=self.hidden)
        if self.user not in ("root", "host"):
            self._check_user()

    def _check_user(self) -> None:
        """rigrun makes logs and scratch as its own user. Only the container knows who that is."""
        started = self.container
        job = (started.tag.python, "-I", str(CHORES), "writable", started.tag.scratch)
        if (answer := started.engine.ask("exec", started.name, *job, check=False)).status:
            raise MachineError(
                f"container.user {self.user} cannot write to the logs and the scratch folder"
                f' of uid {os.getuid()}: {answer.complaint}; use "host" or "root"'
            )


def prepare(
    engine: Engine,
    name: str,
    spec: ContainerSpec,
    lease: leases.Lease,
    folders: Sequence[Path],
    scratch: Path,
    *,
    env: Mapping[str, str] | None = None,
    ttl: float | None = None,
) -> Launch:
    """`folders` are mounted at their own paths; the first is the workspace. Nothing is started."""
    if spec.image.startswith("-"):
        raise UsageError(f"{spec.image!r} is not the name of an image")
    locks = Path(os.environ.get("RIGRUN_LOCK_DIR") or leases.lock_dir()).absolute()
    # A relative path by itself is one more part of the workspace.
    beside = [mount for mount in spec.mounts if mount.startswith(".") and ":" not in mount]
    folders = [*folders, *(folders[0] / mount for mount in beside)]
    writable = _outermost([*folders, scratch, files.cache_dir() / "bytecode"])
    user = {"root": "0:0", "host": f"{os.getuid()}:{os.getgid()}"}.get(spec.user, spec.user)
    keeps_id = spec.user == "host" and engine.rootless
    if keeps_id and engine.docker_client:  # There, only the container's root is this user.
        user, keeps_id = "0:0", False
    uid = user.partition(":")[0]
    tag = Tag(
        format=FORMAT,
        host=socket.gethostname(),
        pid=os.getpid(),
        lock=str(locks / f"container-{uuid.uuid4().hex}.lock"),
        started=time.time() - 1,  # File times come from a coarser clock.
        python=spec.python,
        uid=int(uid) if uid.isdigit() and spec.user != "host" else None,
        folders=tuple(map(str, writable)),
        scratch=str(scratch),
    )
    devices = passthrough.arrange(lease.devices, engine, spec)
    values = {**(env or {}), **devices.env, **lease.env, "RIGRUN_LOCK_DIR": str(locks)}
    if spec.user == "host":  # The image knows no such user, so it has no home or name there.
        values = {"HOME": str(scratch), "USER": os.environ.get("USER", "rigrun"), **values}
    hidden = {key: value for key, value in values.items() if secrets.mask(value) != value}

    settings = {
        "name": name,
        "label": f"{LABEL}={msgspec.json.encode(tag).decode()}",
        "pull": spec.pull,
        "user": user,
        "userns": "keep-id" if keeps_id else "",
        "shm-size": "" if spec.ipc == "host" else spec.shm_size,  # The host's own is used then.
        "ipc": spec.ipc,
        "network": spec.network,
        "runtime": spec.runtime,
        "stop-timeout": "1",
        "workdir": str(folders[0]),
        "entrypoint": spec.python,
    }
    args = ["run", "--detach", *(f"--{key}={value}" for key, value in settings.items() if value)]
    if spec.privileged:
        args.append("--privileged")
    args += [f"--publish={port}" for port in spec.ports]
    args += [f"--ulimit={key}={value}" for key, value in spec.ulimits.items()]
    args += _volumes([*writable, locks], [m for m in spec.mounts if m not in beside], folders[0])
    args += [f"--env={key}" for key in spec.pass_env if key in os.environ]
    args += [f"--env={k}" if k in hidden else f"--env={k}={v}" for k, v in values.items()]
    args += [*devices.options, *spec.options, spec.image, "-I", str(CHORES), "stay"]
    container = Container(engine, name, tag)
    inside = leases.Lease(devices.devices, lease.descriptors) if lease.devices else None
    return Launch(container, [*args, str(ttl or "inf")], hidden, container.site(inside), spec.user)


def _outermost(folders: Iterable[Path]) -> list[Path]:
    unique = dict.fromkeys(Path(os.path.normpath(folder)) for folder in folders)
    return [folder for folder in unique if unique.keys().isdisjoint(folder.parents)]


def _volumes(writable: Sequence[Path], mounts: Sequence[str], root: Path) -> list[str]:
    own = [_PACKAGE, files.bundled() / "suites", files.bundled() / "ci"]
    volumes = []
    for folder in _outermost([*writable, *own]):
        if ":" in str(folder):
            raise UsageError(f"{folder} cannot be mounted, because it has a colon; rename it")
        volumes.append(f"{folder}:{folder}" + (":ro" if folder in own else ""))
    for mount in mounts:
        source, _, rest = mount.partition(":")
        if source.startswith((".", "~")) or "/" in source:  # Anything else names a volume.
            source = os.path.normpath(root / Path(source).expanduser())
        volumes.append(f"{source}:{rest or source}")
    return [f"--volume={volume}" for volume in dict.fromkeys(volumes)]


def existing(engine: Engine) -> list[Container]:
    """rigrun's containers. One whose label another version wrote is left alone."""
    found = []
    for name, labels in engine.labelled(LABEL).items():
        with suppress(KeyError, ValueError):
            if (tag := msgspec.json.decode(labels[LABEL], type=Tag)).format == FORMAT:
                found.append(Container(engine, name, tag))
    return found
