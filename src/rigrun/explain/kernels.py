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
from rigrun.explain import commands, processes, sanitizer
from rigrun.explain.failures import Failure, Revisions
from rigrun.explain.lab import Lab, conduct
from rigrun.explain.trials import Subject
from rigrun.model.case import Case
from rigrun.plan.cell import Cell
from rigrun.process import logs

_ASSERTION = re.compile(r"^(\S.*?:\d+): (.+?): block: \[.*(Assertion .* failed)", re.MULTILINE)
"""How CUDA, and so Triton, prints an assertion that failed on the device."""
_FAILING_LINE = re.compile(r"^> +(.+)", re.MULTILINE)
_LAUNCH = re.compile(r"(\w+)\[.*\]\(")


def faults_in(case: Case) -> Faults | None:
    """Those of the vendor whose words for a device fault the case has."""
    # The other lines of a traceback are source code, which may speak of anything.
    errors = re.findall(r"^E .*", case.detail, re.MULTILINE)
    words = "\n".join([case.message, *errors, case.output]) if case.bad else ""
    known = (vendor.FAULTS for vendor in vendors.VENDORS.values())
    return next((faults for faults in known if faults and re.search(faults.wording, words)), None)


def sanitized(cell: Cell, failure: Failure) -> Revisions:
    faults = faults_in(failure.case)
    if not (faults and faults.sanitizer and (wrapper := sanitizer.command(cell))):
        return
    env = {**faults.blocking, **sanitizer.ENV}
    # It runs the test many times slower.
    slowed = replace(cell.suite, timeout=None, silence=None)
    _, output = _try(dataclasses.replace(cell, suite=slowed, wrapper=wrapper), failure, env)
    if found := sanitizer.first_finding(output):
        place = found.place or "an unknown line; compile it with -lineinfo"
        culprit = f"{found.kernel} at {place}"
        command = commands.showing(failure, env=faults.blocking)
        evidence = [f"Under {sanitizer.NAME}: {found.error}, in {culprit}."]
        yield failure, failure.explained("kernel", culprit, command, evidence)


def blocking(cell: Cell, failure: Failure) -> Revisions:
    if not (faults := faults_in(failure.case)):
        return
    case, output = _try(cell, failure, faults.blocking)
    if not (case and faults_in(case)):
        return
    evidence = [f"Alone, with blocking launches: {text.first_line(case.message)}"]
    if assertion := _ASSERTION.search(output):
        culprit = f"{assertion[2]} at {assertion[1]}"
        evidence.append(f"The kernel printed: {assertion[3]}.")
    elif case.line:
        lines = _FAILING_LINE.findall(case.detail) or [""]
        launch = _LAUNCH.search(lines[0])
        culprit = f"{launch[1] if launch else 'a kernel'}, launched at {case.file}:{case.line}"
    else:
        return
    command = commands.showing(failure, env=faults.blocking)
    yield failure, failure.explained("kernel", culprit, command, evidence)


def _try(cell: Cell, failure: Failure, env: Mapping[str, str]) -> tuple[Case | None, str]:
    """One trial, in a process that is no fork. Returns all output too."""

    def experiment(lab: Lab) -> tuple[Case | None, str]:
        case = Subject(lab, failure).alone()
        return case, "\n".join(map(logs.excerpt, sorted(lab.cell.out.glob("logs/*.log"))))

    whole = dataclasses.replace(cell, suite=replace(cell.suite, fork="never", workers=1))
    env = processes.as_in_the_run(failure) | dict(env)
    return conduct(whole, experiment, env=env, devices=processes.widest([failure]))
