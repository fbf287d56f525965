"""Run one round, and gather the evidence for the oracle."""

import subprocess
import time
from dataclasses import dataclass

from chaos import processes, reports
from chaos.plan import Plan
from chaos.project import RIGRUN, Project
from chaos.record import Record
from chaos.reports import Report, Unreadable
from chaos.strikes import Hit, Striker

_POLL = 0.01
_PATIENCE = 60
"""A run whose record has not grown for this many seconds has hung."""
_CLEAN_UP = 10
"""Seconds that the round's processes get to follow the supervisor."""
_STALL = 1.5
"""If a poll is this many seconds late, the machine has stalled."""


@dataclass(frozen=True)
class Ending:
    status: int | None
    """The supervisor's exit code, a negated signal, or None if it hung."""
    time: float
    stalled: bool
    """The machine stood still for long enough to cause a timeout by itself."""
    hits: list[Hit]


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    record: Record
    ending: Ending
    shown: dict[str, str]
    report: Report | Unreadable | None
    gate_status: int | None
    gate_report: Report | Unreadable | None
    survivors: list[str]
    leases_free: bool
    teardowns: int


def play(project: Project) -> Evidence:
    """This process must have no other children: it takes all its descendants for the round's."""
    processes.take_charge()
    plan = project.plan
    project.create()
    try:
        if plan.rehearsed:
            project.prepare(faults=False)
            _run(project, project.command, "rehearsal.log")
            processes.kill_all()
        project.prepare(faults=True)
        record = Record(project.record)
        ending = _follow(_start(project, project.command, "terminal.log"), plan, record)
        survivors = processes.survivors(0 if ending.status is None else _CLEAN_UP)
        wait = [RIGRUN, "devices.wait", "--device", "cuda", "--timeout", "2"]
        leases_free = plan.options.device == "cpu" or _run(project, wait, "leases.log") == 0
        processes.kill_all()
        record.update()
        report = reports.read(project.out)
        gate = [RIGRUN, "report.gate", project.out.name, "--out", "gate"]
        gate_status = _run(project, gate, "gate.log")
    finally:
        processes.kill_all()
    return Evidence(
        plan=plan,
        record=record,
        ending=ending,
        shown=reports.shown((project.path / "terminal.log").read_text(errors="replace")),
        report=report,
        gate_status=gate_status,
        gate_report=reports.read(project.path / "gate"),
        survivors=survivors,
        leases_free=leases_free,
        teardowns=len(list(record.of("step ended"))),
    )


def _follow(supervisor: "subprocess.Popen[bytes]", plan: Plan, record: Record) -> Ending:
    """Strike until the supervisor has ended or hung."""
    striker = Striker(plan, record, supervisor.pid)
    started, stalled = time.monotonic(), False
    while supervisor.poll() is None:
        before = time.monotonic()
        time.sleep(_POLL)
        record.update()
        stalled |= time.monotonic() - before > _STALL
        if before - (record.entries[-1].time if record.entries else started) > _PATIENCE:
            break
        striker.act()
    return Ending(supervisor.returncode, time.monotonic(), stalled, striker.hits)


def _run(project: Project, argv: list[str], log: str) -> int | None:
    try:
        return _start(project, argv, log).wait(_PATIENCE)
    except subprocess.TimeoutExpired:
        return None


def _start(project: Project, argv: list[str], log: str) -> "subprocess.Popen[bytes]":
    with (project.path / log).open("wb") as output:
        return subprocess.Popen(
            argv,
            cwd=project.path,
            env=project.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
