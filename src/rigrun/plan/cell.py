"""From a request to a cell: one suite on one kind of device, Python and ABI, ready to run."""

import os
import platform
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rigrun.base import text
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.flags import RunFlags
from rigrun.config.schema import Config, Suite
from rigrun.config.values import DeviceKind
from rigrun.devices.inventory import Inventory, take_stock
from rigrun.devices.vendors import pin
from rigrun.envs.choose import Managed, choose, verify
from rigrun.envs.interpreters import Interpreter
from rigrun.envs.managed import Environment
from rigrun.plan import name_lists as lists
from rigrun.plan.selection import read_durations
from rigrun.process.site import Site
from rigrun.schedule import capacity
from rigrun.schedule.jobs import Test, needs_of

LISTED_FILES = "{listed_files}"
"""An argument that stands for the files which the suite's `skip_dict` lists name."""

_PLACEHOLDER = r"\{(?:out|torch|device|device_count|listed_files)\}"


def escape(value: str) -> str:
    """`value` in a form that `Cell.fill` gives back as it is."""
    return re.sub(_PLACEHOLDER, r"{\g<0>}", value)


@dataclass(frozen=True)
class Request:
    config: Config
    suite: Suite
    """With the flags applied."""
    flags: RunFlags
    managed: Managed = "if needed"
    site: Site = field(default_factory=Site)
    several: bool = False
    """Whether other cells share `--out`, so that each needs a folder there."""
    command: tuple[str, ...] = ()
    """How a user runs this suite by itself, if not with `rigrun run NAME`."""

    def name(self, device: str | None, python: str | None, abi: int | None) -> str:
        parts = (self.suite.name, python, device, None if abi is None else f"abi{abi}")
        return "-".join(filter(None, parts))

    def folder(self, name: str) -> Path:
        if self.flags.out and not self.several:
            return Path(self.flags.out).absolute()
        shard = f"-shard{self.flags.shard.index}" if self.flags.shard else ""
        return output_root(self.flags) / (name + shard)


def output_root(flags: RunFlags) -> Path:
    return Path(flags.out or os.environ.get("XML_LOG_DIR") or "test-reports").absolute()


@dataclass(frozen=True)
class Cell:
    name: str
    suite: Suite
    flags: RunFlags
    site: Site
    inventory: Inventory
    interpreter: Interpreter
    abi: int | None
    out: Path
    exclude: lists.TestList
    include: lists.TestList
    durations: dict[str, float]
    notices: tuple[str, ...]

    @property
    def device(self) -> DeviceKind:
        return self.inventory.kind

    def wants(self, test: Test) -> bool:
        if self.suite.include and test not in self.include:
            return False
        return not (self.suite.exclude and test in self.exclude)

    def fill(self, word: str) -> str:
        """Replace the placeholders that rigrun knows, and `{{out}}` with the text `{out}`."""
        values = {
            "out": str(self.out),
            "torch": self.interpreter.torch_dir,
            "device": self.device,
            "device_count": str(needs_of(self.suite, len(self.inventory.devices)).devices),
        }
        pattern = rf"\{{({_PLACEHOLDER})\}}|{_PLACEHOLDER}"
        return re.sub(pattern, lambda match: match[1] or values.get(match[0][1:-1], match[0]), word)

    def expand(self, words: Iterable[str], *, program: bool = True) -> list[str]:
        """An argument list, filled in. As the `program`, `python` is the interpreter under test."""
        listed = list(self.exclude.files | self.include.files)
        argv = [part for w in words for part in (listed if w == LISTED_FILES else [self.fill(w)])]
        if program and argv[0] in ("python", "python3"):
            argv[0] = self.interpreter.path
        return argv


