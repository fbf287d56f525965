"""Change a kernel setting of the host for a while."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from rigrun.base import commands, console, deadlines
from rigrun.base.errors import MachineError

_SECONDS = 20
# Waits for its input to close, which even `kill -9` of rigrun brings about.
_GUARD = 'trap "" INT TERM HUP; read -r _; exec "$@"'


@contextmanager
def changed(name: str, value: str) -> Iterator[None]:
    old = commands.ask(["sysctl", "-n", name], timeout=_SECONDS).stdout.strip()
    if old.split() == value.split():  # Perhaps another job set it, and then that one restores it.
        yield
        return
    write = [*([] if os.geteuid() == 0 else ["sudo", "-n"]), "sysctl", "-w"]
    guard = subprocess.Popen(
        ["sh", "-c", _GUARD, "sh", *write, f"{name}={old}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    was_set = False
    try:
        commands.ask([*write, f"{name}={value}"], timeout=_SECONDS)
        was_set = True
        console.say(f"{name} is {value} for now, and goes back to {old}")
        yield
    finally:
        with deadlines.cleaning_up():
            try:
                said = guard.communicate(timeout=_SECONDS)[1].decode(errors="replace").strip()
            except subprocess.TimeoutExpired:
                said = "sysctl hangs"
        if was_set and guard.returncode != 0:
            raise MachineError(f"{name} could not be set back to {old}: {said}")
