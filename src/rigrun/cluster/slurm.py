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
_CPUS_PER_GPU = 4
_ABOUT_CPUS = re.compile(r"-[cn]|--(cpus-per|mincpus|ntasks|tres-per-task|exclusive)")
_DEFAULTS_ABOUT_CPUS = ("SBATCH_CPUS_PER_GPU", "SBATCH_TRES_PER_TASK", "SBATCH_EXCLUSIVE")
_OF_A_JOB = re.compile(r"(SLURMD?|SRUN|PMIX?)_(?!MCA_)")
_OF_THE_CLIENT = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+|CLUSTERS|HINT|MPI_TYPE)")
_FORGOTTEN = Task("forgotten", "FORGOTTEN")
"""Slurm no longer lists a job some minutes after its end."""


def command(order: Order, cpus_per_gpu: int = _CPUS_PER_GPU) -> list[str]:
    slurm = order.config.slurm
    settings = {
        "job-name": f"rigrun-{order.name}"[:100],
        "array": f"1-{order.count}",
        "nodes": order.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": slurm.cpus or (_chooses_cpus(order) and order.gpus * cpus_per_gpu),
        "gres": order.gpus and f"{slurm.gres}:{order.gpus}",
        "partition": slurm.partition,
        "time": slurm.time and math.ceil(slurm.time / 60),
        "export": "ALL",
        "output": f"{str(order.folder).replace('%', '%%')}/shard-%a.log",
    }
    given = [f"--{name}={value}" for name, value in settings.items() if value]
    requeue = ["--requeue", "--open-mode=append"] if order.resumes else ["--no-requeue"]
    return ["sbatch", "--parsable", *requeue, *given, *slurm.options]


def _chooses_cpus(order: Order) -> bool:
    """Whether the user leaves it to us. Slurm would give one CPU, however many GPUs a job has."""
    slurm = order.config.slurm
    said = any(map(_ABOUT_CPUS.match, slurm.options)) or os.environ.keys() & _DEFAULTS_ABOUT_CPUS
    return bool(order.gpus and not (slurm.cpus or said))


def _cpus_per_gpu(order: Order) -> int:
    """No more than any node has for each of its GPUs, and 0 if the cluster has its own default."""
    slurm = order.config.slurm

    def ask(*argv: str) -> str:
        with suppress(MachineError):  # If the controller is down, sbatch says so.
            return commands.ask(argv, timeout=_ANSWER_SECONDS, env=_without_filters()).stdout
        return ""

    names = slurm.partition or os.environ.get("SBATCH_PARTITION")
    marks = {f"PartitionName={name}" for name in names.split(",")} if names else {"Default=YES"}
    partitions = ask("scontrol", "--oneliner", "show", "partition").splitlines()
    own = [line for line in partitions if marks.intersection(line.split())]
    if any("DefCpuPerGPU=" in said for said in (*own, ask("scontrol", "show", "config"))):
        return 0
    shares = []
    chosen = [f"--partition={names}"] if names else []
    for line in ask("sinfo", "--noheader", "--exact", "--format=%c %G", *chosen).splitlines():
        cpus, _, resources = line.partition(" ")  # 64 gpu:a100:4(S:0-1),gpu:t4:2
        pattern = rf"(?:^|,){re.escape(slurm.gres.partition(':')[0])}:(?:[^:,(]+:)*(\d+)(?=[,(]|$)"
        if cpus.isdigit() and (gpus := sum(map(int, re.findall(pattern, resources.strip())))):
            shares.append(max(1, int(cpus) // gpus))
    return min([_CPUS_PER_GPU, *shares])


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
    sbatch = command(order, _cpus_per_gpu(order)) if _chooses_cpus(order) else command(order)
    # sbatch would pass on what describes a job that we are in, and the new job's srun obey it.
    env = {k: v for k, v in env.items() if _OF_THE_CLIENT.fullmatch(k) or not _OF_A_JOB.match(k)}
    # Nothing may stop us between the submission and our learning the job's id.
    with deadlines.cleaning_up(), tempfile.NamedTemporaryFile(prefix="rigrun-") as file:
        file.write(os.fsencode(order.script))
        file.flush()
        answer = commands.ask([*sbatch, file.name], timeout=_ANSWER_SECONDS, env=env)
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
    filters = ("SQUEUE_", "SCANCEL_", "SINFO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(filters)}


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
    # The user's own job may have inherited SLURM_MEM_* and SLURM_CPU_BIND, which these outrank.
    everything = ("--whole", "--mem=0", "--cpu-bind=none", "--overlap")
    return ("srun", *one_task, *everything, "--mpi=none", "--export=ALL", "--quiet")
