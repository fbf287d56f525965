"""Carry out set-up and teardown steps. Any command that fails, fails its step."""

import dataclasses
import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rigrun.base import console, deadlines, files, secrets, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.config.pipelines import Step
from rigrun.envs import interpreters
from rigrun.model.events import Emit
from rigrun.model.span import Span, recorded
from rigrun.pipeline import sysctl
from rigrun.pipeline.plan import Plan
from rigrun.process import logs, shell
from rigrun.process.logs import Logs
from rigrun.process.shell import Command, Ending
from rigrun.process.site import CHORES, Local, Site

Phase = Literal["set-up", "teardown"]

_FETCH = Path(__file__).with_name("fetch.py")
_NETWORK_RETRIES = 4
_ACTIVATING = ("source", "conda")
_FETCHING = ("download", "git")

# Vendors' scripts read their arguments and do not survive `set -e` or `set -u`.
_CAPTURE = (
    """env -0 >"$0.before"; trap 'env -0 >"$0.last"' EXIT;"""
    ' {activate} || exit; env -0 >"$0.after"'
)
# bash looks for a name without a slash on PATH first.
_SOURCE = 'script=$1; shift; [[ $script = */* ]] || script=./$script; source "$script" "$@"'
_CONDA = 'hook=$("${CONDA_EXE:-conda}" shell.bash hook) && eval "$hook" && conda activate "$1"'


@contextmanager
def timed(span: Span, emit: Emit) -> Iterator[None]:
    """A span in the journal, and a group in the CI's log that ends with the time it took."""
    began = time.monotonic()
    with console.group(span.name), recorded(span, emit):
        console.say(f"== {span.name}", "bold")
        try:
            yield
        finally:
            console.say(f"took {text.duration(time.monotonic() - began)}", "dim")


def describe(step: Step) -> str:
    value = step.pip_words if step.pip else getattr(step, step.action)
    if isinstance(value, dict):
        value = [f"{name}={setting}" for name, setting in value.items()]
    words = [step.action, value.strip() if isinstance(value, str) else shlex.join(value)]
    for key in ("index", "pin", "cherry_pick", "to", "sha256"):
        if detail := getattr(step, key):
            words += [key, detail if isinstance(detail, str) else " ".join(detail)]
    if step.unpack:
        words.append("and unpack")
    if step.host:
        words.append("on the host")
    return " ".join(words)


def left_out(step: Step) -> str:
    """What to say of an idle step."""
    return f"{step.name or f'a {step.action} step'} is left out, because its input is empty"


def on_the_host(step: Step) -> bool:
    """An image need not have git, certificates or zstd, so fetching is done from the host."""
    return step.host or step.action in _FETCHING


def title_of(step: Step, phase: str) -> str:
    return f"{phase}: {step.name or text.first_line(secrets.mask(describe(step)), 100)}"


