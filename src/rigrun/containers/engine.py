"""Find a container engine, and talk to it. docker and podman take the same words."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from rigrun.base import commands, text
from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.config.containers import EngineName
from rigrun.config.values import Duration

ENGINES: tuple[EngineName, ...] = get_args(EngineName)


@dataclass(frozen=True)
class Engine:
    """The command-line client of docker or podman."""

    name: EngineName

    def ask(
        self,
        *args: str,
        timeout: float | None = None,
        check: bool = True,
        env: Mapping[str, str] | None = None,
    ) -> commands.Answer:
        env = {**os.environ, **(env or {})}
        return commands.ask([self.name, *args], timeout=timeout or patience(), check=check, env=env)

    def labelled(self, label: str) -> dict[str, dict[str, str]]:
        """The labels of each container, running or not, that has `label`, by its name."""
        found = self.ask("ps", "--all", "--quiet", "--filter", f"label={label}").stdout.split()
        if not found:
            return {}
        # Unchecked, because a job may remove its container between the two questions.
        answer = self.ask("container", "inspect", *found, check=False)
        try:
            rows = json.loads(answer.stdout)
            return {row["Name"].lstrip("/"): row["Config"]["Labels"] for row in rows}
        except (ValueError, KeyError, TypeError):
            raise MachineError(f"{self.name} did not list containers: {answer.complaint}") from None


def patience() -> float:
    """How long an engine may take to answer, or to remove a container."""
    return Duration.from_variable("RIGRUN_ENGINE_TIMEOUT", "60s")


def candidates(name: EngineName | None = None) -> list[Engine]:
    """The engine that was asked for, or else those that are installed. None is contacted."""
    chosen = name or os.environ.get("RIGRUN_ENGINE")
    if chosen and chosen not in ENGINES:
        raise UsageError(f"RIGRUN_ENGINE: {unknown('engine', chosen, ENGINES)}")
    return [Engine(e) for e in ENGINES if (e == chosen if chosen else shutil.which(e))]


def presumed(name: EngineName | None) -> Engine:
    """The engine that a dry run shows, also on a machine that has none."""
    return next(iter(candidates(name)), Engine("docker"))


def find(name: EngineName | None = None) -> Engine:
    """The first engine that answers. A `MachineError` says what is wrong with each."""
    faults = []
    for engine in candidates(name):
        try:
            engine.ask("ps", "--quiet")
            return engine
        except MachineError as error:
            faults.append(text.first_line(str(error), 300))
    why = "; ".join(faults) or "neither docker nor podman is on PATH"
    raise MachineError(f"no container engine works: {why}")
