"""A kernel as the cause of a device fault.

Kernels run behind the program that launches them, so a fault is raised at some later line. With
launches that block, it is raised at the right one. A sanitizer names the line within the kernel.
"""

import dataclasses
import re
from collections.abc import Mapping

from msgspec.structs import replace

from rigrun.base import text
from rigrun.devices import vendors
from rigrun.devices.protocol import Faults
from rigrun.explain import processes, reproducing, sanitizer
from rigrun.explain.failures import Failure, Updates
from rigrun.explain.lab import Lab, conduct
from rigrun.explain.trials import Subject
from rigrun.model.case import Case
from rigrun.plan.cell import Cell
from rigrun.process import logs
from rigrun.runners import shortages

_ASSERTION = re.compile(r"^(\S.*?:\d+): (.+?): block: \[.*(Assertion .* failed)", re.MULTILINE)
"""How CUDA, and so Triton, prints an assertion that failed on the device."""
_LAUNCH = re.compile(r"^> .*?(\w+)\[.*\]\(", re.MULTILINE)
"""A launch of Triton's or Numba's, in a line that pytest's traceback points at."""


def sanitized(cell: Cell, failure: Failure) -> Updates:
    faults = _faults_in(failure.case, cell)
    if not (faults and faults.sanitizer and (wrapper := sanitizer.command(cell))):
        return
    # It runs the test many times slower.
    suite = replace(cell.suite, timeout=None, silence=None)
    watched = dataclasses.replace(cell, suite=suite, wrapper=wrapper)
    case, output = _try(watched, failure, {**faults.blocking, **sanitizer.ENV})
    if found := sanitizer.first_finding(output):
        evidence = [f"Alone, under {sanitizer.NAME}: {found.error}."]
        within = found.place and f"{found.kernel} at {found.place}"
        if not (culprit := _asserted(output, evidence) or within):
            culprit = _launched(found.kernel, case)
            evidence.append("For the line within the kernel, compile it with -lineinfo.")
        command = reproducing.command(failure, env=faults.blocking)
        yield failure, failure.explained("kernel", culprit, command, evidence)


def blocking(cell: Cell, failure: Failure) -> Updates:
    if not (faults := _faults_in(failure.case, cell)):
        return
    case, output = _try(cell, failure, faults.blocking)
    if not (case and _faults_in(case, cell)):
        return
    evidence = [f"Alone, with blocking launches: {text.first_line(case.message)}"]
    launch = _LAUNCH.search(case.detail)
    culprit = _asserted(output, evidence) or _launched(launch[1] if launch else "a kernel", case)
    command = reproducing.command(failure, env=faults.blocking)
    yield failure, failure.explained("kernel", culprit, command, evidence)


def _faults_in(case: Case, cell: Cell) -> Faults | None:
    """If the case shows a device fault, the facts of that vendor's faults."""
    if case.device_fault and cell.device != "cpu":
        return vendors.VENDORS[cell.device].FAULTS
    known = (vendor.FAULTS for vendor in vendors.VENDORS.values())
    words = shortages.words_of(case) if case.bad else ""
    return next((faults for faults in known if faults and re.search(faults.wording, words)), None)


def _asserted(output: str, evidence: list[str]) -> str:
    """The kernel and place of an assertion on the device, or "". Its words join the evidence."""
    if not (assertion := _ASSERTION.search(output)):
        return ""
    evidence.append(f"The kernel printed: {assertion[3]}.")
    return f"{assertion[2]} at {assertion[1]}"


def _launched(kernel: str, case: Case | None) -> str:
    return f"{kernel}, launched at {case.file}:{case.line}" if case and case.line else kernel


def _try(cell: Cell, failure: Failure, env: Mapping[str, str]) -> tuple[Case | None, str]:
    """One trial, in a process that is no fork. Returns all output too."""

    def experiment(lab: Lab) -> tuple[Case | None, str]:
        case = Subject(lab, failure).alone()
        return case, "\n".join(map(logs.excerpt, sorted(lab.cell.out.glob("logs/*.log"))))

    whole = dataclasses.replace(cell, suite=replace(cell.suite, fork="never", workers=1))
    env = processes.as_in_the_run(failure) | dict(env)
    return conduct(whole, experiment, env=env, devices=processes.widest([failure]))
