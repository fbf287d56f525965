"""Check the interpreter, the devices, torch, and the folders that every run uses."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rigrun.agent.health import UNCHECKED
from rigrun.base import commands, files, text
from rigrun.base.errors import MachineError
from rigrun.config.devices import DeviceKind
from rigrun.config.schema import Config
from rigrun.config.values import PYTHONS
from rigrun.devices import leases, vendors, waiting
from rigrun.devices.device import Device
from rigrun.devices.inventory import Inventory, take_stock
from rigrun.devices.protocol import TorchSupport
from rigrun.doctor.check import Check
from rigrun.envs import choose, interpreters
from rigrun.envs.interpreters import Interpreter
from rigrun.process.site import AGENT, Local

SHM = Path("/dev/shm")
_ENOUGH_SHM_MIB = 1024
_SECONDS = 120
_CPU = TorchSupport(module="cpu", version_key="cpu", backend="gloo")


class Stack:
    """Checks Python, then the devices, then torch. Each uses what the earlier ones found."""

    def __init__(self, config: Config, device: DeviceKind | None, interpreter: str | None) -> None:
        self._suites = config.own_suites
        self._wanted_device, self._wanted_python = device, interpreter
        self._python: Interpreter | None = None
        self._inventory = Inventory("cpu")

    def python(self) -> Iterator[Check]:
        site, wanted = Local(), self._wanted_python
        if wanted:
            found = interpreters.probe(choose.locate(wanted, site))
        else:
            found = interpreters.active(site)
        self._python = found
        if found.pytest:
            yield Check("ok", f"{found.version} ({found.path}), with pytest")
        else:
            advice = "install pytest there, or use a nox session, which builds an environment"
            yield Check("warn", f"{found.version} ({found.path}) has no pytest", advice)
        present = []
        for minor in PYTHONS:
            with suppress(MachineError):
                present.append(interpreters.find(minor).minor)
        if present:
            yield Check("ok", f"nox sessions can use {', '.join(present)}")
        if absent := [minor for minor in PYTHONS if minor not in present]:
            advice = f"if you test on them offline: uv python install {' '.join(absent)}"
            lack = f"nox sessions for {', '.join(absent)} would have to download their Python"
            yield Check("warn", lack, advice)

    def devices(self) -> Iterator[Check]:
        self._inventory = inventory = take_stock(self._wanted_device)
        for note in inventory.notes:
            yield Check("warn", note)
        if inventory.kind == "cpu" and inventory.automatic:
            *others, last = (vendor.TOOL for vendor in vendors.VENDORS.values())
            advice = f"if there is one, put {', '.join(others)} or {last} on PATH, and unmask it"
            yield Check("warn", "no accelerator is visible, so runs use the cpu", advice)
        elif inventory.kind == "cpu":
            yield Check("ok", "cpu, as asked")
        yield from map(self._device, inventory.devices)
        for suite in self._suites:
            if suite.device not in (None, "cpu", inventory.kind):
                advice = "run it on another machine, or override that with --device"
                yield Check("warn", f"suite {suite.name} asks for {suite.device}", advice)

    def _device(self, device: Device) -> Check:
        name = f"{device.label} ({device.model})"
        repair = "runs will set it aside; have it reset or replaced"
        if device.fault:
            return Check("FAIL", f"{name}: {device.fault}", repair)
        argv = list(vendors.health_command(device, AGENT))
        if not argv:
            advice = f"set health or torch_plugin in [devices.{device.kind}]"
            return Check("warn", f"{name} is listed, but has no health check", advice)
        if argv[0] in ("python", "python3"):
            argv[0] = self._python.path if self._python else "python3"
        try:
            # Leased like any run, so that the check takes no memory from another's tests.
            lease = waiting.acquire([device], least=1, most=1, wait=0, purpose="doctor")
        except MachineError:
            holder = leases.holder(device) or "another run"
            return Check("warn", f"{name} is leased by {holder}", "runs will wait for it")
        with lease:
            env = os.environ | vendors.pin(device.kind, [device])
            try:
                answer = commands.ask(argv, timeout=_SECONDS, check=False, env=env)
            except MachineError as error:
                return Check("FAIL", f"{name}: its health check: {error}", repair)
        if answer.status == UNCHECKED:
            advice = f"install the driver's libraries, and a torch built for {device.kind}"
            return Check("warn", f"{name} is listed, but Python cannot reach it", advice)
        if answer.status:
            return Check("FAIL", f"{name}: {text.last_lines(answer.complaint, 1)}", repair)
        return Check("ok", f"{name} computes")

    def torch(self) -> Iterator[Check]:
        python, kind = self._python, self._inventory.kind
        if not python:
            return
        needed = [suite.name for suite in self._suites if suite.torch]
        if not python.torch:
            found = "not installed" + (f", and {text.sample(needed)} needs it" if needed else "")
            advice = "install it, or use nox sessions or bundled suites, which get their own"
            yield Check("warn", found, advice)
            return
        name = python.torch + ("" if python.abi is None else f", ABI {python.abi}")
        if not vendors.torch_serves(kind, python.torch_version_keys):
            advice = f"install a {kind} build of torch, or run with --device cpu"
            yield Check("FAIL", f"{name}, was built for {python.torch_device}, not {kind}", advice)
            return
        support = _CPU if kind == "cpu" else vendors.VENDORS[kind].TORCH
        if not (support.version_key or support.plugin):
            advice = f"set torch_plugin in [devices.{kind}]"
            yield Check("warn", f"{name}, was not tried on {kind}", advice)
            return
        argv = [python.path, str(AGENT), "torch_check", "sees", support.module, support.plugin]
        answer = commands.ask(argv, timeout=_SECONDS, check=False)
        if answer.status:
            advice = "install a build of torch that suits this Python and this driver"
            said = answer.stdout.strip() or answer.complaint
            yield Check("FAIL", f"{name}: {text.last_lines(said, 1)}", advice)
        else:
            yield Check("ok", f"{name}, works on {kind}")


def shared_memory() -> Iterator[Check]:
    free = shutil.disk_usage(SHM).free >> 20
    if free >= _ENOUGH_SHM_MIB:
        yield Check("ok", f"{free:,} MiB free in {SHM}")
    else:
        advice = "NCCL and data loaders need more: free some, or give the container --shm-size=16g"
        yield Check("warn", f"only {free:,} MiB free in {SHM}", advice)


def cache_folder() -> Iterator[Check]:
    yield _writable(files.cache_dir())


def lease_folder() -> Iterator[Check]:
    yield _writable(leases.lock_dir())


def _writable(folder: Path) -> Check:
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return Check("ok", f"{folder}, with {shutil.disk_usage(folder).free >> 30:,} GiB free")
