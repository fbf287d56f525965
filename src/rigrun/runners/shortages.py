"""Tell from a test's words what it lacked, if that is something that other tests can take away."""

import re

from rigrun.devices import vendors
from rigrun.model.case import Case, Shortage

_END_OF_OUTPUT = 8000
_PORT = re.compile(
    r"address already in use|EADDRINUSE|port (?:\S+ )?(?:is )?(?:already )?(?:in use|allocated)",
    re.IGNORECASE,
)
_HOST_MEMORY = re.compile(r"Cannot allocate memory|std::bad_alloc|DefaultCPUAllocator")
# A name such as `test_out_of_memory`, which a crash prints, must not match.
_MEMORY = re.compile(
    "|".join(
        [
            r"(?i:\bout[ -]of[ -](?:\w+ )?memory|\bfree memory on device)",
            r"(?i:(?:not enough|insufficient) (?:\w+ ){0,2}(?:memory|v?ram)\b)",
            r"(?i:\b(?:failed|unable) to allocate|\bmemory allocation fail)",
            r"\bOutOfMemory|\bOOM\b|RESOURCE_EXHAUSTED|ResourceExhaustedError",
            r"No available memory for the cache blocks",
            *(vendor.OUT_OF_MEMORY for vendor in vendors.VENDORS.values()),
        ]
    )
)


def words_of(case: Case) -> str:
    """Where a failure says what happened. An abort, or a child's failure, does so in the output."""
    # The other lines of a traceback are source code, which may speak of anything.
    errors = re.findall(r"^E .*", case.detail, re.MULTILINE)
    return "\n".join([case.message, *errors, case.output[-_END_OF_OUTPUT:]])


def of(case: Case, *, on_device: bool) -> Shortage:
    if case.outcome == "passed" or case.shortage:
        return case.shortage
    words = words_of(case)
    if _PORT.search(words):
        return "port"
    if _HOST_MEMORY.search(words):
        return "host-memory"
    if _MEMORY.search(words):
        return "device-memory" if on_device else "host-memory"
    return ""
