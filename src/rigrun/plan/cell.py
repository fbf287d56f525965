"""From a request to a cell: one suite on one kind of device, Python and ABI, ready to run."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rigrun.base.errors import UsageError
from rigrun.config.devices import DeviceKind
from rigrun.config.environments import Torch
from rigrun.config.flags import RunFlags, last_value
from rigrun.config.matrix import labelled
from rigrun.config.pipelines import Step
from rigrun.config.placeholders import OF_A_CELL, Several
from rigrun.config.schema import Config, Suite
from rigrun.config.values import variables
from rigrun.devices.inventory import Inventory, take_stock
from rigrun.devices.vendors import pin
from rigrun.envs.choose import Managed, choose, prepare
from rigrun.envs.interpreters import Interpreter
from rigrun.model.case import Test
from rigrun.plan import name_lists
from rigrun.process.site import Local, Site, without_removed
from rigrun.results import durations
from rigrun.schedule.jobs import needs_of

LISTED_FILES = "{listed_files}"
"""An argument that stands for the files which the suite's `skip_dict` lists name."""

_PLACEHOLDER = rf"\{{(?:{'|'.join(OF_A_CELL)})\}}"


def escape(value: str) -> str:
    """`value` in a form that `Cell.fill` gives back as it is."""
    if isinstance(value, Several):
        return Several(map(escape, value.words), escape(str(value)))
    return re.sub(_PLACEHOLDER, r"{\g<0>}", value)


@dataclass(frozen=True)
class InPipeline:
    """The pipeline that a suite runs in."""

    name: str
    flags: RunFlags
    """The pipeline's own, without what a scope or a variant adds."""
    trigger: dict[str, str]
    """As `Requested` has it."""
    setup: tuple[Step, ...]
    """The steps that come before this suite."""
    variables: dict[str, str]
    """Those that another run of the pipeline needs, if its tests are to see the same."""


@dataclass(frozen=True)
class Request:
    """What was asked for: a suite, the flags, and where it is to run."""

    config: Config
    suite: Suite
    """With the flags applied."""
    flags: RunFlags
    managed: Managed = "if needed"
    site: Site = field(default_factory=Local)
    parent: Path | None = None
    """The folder that it shares with other cells, each in a folder of its own."""
    flow: str = ""
    """The id of the flow that holds `parent`."""
    command: tuple[str, ...] = ()
    """How a user runs this suite by itself, if not with `rigrun run NAME`."""
    pipeline: InPipeline | None = None
    given_torch: Torch = field(default_factory=Torch)
    """What `--torch` and `--torch-index` were, if `flags` names their environment instead."""

    def name(self, device: str | None, python: str | None, abi: int | None) -> str:
        parts = (self.suite.name, python, device, None if abi is None else f"abi{abi}")
        return labelled("-".join(filter(None, parts)), self.suite.axes)

    def junit(self) -> str:
        """The file that a `--junitxml` among the arguments names, as far as that can be told now.

        pytest has the last word, but a run may fail before pytest has started.
        """
        words = () if self.suite.pytest is None else (*self.suite.pytest, *self.flags.args)
        path = last_value(words, "--junitxml", "--junit-xml")
        if not path or re.search(r"[{$~]", path):
            return ""
        return str(Path(self.suite.cwd, path).absolute())

    def folder(self, name: str) -> Path:
        if self.flags.out and not self.parent:
            return Path(self.flags.out).absolute()
        shard = f"-shard{self.flags.shard.index}" if self.flags.shard else ""
        return (self.parent or output_root(self.flags)) / (name + shard)


def output_root(flags: RunFlags) -> Path:
    return Path(flags.out or os.environ.get("XML_LOG_DIR") or "test-reports").absolute()


@dataclass(frozen=True)
class Cell:
    """One suite on one kind of device, Python and ABI, with all that it needs found."""

    name: str
    suite: Suite
    flags: RunFlags
    site: Site
    inventory: Inventory
    interpreter: Interpreter
    abi: int | None
    out: Path
    exclude: name_lists.TestList
    include: name_lists.TestList
    durations: dict[str, float]
    free_mib: int
    """Of host memory, where its tests run."""
    notices: tuple[str, ...]
    trial: bool = False
    """Its tests run as an experiment. No plugin hears of their results, or writes a report."""
    left_out: Collection[str] = ()
    """The paths of the files that a trial does not collect."""
    wrapper: tuple[str, ...] = ()
    """The tool, such as a sanitizer, under which a trial starts each process."""

    @property
    def device(self) -> DeviceKind:
        return self.inventory.kind

    @property
    def env(self) -> dict[str, str]:
        """The variables that the tests inherit, and the suite's own."""
        return without_removed(self.site.inherited_env() | self.own_env)

    @property
    def own_env(self) -> dict[str, str | None]:
        """The suite's variables. None unsets one."""
        own = variables(self.suite.env)
        return {name: value and self.fill(value) for name, value in own.items()}

    def wants(self, test: Test) -> bool:
        """Both lists are always asked, since each remembers which of its entries have matched."""
        included = not self.suite.include or test in self.include
        return not (self.suite.exclude and test in self.exclude) and included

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

    def absent_files(self) -> list[str]:
        """Those of `{listed_files}` that do not exist. Given one, pytest would run nothing."""
        if LISTED_FILES not in (self.suite.pytest or ()) or not isinstance(self.site, Local):
            return []
        keys = self.exclude.files | self.include.files
        absent = [key for key in keys if not Path(self.suite.cwd, key.partition("::")[0]).exists()]
        return absent if len(absent) < len(keys) else []  # With no path, pytest collects all.

    def expand(self, words: Iterable[str], *, program: bool = True) -> list[str]:
        """An argument list, filled in. As the `program`, `python` is the interpreter under test."""
        absent = self.absent_files()
        listed = [key for key in self.exclude.files | self.include.files if key not in absent]
        argv = [part for w in words for part in (listed if w == LISTED_FILES else [self.fill(w)])]
        if program and argv[0] in ("python", "python3"):
            argv[0] = self.interpreter.path
        return argv


def make(request: Request) -> Cell:
    """Find the devices and the interpreter. This may build an environment."""
    suite, flags, site = request.suite, request.flags, request.site
    if isinstance(site, Local) and not Path(suite.cwd).is_dir():
        raise UsageError(f"suite {suite.name}: cwd: {suite.cwd} is not a folder")
    seconds = durations.read(flags.durations_file, suite.label, suite.name)
    inventory = inventory_for(request)
    env = without_removed(site.inherited_env() | variables(suite.env))
    args = (*(suite.pytest or ()), *flags.args)
    setting = name_lists.Setting(Path(suite.cwd).absolute(), inventory.kind, env, args)
    exclude = name_lists.read(suite.exclude, setting)
    include = name_lists.read(suite.include, setting, to_keep=True)
    chosen = choose(request.config, suite, flags, inventory, site, request.managed)
    interpreter, notices = prepare(chosen, suite, flags, inventory.kind)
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
        durations=seconds,
        free_mib=site.memory_mib(interpreter.path),
        notices=tuple(notices),
    )


def inventory_for(request: Request) -> Inventory:
    suite, lease = request.suite, request.site.lease
    if lease and lease.devices and suite.device in (None, lease.devices[0].kind):
        return Inventory(lease.devices[0].kind, lease.devices, automatic=not suite.device)
    if lease and suite.device not in (None, "cpu"):
        raise UsageError(
            f"suite {suite.name} needs {suite.device}, but its pipeline holds"
            f" {lease.devices[0].kind} devices; run it in a pipeline of its own"
        )
    return take_stock(suite.device, inherit_mask=suite.inherit_mask)
