"""What a run spends its time on, other than the tests that have a case to say so."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec.structs import replace

from rigrun.model.event import BaseEvent

SpanKind = Literal[
    "queue",  # a cluster's, until a job starts
    "devices",  # waiting for a lease, or for leased devices to fall idle
    "container",
    "set-up",
    "environment",  # a managed one, which may have to be built
    "start-up",
    "worker",  # from its start to its first test
    "tests",  # all of a cell's; or, on a worker, a command whose report has no times
    "explain",
    "upload",
    "teardown",
    "shard",  # the whole of one, in a run that joins several
    "resume",  # the moment at which `--resume` went on; it has no length
]


class Span(BaseEvent, frozen=True, gc=False):
    """One stretch of a run's time. It is recorded when it ends, however it ends."""

    kind: SpanKind
    name: str = ""
    start: float = 0
    """By `time.time`."""
    seconds: float = 0
    worker: int | None = None
    devices: tuple[str, ...] = ()
    log: str = ""
    """Relative to the run's folder."""
    shard: int = 0
    """In a run that joins shards, the one that it comes from."""

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def between(self, start: float, end: float) -> "Span":
        return replace(self, start=round(start, 3), seconds=round(max(0, end - start), 3))


@contextmanager
def recorded(span: Span, emit: Callable[[Span], None]) -> Iterator[None]:
    """Emit `span` with the start and the length of this block."""
    start = time.time()
    try:
        yield
    finally:
        emit(span.between(start, time.time()))
