"""`--overlap`: run several cells at once, each in a thread, on one pool of devices and cores."""

import contextvars
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from typing import TypeVar

from rigrun.agent import memory
from rigrun.base import console, deadlines
from rigrun.schedule import capacity
from rigrun.supervisor.pool import Pool

T = TypeVar("T")

_FEWEST_CELLS = 4
_MIB_FOR_A_CELL = 2048
"""Each keeps a process with all its imports, even while it waits for room."""


def run(actions: Mapping[str, Callable[[Pool], T]]) -> dict[str, T]:
    """Start the actions in order. What each prints is labelled with its name."""
    most = min(max(_FEWEST_CELLS, capacity.cores() // 2), memory.available_mib() // _MIB_FOR_A_CELL)
    cells = max(1, min(most, len(actions)))

    def labelled(name: str, pool: Pool) -> T:
        with console.labelled(name):
            return actions[name](pool)

    with (
        deadlines.uninterrupted(),
        closing(Pool(cells)) as pool,
        ThreadPoolExecutor(cells) as threads,
    ):
        futures = [
            threads.submit(contextvars.copy_context().run, labelled, name, pool) for name in actions
        ]
        # Python handles a signal only in this thread, and only when it wakes.
        while wait(futures, timeout=0.1).not_done:
            pass
    return {name: future.result() for name, future in zip(actions, futures, strict=True)}
