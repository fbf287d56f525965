"""Slurm, through sbatch, squeue, scancel, scontrol and srun."""

import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from rigrun.base import commands, console, deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError, UsageError
from rigrun.cluster.protocol import Order, State, Task
from rigrun.process.site import Nodes, OnNode

NAME = "Slurm"
INDEX_VARIABLE = "SLURM_ARRAY_TASK_ID"

_ANSWER_SECONDS = 60
_OUTAGE_SECONDS = 600
"""A controller that restarts loses no jobs, so we wait this long for it."""
_CANCEL_SECONDS = 3.5
_LONGEST_NAP = 15
_STATES: dict[str, State] = {
    "PENDING": "queued",
    "COMPLETED": "succeeded",
    "FAILED": "failed",
    **dict.fromkeys(("CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"), "stopped"),
    **dict.fromkeys(("BOOT_FAIL", "DEADLINE", "REVOKED", "SPECIAL_EXIT"), "stopped"),
}
_FORGOTTEN = Task("forgotten", "FORGOTTEN")
"""Slurm no longer lists a job some minutes after its end."""


def command(order: Order) -> list[str]:
    slurm = order.config.slurm
    settings = {
        "job-name": f"rigrun-{order.name}"[:100],
        "array": f"1-{order.count}",
        "nodes": order.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": slurm.cpus,
        "gres": order.gpus and f"{slurm.gres}:{order.gpus}",
        "partition": slurm.partition,
        "time": slurm.time and math.ceil(slurm.time / 60),
        "export": "ALL",
        "output": f"{str(order.folder).replace('%', '%%')}/shard-%a.log",
    }
    given = [f"--{name}={value}" for name, value in settings.items() if value]
    requeue = ["--requeue", "--open-mode=append"] if order.resumes else ["--no-requeue"]
    return ["sbatch", "--parsable", *requeue, *given, *slurm.options]


class _Array:
    """A submitted job array, which is followed by asking squeue."""

    def __init__(self, answer: str, order: Order) -> None:
        """`answer` is what `sbatch --parsable` printed."""
        if not (match := re.search(r"^(\d+)(?:;(\S+))?$", answer, re.MULTILINE)):
            raise MachineError(f"sbatch gave no job id: {text.first_line(answer) or 'no output'}")
        self.id = match[1]
        self.tasks = dict.fromkeys(range(1, order.count + 1), Task("running", "SUBMITTED"))
        self._cluster = [f"--clusters={match[2]}"] if match[2] else []
        self._queue_limit = Deadline.after(order.config.slurm.queue_timeout, "after {}")
        self.scancel = ["scancel", *self._cluster, self.id]

    @property
    def ended(self) -> bool:
        return all(task.ended for task in self.tasks.values())

    def follow(self) -> None:
        began, outage = time.monotonic(), Deadline.after(_OUTAGE_SECONDS)
        while True:
            try:
                self._look(_ANSWER_SECONDS)
                outage = Deadline.after(_OUTAGE_SECONDS)
            except MachineError:
                if outage.passed:
                    raise
            if self.ended:
                return
            queued = [task for task in self.tasks.values() if task.state == "queued"]
            if queued and self._queue_limit.passed:
                raise MachineError(
                    f"job {self.id} is still {queued[0].words} {self._queue_limit.why}"
                )
            # Ask less and less often, since the controller serves everyone.
            deadlines.sleep(min(_LONGEST_NAP, 0.25 + (time.monotonic() - began) / 20))

    def settle(self, deadline: Deadline) -> None:
        """Give cancelled tasks until the deadline to write their reports."""
        with suppress(MachineError):
            while not self.ended and deadline.left > 0.2:
                deadlines.sleep(0.2)
                self._look(deadline.left)

    def _look(self, seconds: float) -> None:
        listing = ["--noheader", "--array", "--states=all", "--format=%K|%T|%N|%r"]
        argv = ["squeue", *self._cluster, f"--jobs={self.id}", *listing]
        answer = commands.ask(argv, timeout=seconds, check=False, env=_without_filters())
        if answer.status and "Invalid job id" not in answer.stderr:
            raise MachineError(f"squeue {commands.describe(answer.status)}: {answer.complaint}")
        rows = re.findall(r"^(\d+)\|(\w+)\|(.*?)\|(.*)$", answer.stdout, re.MULTILINE)
        listed = {int(index): (state, nodes or reason) for index, state, nodes, reason in rows}
        for index, before in self.tasks.items():
            state, where = listed.get(index, ("", ""))
            if state == "COMPLETING":  # It lasts a moment, and is not worth a line.
                continue
            words = state if where in ("", "None") else f"{state} ({where})"
            unlisted = before if before.ended else _FORGOTTEN
            now = Task(_STATES.get(state, "running"), words) if state else unlisted
            if now != before:
                self.tasks[index] = now
                console.say(f"shard {index}/{len(self.tasks)}: {now.words}")


@contextmanager
def submit(order: Order, env: Mapping[str, str]) -> Iterator[_Array]:
    if missing := [name for name in ("sbatch", "squeue", "scancel") if not shutil.which(name)]:
        raise MachineError(f"--slurm needs {', '.join(missing)} on PATH; run it on a login node")
    # Nothing may stop us between the submission and our learning the job's id.
    with deadlines.cleaning_up(), tempfile.NamedTemporaryFile(prefix="rigrun-") as file:
        file.write(os.fsencode(order.script))
        file.flush()
        answer = commands.ask([*command(order), file.name], timeout=_ANSWER_SECONDS, env=env)
        array = _Array(answer.stdout, order)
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
        yield array
    finally:
        with deadlines.cleaning_up():
            deadline, status = Deadline.after(_CANCEL_SECONDS), None
            with suppress(subprocess.TimeoutExpired):
                guard.communicate(b"ended\n" if array.ended else b"", _CANCEL_SECONDS)
                status = guard.returncode
            array.settle(deadline)
            if status != 0 and not array.ended:
                console.error(f"job {array.id} may still be running; use {' '.join(array.scancel)}")


def _without_filters() -> dict[str, str]:
    """A default such as SQUEUE_PARTITION would hide the job, which would seem to have ended."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}


def nodes(count: int) -> Nodes:
    here, listed = os.environ.get("SLURMD_NODENAME"), os.environ.get("SLURM_JOB_NODELIST")
    if not (here and listed):
        raise UsageError(f"{count} nodes need a Slurm job; add --slurm, or run this under sbatch")
    names = _scontrol("hostnames", listed).split()
    if len(names) < count:
        raise MachineError(f"{count} nodes were asked for, but this job has only {listed}")
    others = [OnNode(name=name, launcher=_srun(name)) for name in names if name != here]
    address = re.search(r"\bNodeAddr=(\S+)", _scontrol("node", here))
    return Nodes(tuple(others[: count - 1]), address[1] if address else here)


def _scontrol(*what: str) -> str:
    return commands.ask(["scontrol", "show", *what], timeout=2 * _ANSWER_SECONDS).stdout


def _srun(node: str) -> tuple[str, ...]:
    one_task = ("--nodes=1", "--ntasks=1", f"--nodelist={node}")
    return ("srun", *one_task, "--whole", "--overlap", "--mpi=none", "--export=ALL", "--quiet")
