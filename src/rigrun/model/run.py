"""A run: all that one journal, or one JUnit file, holds."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rigrun.model.case import Case
from rigrun.model.events import Described, Header, Note, Observed, Selected
from rigrun.model.problem import Problem
from rigrun.model.span import Span


class Run(msgspec.Struct, frozen=True):
    """The record of one cell, or of what happened in a flow outside its cells (`header.root`)."""

    header: Header
    selected: Selected = msgspec.field(default_factory=Selected)
    cases: Sequence[Case] = ()
    notes: Sequence[Note] = ()
    problems: Sequence[Problem] = ()
    seconds: float = 0
    folder: str = ""
    """Where its logs are."""
    observed: Observed = msgspec.field(default_factory=Observed)
    regressions: Sequence[str] | None = None
    """The metrics that a gate found outside their margins. None if no gate has looked."""
    skipped: bool = False
    parts: Sequence[str] = ()
    """In a flow's run, the ids of its cells' runs."""
    replaces: Sequence[str] = ()
    """The ids of the shards' runs that this one speaks for."""
    printed: Sequence[str] = ()
    described: Described = msgspec.field(default_factory=Described)
    attempts: Sequence[Case] = ()
    """The runs of tests that gave no verdict, such as those before a retry, as they ended."""
    spans: Sequence[Span] = ()
    linked: Sequence[str] = ()
    """The files about the run as a whole. Like all its logs, they are relative to `folder`."""

    def locate(self, log: str) -> str:
        """The whole path of one of its logs."""
        return os.path.abspath(Path(self.folder, log))  # noqa: PTH100

    def link(self, log: str, start: Path) -> str:
        """The way from `start` to one of its logs, which holds when both are moved or uploaded."""
        return os.path.relpath(self.locate(log), start)

    def with_logs(self, change: Callable[[str], str]) -> "Run":
        """The run with the path of each log changed. One that is changed to "" is left out."""

        def paths(logs: Sequence[str]) -> tuple[str, ...]:
            return tuple(filter(None, map(change, logs)))

        def changed(case: Case) -> Case:
            return replace(case, logs=paths(case.logs)) if case.logs else case

        return replace(
            self,
            cases=list(map(changed, self.cases)),
            attempts=list(map(changed, self.attempts)),
            problems=[replace(problem, logs=paths(problem.logs)) for problem in self.problems],
            spans=[replace(span, log=span.log and change(span.log)) for span in self.spans],
            linked=paths(self.linked),
        )

    def is_from_before(self, flow: "Run") -> bool:
        """For a run in the folder of `flow`: whether an earlier command has left it there."""
        own = self.header
        named = own.run in (*flow.parts, *flow.replaces) or own.flow == flow.header.run
        return not named and 0 < own.started < flow.header.started
