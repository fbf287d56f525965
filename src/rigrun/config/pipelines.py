"""The keys of a `[pipelines.NAME]` table. docs/pipelines.md describes each."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from msgspec import Meta

from rigrun.config.containers import ContainerSpec
from rigrun.config.decode import INTERNAL
from rigrun.config.devices import DeviceKind
from rigrun.config.explain import Explain
from rigrun.config.history import Address, store_of
from rigrun.config.rules import Rules
from rigrun.config.upload import Upload
from rigrun.config.values import (
    Argv,
    Count,
    DeviceCount,
    Duration,
    Env,
    PythonVersion,
    Record,
    Values,
    Words,
    check_variables,
    matching,
)

ACTIONS = ("run", "pip", "download", "git", "source", "conda", "require", "sysctl")

_PIP_SOURCE = re.compile(r"-[re]|--(requirement|editable|group)")
_PIP_TAKES_VALUE = re.compile(
    r"-[rectCif]|--(requirement|editable|group|(build-)?constraint|(extra-)?index-url|find-links"
    r"|target|root|prefix|src|platform|python(-version)?|implementation|abi|upgrade-strategy"
    r"|config-settings|(no|only)-binary|progress-bar|root-user-action|report|log|proxy|retries"
    r"|timeout|exists-action|trusted-host|(client-)?cert|cache-dir|use-(feature|deprecated))"
)

_ONLY_FOR = {
    "index": ("pip",),
    "to": ("download", "git"),
    "sha256": ("download",),
    "unpack": ("download",),
    "pin": ("git",),
    "cherry_pick": ("git",),
    "host": ("run", "require"),
}
"""The keys that only some kinds of step take."""


class Step(Record, frozen=True):
    """One step of set-up or teardown."""

    name: str = ""

    run: Argv | str | None = None
    pip: Argv | None = None
    download: str | None = None
    git: str | None = None
    source: Argv | str | None = None
    conda: str | None = None
    require: Argv | None = None
    sysctl: Values | None = None

    index: str | None = None
    to: str | None = None
    sha256: Annotated[str, matching("[0-9a-fA-F]{64}", "64 hexadecimal digits")] | None = None
    unpack: bool = False
    pin: str | None = None
    cherry_pick: Words = ()

    host: bool = False
    cwd: str = "."
    env: Env = {}
    timeout: Duration | None = None
    retries: Count | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, action) is not None for action in ACTIONS) != 1:
            raise ValueError(f"set exactly one of {', '.join(ACTIONS)}")
        for key, actions in _ONLY_FOR.items():
            if getattr(self, key) and self.action not in actions:
                raise ValueError(f"{key} belongs to a {' or '.join(actions)} step")
        if self.action in _ONLY_FOR["to"] and self.to is None:
            raise ValueError(f"a {self.action} step needs `to`, the path to put it at")
        check_variables(self.env)
        if self.action == "git" and self.pin is None:
            raise ValueError("a git step needs `pin`: a commit, tag or branch")

    @property
    def action(self) -> str:
        return next(action for action in ACTIONS if getattr(self, action) is not None)

    @property
    def idle(self) -> bool:
        """Whether an input that was not given has left it with nothing to do."""
        if self.pip and "" in self.pip:
            firsts = (words[0] for words in self._pip_arguments())
            return all(word.startswith("-") and not _PIP_SOURCE.match(word) for word in firsts)
        return getattr(self, self.action) in ("", ())

    @property
    def pip_words(self) -> list[str]:
        """pip's arguments, less any that is empty and the option that it is the value of."""
        return [word for words in self._pip_arguments() for word in words]

    def _pip_arguments(self) -> Iterator[Words]:
        rest = iter(self.pip or ())
        for word in rest:
            words = (word, *islice(rest, 1)) if _PIP_TAKES_VALUE.fullmatch(word) else (word,)
            if all(words):
                yield words


class Part(Record, frozen=True):
    """A scope, which is some of a pipeline's suites, or a variant, which repeats them."""

    suites: Words = ()
    default: bool = True
    when: Rules = Rules()
    env: Env = {}
    args: Words = ()
    setup: tuple[Step, ...] = ()

    def repeats(self, suite: str) -> bool:
        return not self.suites or suite in self.suites


class Input(Record, frozen=True):
    """A flag of the pipeline's own, and the placeholder of the same name."""

    description: str = ""
    default: str = ""
    required: bool = False
    split: bool = False
    choices: dict[str, Env] = {}
    requires: Words = ()


class Pipeline(Record, frozen=True):
    """A whole CI job: rules, a container, set-up, suites, upload and teardown."""

    name: Annotated[str, INTERNAL] = ""
    bundled: Annotated[bool, INTERNAL] = False
    description: str = ""

    # What to run.
    suites: Words = ()
    scopes: dict[str, Part] = {}
    variants: dict[str, Part] = {}
    inputs: dict[str, Input] = {}
    when: Rules = Rules()
    skip: Rules = Rules()
    overlap: bool = False

    # Where.
    container: ContainerSpec = ContainerSpec()
    managed: bool = False
    python: PythonVersion | None = None
    device: DeviceKind | None = None
    devices: DeviceCount | None = None
    max_memory: Annotated[float, Meta(ge=0, le=100)] | None = None
    wait: Duration = Duration("30m")
    env: Env = {}

    # Before and after.
    setup: tuple[Step, ...] = ()
    explain: bool | Explain = False
    upload: str | Upload = ""
    history: Address = None
    history_read_only: bool = False
    teardown: tuple[Step, ...] = ()

    timeout: Duration | None = None
    step_timeout: Duration = Duration("30m")
    failure_code: Annotated[int, Meta(ge=1, le=125)] = 1

    def __post_init__(self) -> None:
        if bool(self.suites) == bool(self.scopes):
            raise ValueError("set exactly one of suites, scopes")
        store_of(self.history)
        parts = {**self.scopes, **self.variants}
        for name in (*parts, *self.inputs):
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
                raise ValueError(f"{name!r}: use letters, digits, ., - and _ in a name")
        if empty := [name for name, scope in self.scopes.items() if not scope.suites]:
            raise ValueError(f"scope {empty[0]} has no suites")
        for name, variant in self.variants.items():
            if foreign := [suite for suite in variant.suites if suite not in self.all_suites]:
                raise ValueError(
                    f"variant {name} repeats {foreign[0]}, which the pipeline does not run;"
                    f" add it to {'a scope' if self.scopes else '`suites`'}"
                )
        steps = [*self.setup, *(step for part in parts.values() for step in part.setup)]
        if self.managed and any(step.action in ("pip", "conda") for step in steps):
            raise ValueError("a pip or conda step misses a managed environment; use `requires`")
        choices = (env for spec in self.inputs.values() for env in spec.choices.values())
        check_variables(self.env, *choices, *(part.env for part in parts.values()))
        if any(step.action == "sysctl" for step in self.teardown):
            raise ValueError("sysctl belongs to set-up; it is restored without a teardown step")

    @property
    def all_suites(self) -> Words:
        scoped = (suite for scope in self.scopes.values() for suite in scope.suites)
        return tuple(dict.fromkeys([*self.suites, *scoped]))
