"""Start a container through its image's ENTRYPOINT, and learn the environment that this sets up.

The ENTRYPOINT is handed rigrun's first process, `chores.stay`, which reports its environment in a
file. If no report comes, the ENTRYPOINT is taken for the image's own application, and the container
is started again without it.
"""

import dataclasses
import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rigrun.agent import chores
from rigrun.base import commands, deadlines, files, secrets, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.containers import mounts
from rigrun.containers.container import LABEL
from rigrun.containers.engine import answer_timeout
from rigrun.containers.launch import GIT_CONFIG, Launch
from rigrun.devices.vendors import all_masks
from rigrun.process import shell
from rigrun.process.site import InContainer

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_NOT_THE_ENTRYPOINTS = (*shell.OWN_VARIABLES, "HOSTNAME")
_POLL_SECONDS = 0.02
_ASK_SECONDS = 1
_PAUSES = (0, 0.1, 0.4, 1.5)
"""Seconds before each try at `inspect`."""


@dataclass(frozen=True)
class Started:
    """A container that is ready for commands."""

    site: InContainer
    output: str
    """What its ENTRYPOINT printed."""
    note: str
    """Why its ENTRYPOINT was left out, if it was."""


@dataclass
class _Attempt:
    """What is known of one `run`."""

    entrypoint: list[str] = dataclasses.field(default_factory=list)
    image: str = ""
    before: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The environment that the engine gives to each process."""
    after: Mapping[str, str] | None = None
    """That of rigrun's first process, once it has reported."""
    running: bool = False
    lost: str = ""
    """Why the engine cannot tell what became of it."""
    status: int = 0
    """That of an ENTRYPOINT which was run and could have run its command."""
    output: str = ""
    fault: str = ""
    """What happened in place of a report."""


def start(launch: Launch, timeout: float, secret_names: tuple[str, ...]) -> Started:
    """The caller removes the container, also if this fails."""
    container, spec, note = launch.container, launch.spec, ""
    for folder in launch.shared:
        with files.writing(folder):  # The engine would make a missing one, as root.
            folder.mkdir(parents=True, exist_ok=True)
    with mounts.marked(launch.shared, Path(container.tag.scratch)) as markers:
        _fill_exchange(launch, markers)
        first = last = _attempt(launch, launch.args(), timeout)
        if first.fault and first.entrypoint and not spec.entrypoint:
            container.engine.ask("rm", "--force", "--volumes", container.name)
            last = _attempt(launch, launch.args(entrypoint=False), timeout)
    if last.after is None:
        raise _failure(launch, last)
    if first.fault:
        if first.status and not container.chore("has_shell_script", *first.entrypoint).status:
            raise _failure(launch, first)  # It is set-up, and no application.
        note = (
            f"{spec.image} was started without its ENTRYPOINT {_describe(first, 12)}. Set"
            " container.entrypoint to false to skip it, or to true to insist on it and wait longer"
        )
    changes = _changes(launch, last.before, last.after if last.entrypoint else last.before)
    secrets.learn(secret_names, {name: value for name, value in changes.items() if value})
    container.keep_env(changes)
    if spec.user not in ("root", "host"):
        _check_user(launch)
    site = dataclasses.replace(container.site(launch.lease), image=last.image)
    return Started(site, last.output, note)


def _fill_exchange(launch: Launch, markers: list[Path]) -> None:
    contents = {GIT_CONFIG: launch.git_config, chores.MARKERS: json.dumps([*map(str, markers)])}
    with files.writing(launch.exchange):
        launch.exchange.mkdir()
        launch.exchange.chmod(0o777)
        for name, content in contents.items():
            (launch.exchange / name).write_text(content, errors="surrogateescape")
            (launch.exchange / name).chmod(0o644)


def _attempt(launch: Launch, args: list[str], timeout: float) -> _Attempt:
    engine, attempt, report = launch.container.engine, _Attempt(), launch.exchange / chores.REPORT
    report.unlink(missing_ok=True)
    answer = engine.ask(*args, timeout=timeout, env=launch.hidden, check=False)
    if answer.status:
        _inspect(launch, attempt)
        _check_mounts(launch, answer.stderr)
        attempt.status, attempt.output = 0, answer.complaint
        attempt.fault = f"could not be started ({engine.name} {commands.describe(answer.status)})"
        return attempt
    _follow(launch, attempt)
    seconds = timeout if launch.spec.entrypoint else min(timeout, answer_timeout())
    limit, next_look = Deadline.after(seconds), Deadline.after(_ASK_SECONDS)
    drops_command = _drops_arguments(attempt.entrypoint)
    while attempt.running and not (report.exists() or drops_command or limit.passed):
        deadlines.sleep(_POLL_SECONDS)
        if next_look.passed:
            _read_output(launch, attempt)
            _follow(launch, attempt)
            next_look = Deadline.after(_ASK_SECONDS)
    with suppress(OSError, ValueError):
        attempt.after = json.loads(report.read_bytes()) if attempt.running else None
    if attempt.entrypoint or attempt.after is None:
        _read_output(launch, attempt)
    if attempt.after is not None:
        return attempt
    if drops_command:
        attempt.status, attempt.fault = 0, "takes no command"
    elif attempt.lost:
        attempt.fault = f"was lost by {engine.name} ({attempt.lost})"
    elif attempt.running:
        attempt.fault = f"did not run its command within {text.duration(seconds)}"
    else:
        attempt.fault = f"{commands.describe(attempt.status)} without running its command"
    return attempt