def make(request: Request) -> Cell:
    """Find the devices and the interpreter. This may build an environment."""
    suite, flags, site = request.suite, request.flags, request.site
    if not (site.prefix or Path(suite.cwd).is_dir()):
        raise UsageError(f"suite {suite.name}: cwd: {suite.cwd} is not a folder")
    exclude, include = lists.read(suite.exclude), lists.read(suite.include)
    durations = read_durations(flags.durations_file, suite.name)
    inventory = _inventory(request)
    chosen = choose(request.config, suite, flags, inventory.kind, site, request.managed)
    interpreter, notice = chosen.ensure() if isinstance(chosen, Environment) else (chosen, "")
    verify(interpreter, suite, flags, inventory.kind)
    notices = [notice] if notice else []
    if interpreter.torch and inventory.kind not in ("cpu", interpreter.torch_device):
        notices.append(f"torch {interpreter.torch} was not built for {inventory.kind}")
    for name, value in pin(inventory.kind, ()).items():
        if suite.env.get(name, value) != value:
            notices.append(f"the suite's {name} is ignored, because rigrun pins each worker")
    abi = interpreter.abi if flags.abi is None and suite.torch else flags.abi
    name = request.name(inventory.kind, interpreter.minor, abi)
    return Cell(
        name=name,
        suite=suite,
        flags=flags,
        site=site,
        inventory=inventory,
        interpreter=interpreter,
        abi=abi,
        out=request.folder(name),
        exclude=exclude,
        include=include,
        durations=durations,
        notices=tuple(notices),
    )


def _inventory(request: Request) -> Inventory:
    suite, lease = request.suite, request.site.lease
    if lease and lease.devices and suite.device in (None, lease.devices[0].kind):
        return Inventory(lease.devices[0].kind, lease.devices, automatic=not suite.device)
    return take_stock(suite.device, inherit_mask=suite.inherit_mask)


def model_of(inventory: Inventory) -> str:
    if inventory.devices:
        return " + ".join(dict.fromkeys(device.model for device in inventory.devices))
    with suppress(OSError):
        if name := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return name[1]
    return platform.machine()


def describe(request: Request) -> Iterator[str]:
    """The plan in words. Nothing is installed, leased or written."""
    suite, flags = request.suite, request.flags
    try:
        inventory = _inventory(request)
        devices = ", ".join(device.label for device in inventory.devices) or "cpu"
        devices += ", chosen automatically" if inventory.automatic else ""
    except MachineError as error:
        inventory, devices = Inventory(suite.device or "cpu"), f"would fail here: {error}"
    python, where = flags.python, "the container's"
    abi: int | None = flags.abi
    if not request.site.prefix:
        chosen = choose(request.config, suite, flags, inventory.kind, request.site, request.managed)
        if isinstance(chosen, Environment):
            needs = [*(source.requirement for source in chosen.torch[:1]), *chosen.requirements]
            python, where = chosen.python, f"{chosen.folder}, managed, with {', '.join(needs)}"
            abi = 1 if abi is None and suite.torch else abi
        else:
            python, where = chosen.minor, f"{chosen.path}, torch {chosen.torch or 'not installed'}"
            abi = chosen.abi if abi is None and suite.torch else abi
    name = request.name(inventory.kind, python, abi)
    job, room = needs_of(suite, len(inventory.devices)), capacity.choose(suite, inventory.devices)
    limits = {"a test": suite.timeout, "silence": suite.silence, "the suite": suite.suite_timeout}
    rows = {
        suite.runner: shlex.join([*_runner_words(suite), *flags.args]),
        "cwd": suite.cwd,
        "python": where,
        "devices": devices,
        "workers": f"{room.workers}, each with {text.plural(job.ranks or 1, 'rank')}"
        + (f" and {text.plural(job.devices, 'device')}" if inventory.devices else ""),
        "env": shlex.join(f"{key}={value}" for key, value in suite.env.items()),
        "limits": ", ".join(f"{text.duration(s)} for {what}" for what, s in limits.items() if s),
        "exclude": ", ".join(suite.exclude),
        "known": suite.known,
        "shard": flags.shard,
        "out": request.folder(name),
    }
    yield name
    yield from (f"  {label:8} {value}" for label, value in rows.items() if value)


def _runner_words(suite: Suite) -> Iterable[str]:
    if suite.ctest:
        return (suite.ctest.dir, *suite.ctest.args, *(suite.ctest.tests or ()), *suite.ctest.alone)
    if suite.gtest:
        return (*suite.gtest.binaries, *suite.gtest.args)
    return suite.pytest or suite.command or ()
