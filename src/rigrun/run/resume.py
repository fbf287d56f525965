"""`--resume`: find what an interrupted run has left that still counts, and check that it may."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rigrun.base import git, secrets
from rigrun.base.errors import MachineError, NotResumable
from rigrun.config.flags import RunFlags
from rigrun.containers.container import SCRATCH_PREFIX
from rigrun.model.case import Case
from rigrun.model.events import Attempted, Described, Ended, Event, Header, Origin, Selected, Wrote
from rigrun.model.problem import Problem
from rigrun.model.span import Span
from rigrun.plan.cell import Cell
from rigrun.results import journal

_DIFFERENCES = {
    "revision": "the commit, or an uncommitted change,",
    "environment": "the environment (Python, packages, kind of device or variables)",
    "request": "the selection",
}


@dataclass(frozen=True)
class Earlier:
    """The part of a journal that the next attempt starts with."""

    header: Header
    events: Sequence[Event]
    seconds: float | None = None
    """How long the run took, if nothing is left to do."""

    @property
    def cases(self) -> list[Case]:
        return [event for event in self.events if isinstance(event, Case)]

    @property
    def selection(self) -> set[str] | None:
        """The tests' ids, masked. None if collection had not ended."""
        listed = [event for event in self.events if isinstance(event, Selected) and event.tests]
        return {names[0] for names in listed[-1].tests} if listed else None


def origin_of(cell: Cell) -> Origin:
    """How the tests are run, such as by how many workers, may change between attempts."""
    suite, python = cell.suite, cell.interpreter
    devices = sorted({device.model for device in cell.inventory.devices})
    software = python.version, python.torch, python.packages, cell.abi
    runner = suite.pytest, suite.ctest, suite.gtest, suite.command
    shape: tuple[object, ...] = suite.device_count, suite.ranks, suite.nodes
    if suite.repeat > 1:  # The digests of released versions lack it.
        shape += (suite.repeat,)
    return Origin(
        revision=revision(Path(suite.cwd) if not suite.bundled else Path.cwd()),
        environment=_digest(software, cell.device, devices, suite.env),
        request=_digest(runner, shape, _choice(cell.flags), cell.env.get("PYTEST_ADDOPTS")),
    )


def origin_of_flow(name: str, flags: RunFlags, setting: object) -> Origin:
    """`setting` is whatever else its suites depend on."""
    return Origin(revision(Path.cwd()), _digest(setting), _digest(name, _choice(flags)))


def _choice(flags: RunFlags) -> object:
    only = "\n".join(flags.only) or None  # as it stands in the digests of released versions
    return flags.args, only, flags.last_failed, flags.exclude, str(flags.shard)


def _digest(*facts: object) -> str:
    """A pipeline's scratch folder has another name in each attempt, and a secret may be renewed."""
    words = re.sub(rf"{SCRATCH_PREFIX}\w+", "", secrets.mask(repr(facts)))
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]


def revision(folder: Path) -> str:
    """A digest of the commit and the uncommitted changes. Empty outside a git checkout."""
    above = folder.absolute()
    if not (shutil.which("git") and any((f / ".git").exists() for f in (above, *above.parents))):
        return ""
    with suppress(MachineError):
        head = git.ask(folder, "rev-parse", "HEAD")
        changes = git.ask(folder, "diff", "--no-ext-diff", "--no-textconv", "HEAD")
        return _digest(head, changes)
    return ""


def find(folder: Path, origin: Origin, flow: str = "") -> Earlier | None:
    """None if there is nothing to go on with. `flow` is the one that the run must be part of."""
    events = journal.events(folder / journal.NAME)
    header = events[0] if events else None
    if not isinstance(header, Header) or header.flow != flow:
        return None
    before = next((event for event in events if isinstance(event, Origin)), None)
    if not before:
        if any(isinstance(event, Case) for event in events):
            raise NotResumable(folder, "its journal does not say what it ran on")
        return None
    for field, what in _DIFFERENCES.items():
        if getattr(before, field) != getattr(origin, field):
            raise NotResumable(folder, f"{what} has changed")
    if header.root:  # A flow does all again, and finds its cells as far as they came.
        return Earlier(header, [event for event in events if isinstance(event, Wrote | Span)])
    if None in events:
        raise NotResumable(folder, "its journal is damaged")
    return _still_valid(header, [event for event in events[1:] if event and event != before])


def _still_valid(header: Header, events: list[Event]) -> Earlier:
    """All of a run that came to its end. Of any other, what need not be done again."""
    ended = next((event for event in events if isinstance(event, Ended)), None)
    cases = [event for event in events if isinstance(event, Case)]
    interruptions = [e for e in events if isinstance(e, Problem) and e.kind != "failure"]
    listed = [event.tests for event in events if isinstance(event, Selected)]
    waiting = {names[0] for tests in listed for names in tests}
    waiting -= {case.parent or case.id for case in cases if not case.missing}
    if ended and not (interruptions or waiting):
        return Earlier(header, [event for event in events if event is not ended], ended.seconds)

    # The cases from a command's report are dropped, since it may have been read only in part.
    cases = [case for case in cases if not (case.missing or case.parent)] if any(listed) else []
    while cases and cases[-1].killed:  # The signal that ended the run reached these tests first.
        cases.pop()
    kept: list[Event] = [e for e in events if isinstance(e, Wrote | Selected | Span)]
    answered = {case.id for case in cases}
    kept += [e for e in events if isinstance(e, Attempted) and e.case.id in answered]
    kept += [e for e in events if isinstance(e, Problem) and e.kind == "failure"]
    kept += [Described(properties=e.properties) for e in events if isinstance(e, Described)]
    return Earlier(header, [*kept, *cases])
