"""A run: all that one journal, or one JUnit file, holds."""

from collections.abc import Sequence

import msgspec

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