def _follow(launch: Launch, attempt: _Attempt) -> None:
    """Bring `attempt` up to date, for a container that has been started.

    An engine may give no answer while the container is exiting, which says nothing of its state.
    """
    for pause in _PAUSES:
        deadlines.sleep(pause)
        if not (complaint := _inspect(launch, attempt)):
            return
    attempt.running, attempt.lost = False, complaint


def _inspect(launch: Launch, attempt: _Attempt) -> str:
    """Returns "", or why nothing was learnt: the container may be missing, or another job's."""
    container = launch.container
    answer = container.engine.ask("container", "inspect", container.name, check=False)
    with suppress(ValueError, LookupError, TypeError):
        row = json.loads(answer.stdout)[0]
        if container.tag.scratch == json.loads(row["Config"]["Labels"][LABEL])["scratch"]:
            attempt.entrypoint = [row["Path"], *row["Args"]][: -len(launch.command)]
            attempt.image = row["Image"]
            attempt.before = dict(pair.partition("=")[::2] for pair in row["Config"]["Env"])
            attempt.running, attempt.status = row["State"]["Running"], row["State"]["ExitCode"]
            return ""
    return text.first_line(answer.stderr) or "its answer does not describe this container"


def _read_output(launch: Launch, attempt: _Attempt) -> None:
    container = launch.container
    answer = container.engine.ask("logs", "--tail=200", container.name, check=False)
    attempt.output = "" if answer.status else answer.stdout + answer.stderr
    _check_mounts(launch, attempt.output)


def _check_mounts(launch: Launch, said: str) -> None:
    container = launch.container
    mounts.check(said, launch.shared, Path(container.tag.scratch), container.engine.name)


def _drops_arguments(entrypoint: list[str]) -> bool:
    """Whether it is a shell form, or another `sh -c` that never looks at them."""
    match entrypoint:
        case [program, *_, "-c", script] if Path(program).name in _SHELLS:
            return not any(word in script for word in ("$@", "$*", "${@", "${*"))
    return False


def _describe(attempt: _Attempt, lines: int) -> str:
    """The ENTRYPOINT, what became of it, and its last `lines`."""
    words = text.head(shlex.join(attempt.entrypoint), 200)
    said = text.last_lines(attempt.output.strip(), lines)
    return f"`{words}`, which {attempt.fault}" + (f": {said}" if said else "")


def _failure(launch: Launch, attempt: _Attempt) -> MachineError:
    if attempt.entrypoint:
        said = (
            f"{launch.spec.image} has the ENTRYPOINT {_describe(attempt, 1)}; mend it, or set"
            " container.entrypoint = false to start without it"
        )
    else:
        last = text.last_lines(attempt.output.strip(), 1) or "no output"
        what = f"{launch.spec.python} in " if attempt.image else ""  # Else it was never made.
        said = f"{what}{launch.spec.image} {attempt.fault}: {last}"
    return MachineError(said, output=attempt.output)


def _changes(
    launch: Launch, before: Mapping[str, str], after: Mapping[str, str]
) -> dict[str, str | None]:
    """What each command needs on top of the engine's environment.

    The ENTRYPOINT cannot choose devices, and can only add to a list of paths that it was given.
    """
    changes: dict[str, str | None] = {}
    for name in sorted({*before, *after} - {*_NOT_THE_ENTRYPOINTS, *all_masks()}):
        given, value = launch.env.get(name), after.get(name)
        extends = given and value and f":{given}:" in f":{value}:"
        if value != before.get(name) and (name not in launch.env or extends):
            changes[name] = value
    return changes | {name: None for name, value in launch.env.items() if value is None}


def _check_user(launch: Launch) -> None:
    """rigrun makes logs and scratch as its own user. Only the container knows who that is."""
    if (answer := launch.container.chore("writable", launch.container.tag.scratch)).status:
        raise MachineError(
            f"container.user {launch.spec.user} cannot write to the logs and the scratch folder"
            f' of uid {os.getuid()}: {answer.complaint}; use "host" or "root"'
        )