@dataclass
class Steps:
    """Runs steps one after another, and keeps the environment that they leave for the next."""

    plan: Plan
    logs: Logs
    emit: Emit
    site: Site
    """Where steps and suites run. A `source` or `conda` step changes it."""

    def run(self, steps: Iterable[Step], undo: ExitStack, phase: Phase = "set-up") -> None:
        """`undo` is given what restores the host."""
        for step in steps:
            if step.idle:
                console.say(f"{phase}: {left_out(step)}", "yellow")
                continue
            title = title_of(step, phase)
            log = self._new_log(step, phase)
            with timed(Span(phase, title, log=logs.relative(log) if log else ""), self.emit):
                try:
                    self._perform(step, undo, log)
                except MachineError as error:
                    raise MachineError(f"{title}: {error}") from None
                except deadlines.OutOfTime as error:
                    raise deadlines.OutOfTime(f"{title}: {error}") from None
                finally:
                    self.logs.mask()

    def export(self, changes: Mapping[str, str | None]) -> None:
        secrets.learn(self.plan.config.secrets, {k: v for k, v in changes.items() if v})
        self.site = dataclasses.replace(self.site, env={**self.site.env, **changes})

    def _new_log(self, step: Step, phase: Phase) -> Path | None:
        """None for a step that starts no process."""
        if step.sysctl is not None:
            return None
        with files.writing(self.plan.out):  # An earlier step may have emptied the workspace.
            self.plan.out.mkdir(parents=True, exist_ok=True)
        return self.logs.new(f"{phase}-{step.name or step.action}")

    def _perform(self, step: Step, undo: ExitStack, log: Path | None) -> None:
        if not log:
            for name, value in (step.sysctl or {}).items():
                undo.enter_context(sysctl.changed(name, str(value)))
            return
        site, python = self._place(step)
        unset = dict.fromkeys(name for name, value in step.env.items() if value is False)
        site = dataclasses.replace(site, env={**site.env, **unset})
        deadline = Deadline.after(step.timeout or self.plan.pipeline.step_timeout)
        deadline = deadline.or_sooner(deadlines.limit())
        command = self._command(step, python)
        fetches, activates = step.action in _FETCHING, step.action in _ACTIVATING
        retries = step.retries
        if retries is None:
            retries = _NETWORK_RETRIES if fetches else 0

        def run(command: Command) -> Ending:
            return shell.run(command, site, python, log, deadline)

        for attempt in range(retries + 1):
            ending = self._activate(step, run, command) if activates else run(command)
            if not ending.complaint:
                break
            permanent = fetches and ending.status != os.EX_TEMPFAIL
            if attempt < retries and not permanent:
                console.say(f"{ending.complaint}; try {attempt + 2} of {retries + 1}")
                deadlines.sleep(min(2**attempt / 2, 30, deadline.left))
            if attempt == retries or permanent or deadline.passed:
                output = logs.excerpt(log)
                said = ending.complaint + _last_words(output)
                raise MachineError(said, output=output, logs=(logs.relative(log),))

    def _activate(self, step: Step, run: Callable[[Command], Ending], command: Command) -> Ending:
        """A script's output is shown once it has ended, for only then are its secrets known."""
        output: list[str] = []
        try:
            ending = run(dataclasses.replace(command, show=output.append))
        finally:
            before, after, last = map(self._read_env, ("before", "after", "last"))
            for env in (after, last):  # The script may have failed, or set its own trap.
                secrets.learn(self.plan.config.secrets, env)
            console.quote(secrets.mask("\n".join(output)))
        if not ending.complaint:
            self._adopt(step, before, after)
        return ending

    def _place(self, step: Step) -> tuple[Site, str]:
        """Where a step runs, and its Python."""
        here = isinstance(self.site, Local)
        if on_the_host(step) and (self.plan.pipeline.container.image or not step.host):
            return Local(env=self.site.env if here else self.plan.env), sys.executable
        if here and (chosen := self.plan.flags.interpreter):
            chosen = f"{chosen}/bin/python" if Path(chosen).is_dir() else chosen
            return self.site, interpreters.probe(chosen, self.site).path
        if not self.site.python:
            self.site = dataclasses.replace(self.site, python=interpreters.active(self.site).path)
        return self.site, self.plan.flags.interpreter or self.site.python or sys.executable

    def _command(self, step: Step, python: str) -> Command:
        cwd = os.path.normpath(self.plan.root / step.cwd)
        env = {name: str(value) for name, value in step.env.items() if value is not False}
        if isinstance(step.run, str):
            argv = list(shell.BASH)
            env[shell.SCRIPT] = step.run
        elif step.run:
            argv = [python if step.run[0] in ("python", "python3") else step.run[0], *step.run[1:]]
        elif step.pip:
            argv = [python, "-m", "pip", "install", "--disable-pip-version-check", *step.pip_words]
            if step.index:  # pip takes the highest version from any source that it knows.
                env |= {"PIP_INDEX_URL": step.index, "PIP_CONFIG_FILE": os.devnull}
                env |= {"PIP_EXTRA_INDEX_URL": "", "PIP_FIND_LINKS": ""}
        elif step.require:
            argv = [python, "-I", str(CHORES), "require", *step.require]
        elif step.action in _ACTIVATING:
            given = step.source or step.conda or ""
            script = _CAPTURE.format(activate=_SOURCE if step.source else _CONDA)
            words = [given] if isinstance(given, str) else given
            argv = ["bash", "-c", script, str(self.plan.scratch / "env"), *words]
        else:
            keys = ("download", "git", "to", "sha256", "unpack", "pin", "cherry_pick")
            argv = [python, "-I", str(_FETCH)]
            env["RIGRUN_FETCH"] = json.dumps({key: getattr(step, key) for key in keys})
        return Command(argv, cwd, env)

    def _adopt(self, step: Step, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        """Keep what a script changed, and the interpreter that it leads to."""
        if not after:
            raise MachineError("the script called `exit`, so its environment is lost")
        names = (name for name in {*before, *after} if name not in shell.OWN_VARIABLES)
        changes = {name: after.get(name) for name in names if before.get(name) != after.get(name)}
        # rigrun's own environment is usually active, and would outrank the new one.
        roots = ("CONDA_PREFIX",) if step.conda else ("VIRTUAL_ENV", "CONDA_PREFIX")
        activated = [after[r] for r in roots if r in after and (r in changes or step.conda)]
        self.export(changes)
        if activated:
            self.site = dataclasses.replace(self.site, python=f"{activated[0]}/bin/python")

    def _read_env(self, when: str) -> dict[str, str]:
        path = self.plan.scratch / f"env.{when}"
        try:
            entries = os.fsdecode(path.read_bytes()).split("\0")
            path.unlink()
        except OSError:
            return {}
        return {name: value for name, _, value in (e.partition("=") for e in entries) if name}


def _last_words(output: str) -> str:
    line = text.last_lines(output, 1)
    return f": {text.first_line(line, 300)}" if line.strip() else ""
