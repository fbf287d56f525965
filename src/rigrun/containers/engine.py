"""Find a container engine, and talk to it. docker and podman take the same words."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from rigrun.base import commands, text
from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.config.containers import EngineName
from rigrun.config.values import Duration

ENGINES: tuple[EngineName, ...] = get_args(EngineName)


@dataclass(frozen=True)
class Engine:
    """The command-line client of docker or podman, and the engine behind it.

    Asking what that engine is takes half a second, so it is done only when an option depends on it.
    One that does not answer, which is no fault in a dry run, is taken for what its name says.
    """

    name: EngineName
    """The program. `docker` may be podman's shim, or a client of podman's service."""

    @cached_property
    def kind(self) -> EngineName:
        """What runs the containers."""
        if "host" in self._info:
            return "podman"
        parts = (self._report("version").get("Server") or {}).get("Components") or ()
        if not parts:
            return self.name
        return "podman" if any("Podman" in part["Name"] for part in parts) else "docker"

    @property
    def rootless(self) -> bool:
        """Whether root in a container is an ordinary user of this machine."""
        if "host" in self._info:
            return bool(self._info["host"]["security"]["rootless"])
        if self._info.get("ServerVersion"):
            return "name=rootless" in (self._info.get("SecurityOptions") or ())
        return self.name == "podman" and os.geteuid() != 0

    @property
    def docker_client(self) -> bool:
        """Whether the program is docker's own, which lacks `keep-id` and `keep-groups`."""
        return self.name == "docker" and "host" not in self._info

    @cached_property
    def _info(self) -> dict[str, Any]:
        """Only podman's own client gives a key `host`."""
        return self._report("info")

    def _report(self, topic: str) -> dict[str, Any]:
        with suppress(MachineError, ValueError):
            if isinstance(said := json.loads(self.ask(topic, "--format={{json .}}").stdout), dict):
                return said
        return {}

    def ask(
        self,
        *args: str,
        timeout: float | None = None,
        check: bool = True,
        env: Mapping[str, str] | None = None,
    ) -> commands.Answer:
        env = {**os.environ, **(env or {})}
        return commands.ask(
            [self.name, *args], timeout=timeout or answer_timeout(), check=check, env=env
        )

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


def answer_timeout() -> float:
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
