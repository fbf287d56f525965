"""Read runs of format 1, whose journals and JUnit files had words where format 2 has fields."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rigrun.base.errors import UsageError
from rigrun.model.case import Case, Excuse, Phase
from rigrun.model.events import RUN_FORMAT, Header
from rigrun.model.problem import Problem, ProblemKind

_KINDS: dict[int, ProblemKind] = {1: "failure", 2: "usage", 3: "machine"}
_IN_TEARDOWN = re.compile(r"(rank \d+: )?(in|failed on) teardown")


def applies_to(header: Header, path: Path) -> bool:
    """Whether a run is of format 1. One of a format that we do not know is refused."""
    if header.format not in (1, RUN_FORMAT):
        raise UsageError(
            f"{path}: has format {header.format}, and this rigrun reads {RUN_FORMAT}; upgrade"
        )
    return header.format == 1


def header(old: Header) -> Header:
    return replace(old, format=RUN_FORMAT)


def problem(old: Problem) -> Problem:
    return replace(old, kind=_KINDS.get(old.exit_code, "cancelled"))


def case(old: Case, suite: str) -> Case:
    phase: Phase = ""
    if old.outcome != "errored":
        return old
    if old.message.startswith("collection failure"):
        phase = "start-up" if old.id == "collection" else "collection"
    elif _IN_TEARDOWN.match(old.message):
        phase = "teardown"
    elif old.classname == suite and old.name.endswith(" exit"):
        phase = "exit"
    return replace(old, phase=phase)


def exit_name(name: str) -> str:
    """What an error at a process's exit was called, and may still be in a user's known failures.

    That is `worker-1 exit` for `worker-0 exit`, and `BINARY exit` for `BINARY-worker-0 exit`.
    """
    name = re.sub(r"-worker-\d+(-\d+)? exit$", " exit", name)
    return re.sub(r"\bworker-(\d+)(?=\S* exit$)", lambda old: f"worker-{int(old[1]) + 1}", name)


class _StoredRun(msgspec.Struct):
    excused: dict[str, str] = {}


def excuses(stored_run: str) -> dict[str, str]:
    """A JUnit file held the reason for each known failure, under the case's exact name."""
    with suppress(ValueError):
        return msgspec.json.decode(stored_run, type=_StoredRun).excused
    return {}


def excused(old: Case, reasons: dict[str, str]) -> Case:
    known = old.bad and old.key in reasons
    return replace(old, excuse=Excuse(old.key, reasons[old.key])) if known else old
