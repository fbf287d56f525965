"""Where a command runs: on this machine, in a container on it, or on another node of a job."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rigrun import agent
from rigrun.agent import memory
from rigrun.base import commands, secrets, text
from rigrun.base.errors import MachineError
from rigrun.devices.leases import Lease
from rigrun.devices.vendors import all_masks

AGENT = Path(agent.__file__).with_name("__main__.py")
CHORES = AGENT.with_name("chores.py")

# These decide which Python starts and what it imports, before an agent can be told anything.
_START_UP = re.compile(r"PATH|LD_\w+|PYTHON\w+")


@dataclass(frozen=True, kw_only=True)
class Site(ABC):
    """A place that sees `AGENT`'s folder, the suites and the output at this machine's paths."""

    env: Mapping[str, str | None] = field(default_factory=dict)
    """What set-up changed in the environment. None removes a variable."""
    python: str | None = None
    """The interpreter there, if set-up or the container has settled it."""
    lease: Lease | None = None
    """Devices that are already held, spelt as processes there see them."""

    @abstractmethod
    def command(self, *argv: str) -> list[str]:
        """What to run on this machine, under `client_env`, so that `argv` runs there."""

    def client_env(self) -> dict[str, str]:
        return without_removed({**os.environ, **self.env})

    def inherited_env(self) -> dict[str, str]:
        """The variables that processes there are known to start with."""
        return self.client_env()

    def for_process(self, env: Mapping[str, str]) -> Mapping[str, str]:
        """Those of one process's own variables that make sense there."""
        return env

    def memory_mib(self, python: str) -> int:
        """How much host memory processes there could still use."""
        argv = self.command(python, str(AGENT), "memory")
        said = commands.ask(argv, timeout=120, env=self.client_env()).stdout
        try:
            return int(text.last_lines(said, 1))
        except ValueError:
            raise MachineError(f"{python} did not tell the free memory: {said}") from None


@dataclass(frozen=True, kw_only=True)
class Local(Site):
    """This machine."""

    def command(self, *argv: str) -> list[str]:
        return list(argv)

    def memory_mib(self, python: str) -> int:
        return memory.available_mib()


@dataclass(frozen=True, kw_only=True)
class InContainer(Site):
    """A running container, which inherits nothing from this process."""

    engine: str
    name: str
    image: str = ""
    """The id of its image, once it has started."""

    def command(self, *argv: str) -> list[str]:
        return [self.engine, "exec", "--interactive", *self.start_up_options(), self.name, *argv]

    def start_up_options(self) -> list[str]:
        """For the engine's `exec`: the variables that cannot wait until an agent runs."""
        early = (f"--env={k}={v}" for k, v in self.env.items() if v and _START_UP.fullmatch(k))
        return [word for word in early if secrets.mask(word) == word]

    def client_env(self) -> dict[str, str]:
        return dict(os.environ)

    def inherited_env(self) -> dict[str, str]:
        return without_removed(self.env)


@dataclass(frozen=True, kw_only=True)
class OnNode(Site):
    """Another node of the cluster job that this process is in."""

    name: str
    launcher: Sequence[str]
    """The cluster's command for starting one process there, with this environment."""

    def command(self, *argv: str) -> list[str]:
        return [*self.launcher, *argv]

    def for_process(self, env: Mapping[str, str]) -> Mapping[str, str]:
        """The cluster has set that node's mask, to other numbers. An empty mask still hides all."""
        masks = all_masks()
        return {name: value for name, value in env.items() if not (value and name in masks)}


@dataclass(frozen=True)
class Nodes:
    """The nodes, besides this one, that a cell's ranks are spread over."""

    others: tuple[OnNode, ...] = ()
    address: str = "127.0.0.1"
    """Where they find this node, which has rank 0."""


def without_removed(env: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in env.items() if value is not None}
