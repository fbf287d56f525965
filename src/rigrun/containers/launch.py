"""Work out the engine's command for a container. Nothing is started here."""

import os
import socket
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rigrun.base import files, secrets
from rigrun.base.errors import UsageError
from rigrun.config.containers import ContainerSpec
from rigrun.config.decode import FORMAT
from rigrun.containers import git, mounts, passthrough
from rigrun.containers.container import LABEL, Container, Tag
from rigrun.containers.engine import Engine
from rigrun.containers.mounts import EXCHANGE
from rigrun.devices import leases
from rigrun.process.site import CHORES

GIT_CONFIG = "gitconfig"


@dataclass(frozen=True)
class Launch:
    """How to start a container."""

    container: Container
    spec: ContainerSpec
    options: Sequence[str]
    command: Sequence[str]
    """rigrun's first process, which the image's ENTRYPOINT is to run."""
    env: Mapping[str, str | None]
    """What the container is given, by `options`. None is a variable that is to be removed."""
    lease: leases.Lease | None
    """Its devices, spelt as it counts them."""
    shared: Sequence[Path]
    """The folders that both sides write to."""
    git_config: str

    @property
    def exchange(self) -> Path:
        return mounts.exchange(Path(self.container.tag.scratch))

    @property
    def hidden(self) -> dict[str, str]:
        return _hidden(self.env)

    def args(self, *, entrypoint: bool | None = None) -> list[str]:
        """The engine's arguments, with or without the ENTRYPOINT; by default as configured."""
        if (self.spec.entrypoint if entrypoint is None else entrypoint) is False:
            python, *rest = self.command
            return [*self.options, f"--entrypoint={python}", self.spec.image, *rest]
        return [*self.options, self.spec.image, *self.command]


def prepare(
    engine: Engine,
    name: str,
    spec: ContainerSpec,
    lease: leases.Lease,
    folders: Sequence[Path],
    scratch: Path,
    *,
    env: Mapping[str, str | None],
    clones: Sequence[Path] = (),
    ttl: float | None = None,
) -> Launch:
    """`folders` are mounted at their own paths, and the first is the workspace.

    `clones` are repositories that this machine will put in them.
    """
    if spec.image.startswith("-"):
        raise UsageError(f"{spec.image!r} is not the name of an image")
    locks = Path(os.environ.get("RIGRUN_LOCK_DIR") or leases.lock_dir()).absolute()
    # A relative path by itself is one more part of the workspace.
    beside = [mount for mount in spec.mounts if mount.startswith(".") and ":" not in mount]
    folders = [*folders, *(Path(os.path.normpath(folders[0] / mount)) for mount in beside)]
    writable = mounts.outermost([*folders, scratch, files.cache_dir() / "bytecode"])
    user, keeps_id = _user(spec, engine)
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
    values: dict[str, str | None] = {git.VARIABLE: str(EXCHANGE / GIT_CONFIG)}
    if spec.user == "host":  # The image knows no such user, so it has no home or name there.
        values |= {"HOME": str(scratch), "USER": os.environ.get("USER", "rigrun")}
    values |= {**env, **devices.env, **lease.env, "RIGRUN_LOCK_DIR": str(locks)}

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
        "pids-limit": "-1",  # podman's 2,048 counts threads, of which each worker has many.
        # SELinux denies the mounts otherwise, unless the user's files are given new labels.
        "security-opt": "" if _has_label(spec.options) else "label=disable",
        "stop-timeout": "1",
        "workdir": str(folders[0]),
    }
    args = ["run", "--detach", *(f"--{key}={value}" for key, value in settings.items() if value)]
    if spec.privileged:
        args.append("--privileged")
    args += [f"--publish={port}" for port in spec.ports]
    args += [f"--ulimit={key}={value}" for key, value in spec.ulimits.items()]
    shared = mounts.outermost([*writable, locks])
    args += mounts.options(shared, [m for m in spec.mounts if m not in beside], folders[0])
    args.append(f"--volume={mounts.exchange(scratch)}:{EXCHANGE}")
    passed = [key for key in spec.pass_env if key in os.environ and key not in values]
    hidden = _hidden(values)
    args += [f"--env={key}" for key in (*passed, *hidden)]
    args += [f"--env={k}={v}" for k, v in values.items() if v is not None and k not in hidden]
    return Launch(
        container=Container(engine, name, tag),
        spec=spec,
        options=[*args, *devices.options, *spec.options],
        command=[spec.python, "-I", str(CHORES), "stay", str(ttl or "inf"), str(EXCHANGE)],
        env={key: os.environ[key] for key in passed} | values,
        lease=leases.Lease(devices.devices, lease.descriptors) if lease.devices else None,
        shared=shared,
        git_config=git.config(folders, clones),
    )


def _user(spec: ContainerSpec, engine: Engine) -> tuple[str, bool]:
    """Its UID:GID, and whether the engine must map this machine's user to that."""
    if spec.user != "host":
        return "0:0" if spec.user == "root" else spec.user, False
    if engine.rootless and engine.docker_client:  # There, the container's root is this user.
        return "0:0", False
    return f"{os.getuid()}:{os.getgid()}", engine.rootless


def _has_label(options: Sequence[str]) -> bool:
    words = (word.removeprefix("--security-opt=") for word in options)
    return any(word.startswith(("label=", "label:")) for word in words)


def _hidden(env: Mapping[str, str | None]) -> dict[str, str]:
    """Secrets, which the engine reads from its own environment and not from its arguments."""
    return {key: value for key, value in env.items() if value and secrets.mask(value) != value}
