"""Submit a job array to Slurm and follow it. However rigrun ends, the array does not outlive it."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rigrun.base import cancel, commands, console, text
from rigrun.base.errors import MachineError

_ANSWER_SECONDS = 60
_OUTAGE_SECONDS = 600
"""A controller that restarts loses no jobs, so we wait this long for it."""
_CANCEL_SECONDS = 3.5
_LONGEST_NAP = 15
_ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "BOOT_FAIL", "DEADLINE", "REVOKED", "SPECIAL_EXIT", "FORGOTTEN"),
}


class Task(NamedTuple):
    """One job of the array. Slurm forgets a job some minutes after its end."""

    state: str = "FORGOTTEN"
    where: str = ""
    """Its nodes, or why it is waiting."""

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    def __str__(self) -> str:
        return f"{self.state} ({self.where})" if self.where else self.state


class Array:
    def __init__(self, answer: str, count: int) -> None:
        """`answer` is what `sbatch --parsable` printed."""
        if not (match := re.search(r"^(\d+)(?:;(\S+))?$", answer, re.MULTILINE)):
            raise MachineError(f"sbatch gave no job id: {text.first_line(answer) or 'no output'}")
        self.id = match[1]
        self.tasks = dict.fromkeys(range(1, count + 1), Task("SUBMITTED"))
        self._cluster = [f"--clusters={match[2]}"] if match[2] else []
        self.scancel = ["scancel", *self._cluster, self.id]

    @property
    def ended(self) -> bool:
        return all(task.ended for task in self.tasks.values())

    def follow(self, queue_timeout: float | None) -> None:
        """Return once every task has ended."""
        began = answered = time.monotonic()
        while True:
            try:
                self._look(_ANSWER_SECONDS)
                answered = time.monotonic()
            except MachineError:
                if time.monotonic() - answered > _OUTAGE_SECONDS:
                    raise
            if self.ended:
                return
            waited = time.monotonic() - began
            queued = [task for task in self.tasks.values() if task.state == "PENDING"]
            if queued and queue_timeout and waited > queue_timeout:
                limit = text.duration(queue_timeout)
                raise MachineError(f"job {self.id} is still {queued[0]} after {limit}")
            time.sleep(min(_LONGEST_NAP, 0.25 + waited / 20))  # The controller serves everyone.

    def settle(self, deadline: float) -> None:
        """Give cancelled tasks until a `time.monotonic()` to write their reports."""
        with suppress(MachineError):
            while not self.ended and (left := deadline - time.monotonic()) > 0.2:
                time.sleep(0.2)
                self._look(left)

    def _look(self, seconds: float) -> None:
        listing = ["--noheader", "--array", "--states=all", "--format=%K|%T|%N|%r"]
        argv = ["squeue", *self._cluster, f"--jobs={self.id}", *listing]
        answer = commands.ask(argv, timeout=seconds, check=False, env=_without_filters())
        if answer.status and "Invalid job id" not in answer.stderr:
            raise MachineError(f"squeue {commands.describe(answer.status)}: {answer.complaint}")
        rows = re.findall(r"^(\d+)\|(\w+)\|(.*?)\|(.*)$", answer.stdout, re.MULTILINE)
        listed = {
            int(index): Task(state, nodes or ("" if reason == "None" else reason))
            for index, state, nodes, reason in rows
        }
        for index, before in self.tasks.items():
            now = self.tasks[index] = listed.get(index, before if before.ended else Task())
            if now != before and now.state != "COMPLETING":
                console.say(f"shard {index}/{len(self.tasks)}: {now}")


@contextmanager
def submit(
    sbatch: Sequence[str], script: str, count: int, env: Mapping[str, str]
) -> Iterator[Array]:
    """Whatever is still queued or running when the block ends is cancelled."""
    if missing := [name for name in ("sbatch", "squeue", "scancel") if not shutil.which(name)]:
        raise MachineError(f"--slurm needs {', '.join(missing)} on PATH; run it on a login node")
    # A signal must not fall between the submission and our learning the job's id.
    with cancel.deferred(), tempfile.NamedTemporaryFile(prefix="rigrun-", suffix=".sh") as file:
        file.write(os.fsencode(script))
        file.flush()
        answer = commands.ask([*sbatch, file.name], timeout=_ANSWER_SECONDS, env=env)
        array = Array(answer.stdout, count)
        # This cancels the array when its input closes, so it covers `kill -9` as well.
        guard = subprocess.Popen(
            ["sh", "-c", 'read -r _ || exec "$@"', "sh", *array.scancel],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=_without_filters(),
            start_new_session=True,
        )
    try:
        cancel.check()
        yield array
    finally:
        with cancel.deferred():
            deadline, status = time.monotonic() + _CANCEL_SECONDS, None
            with suppress(subprocess.TimeoutExpired):
                guard.communicate(b"ended\n" if array.ended else b"", _CANCEL_SECONDS)
                status = guard.returncode
            array.settle(deadline)
            if status != 0 and not array.ended:
                console.error(f"job {array.id} may still be running; use {' '.join(array.scancel)}")


def _without_filters() -> dict[str, str]:
    """A default such as SQUEUE_PARTITION would hide the job, which would seem to have ended."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
