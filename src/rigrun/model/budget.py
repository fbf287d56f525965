"""Limit the text that a report holds, so that a run with 100,000 failures still gets one."""

from collections.abc import Hashable

from msgspec.structs import replace

from rigrun.base import text
from rigrun.model import likeness
from rigrun.model.case import Case

_SHORT_TEXT = 160
"""So many characters of a text are always kept."""
CUT = "[... cut, as the run has too much text to keep; its logs and its journal have it ...]"
"""Stands for a traceback that there was no room for."""


def short(words: str) -> str:
    return text.head(words, _SHORT_TEXT)


class TextBudget:
    """Half of it goes to any case. The rest is kept for the first new failure of each cause.

    So hundreds of copies of one traceback cannot crowd out the one that differs.
    """

    def __init__(self, size: int) -> None:
        self._left, self._reserved = size, size // 2
        self._causes: set[Hashable] = set()

    def affords(self, size: int, case: Case | None = None) -> bool:
        """Whether there is room for so much text, which is then counted. `case` is its owner."""
        if size <= _SHORT_TEXT:
            return True
        left = self._left - size
        if left < 0 or (left < self._reserved and case and not self._is_first_of_its_cause(case)):
            return False
        self._left = left
        return True

    def fit(self, case: Case) -> Case:
        """The case as it is if there is room, and otherwise with only the start of its texts."""
        properties = case.properties or {}
        texts = (case.message, case.detail, case.output, *case.earlier, *properties.values())
        if self.affords(sum(map(len, texts)), case):
            return case
        return replace(
            case,
            message=short(case.message),
            detail=CUT if case.detail else "",
            output="",
            earlier=tuple(map(short, case.earlier)),
            properties={name: short(value) for name, value in properties.items()} or None,
        )

    def _is_first_of_its_cause(self, case: Case) -> bool:
        if not case.bad or case.excuse:
            return False
        cause = likeness.fixture_trace(case) or likeness.nameless_signature(case)
        if cause in self._causes:
            return False
        self._causes.add(cause)
        return True
