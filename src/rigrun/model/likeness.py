"""Tell which failures are alike, so that hundreds of copies of one can be treated as one."""

import re
from collections.abc import Iterable

from rigrun.model.case import Case

# What differs between two runs of one failure: temporary paths, addresses, ids and other numbers.
# A digit within a name, as in float16, is part of that name.
_VARYING = re.compile(
    r"/(?:var/)?tmp/[^\s'\"]+|\b(?=[a-f-]*\d)[0-9a-f-]{8,}\b"
    r"|(?<![\w.])[-+]?(?:0x[0-9a-f]+|\d+(?:\.\d+)*(?:e[-+]?\d+)?)",
    re.IGNORECASE,
)
_PREFIX = re.compile(r"(?:rank \d+: |in \w+: |collection failure: )*")
_EXCEPTION = re.compile(r"([A-Za-z_][\w.]*)(?::|$)")
_BARE_ASSERTION = re.compile(r"(?:AssertionError:? ?)?(?:assert\b|$)")


def wording(case: Case) -> str:
    """The first line of the message, with a `*` for each part that may differ from run to run."""
    return _VARYING.sub("*", _said(case))


def exception(case: Case) -> str:
    """The name of the exception that failed the test, or "" if its message names none."""
    said = _said(case)
    if said.startswith("assert "):
        return "AssertionError"
    named = _EXCEPTION.match(said)
    return named[1] if named else ""


def signature(case: Case) -> str:
    """Equal for failures that probably share a cause.

    A plain `assert` has no words of its own, so it is known by its place.
    """
    if case.line and _BARE_ASSERTION.match(_said(case)):
        return f"an assertion at {case.file}:{case.line}"
    return wording(case)


def grouped(cases: Iterable[Case]) -> dict[str, list[Case]]:
    """The cases by their signature, in the order in which each first occurs."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(signature(case), []).append(case)
    return groups


def are_alike(one: Case, other: Case) -> bool:
    """Whether two attempts at one test failed in the same way."""
    if not (one.bad and other.bad) or one.fault != other.fault:
        return False
    place, other_place = ((case.file, case.line, exception(case)) for case in (one, other))
    return bool(one.line and place == other_place) or signature(one) == signature(other)


def _said(case: Case) -> str:
    line = case.message.strip().partition("\n")[0]
    return _PREFIX.sub("", line, count=1).strip()
