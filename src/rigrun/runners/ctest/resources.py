"""Share out the slots of a resource specification among ctest processes.

Each process gets a specification that holds only its test's share, and allocates from that.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rigrun.runners.ctest.listing import Entry

Slots = Counter[tuple[str, str]]
"""By a resource's type and id."""


def configured(build: Path) -> str:
    """The specification that CMake's variable CTEST_RESOURCE_SPEC_FILE names, if any."""
    try:
        source = (build / "CTestTestfile.cmake").read_text(errors="replace")
    except OSError:
        return ""
    found = re.findall(
        r'(?i)^\s*set\(\s*CTEST_RESOURCE_SPEC_FILE\s+"?([^"\n]*?)"?\s*\)', source, re.M
    )
    return str(found[-1]) if found else ""


def read(path: Path) -> Slots | None:
    """None if it cannot be read from here. What is wrong with it is for ctest to say."""
    try:
        spec = json.loads(path.read_bytes())
        (local,) = spec["local"]
        slots = {(kind, r["id"]): r.get("slots", 1) for kind in local for r in local[kind]}
        valid = spec["version"] == {"major": 1, "minor": 0}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return Slots(slots) if valid and all(type(n) is int for n in slots.values()) else None


def spec_of(share: Slots) -> str:
    local: dict[str, list[dict[str, object]]] = {}
    for (kind, id_), slots in share.items():
        local.setdefault(kind, []).append({"id": id_, "slots": slots})
    return json.dumps({"version": {"major": 1, "minor": 0}, "local": [local]})


def fit(entry: Entry, free: Slots) -> Slots | None:
    """The share of `free` that a test's RESOURCE_GROUPS take, or None if they do not fit."""
    groups = entry.properties.get("RESOURCE_GROUPS", ())
    needs = [(need["slots"], need[".type"]) for group in groups for need in group["requirements"]]
    return _pack(sorted(needs, reverse=True), free)


def _pack(needs: Sequence[tuple[int, str]], free: Slots) -> Slots | None:
    """The largest need goes to the emptiest resource, as in ctest, unless the rest then fails."""
    if not needs:
        return Slots()
    slots, kind = needs[0]
    offered = [(key, left) for key, left in free.most_common() if key[0] == kind and left >= slots]
    alike = sum(need == needs[0] for need in needs)
    if sum(left // max(slots, 1) for _, left in offered) < alike:
        return None
    tried = set()
    for key, left in offered:
        if left not in tried:  # Resources with equal room are interchangeable.
            tried.add(left)
            taken = Slots({key: slots})
            if (rest := _pack(needs[1:], free - taken)) is not None:
                return taken + rest
    return None
