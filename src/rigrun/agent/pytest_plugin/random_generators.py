"""Give a fork the random streams of a new process: its own, unless the suite has seeded them."""

import random
import sys
from typing import Any

from . import compat
from .import_hooks import ImportHooks

_WORDS = 624
"""Python's generator makes this many numbers of 32 bits from each of its states."""
_MOST_STATES = 500


class RandomGenerators:
    """The global generators of Python, NumPy and torch. Made before the suite is imported."""

    def __init__(self, imports: ImportHooks) -> None:
        self._python_at_start = random.getstate()
        self._python: Any = None
        self._torch_seed: int | None = None
        if "torch" not in sys.modules:
            imports.after("torch", self._note_seed)

    def _note_seed(self, torch: object) -> None:
        """Note the seed that torch chooses at its import, to tell it from one of the suite's."""
        self._torch_seed = getattr(torch, "initial_seed", lambda: None)()

    def before_fork(self) -> None:
        state = random.getstate()
        self._python = None if _leads_to(self._python_at_start, state) else state

    def after_fork(self) -> None:
        if self._python:  # Python has reseeded at the fork.
            random.setstate(self._python)
        else:
            self._python_at_start = random.getstate()
        numpy = sys.modules.get("numpy.random")
        if numpy and compat.numpy_is_unseeded(numpy):
            numpy.set_state(numpy.RandomState().get_state())
        torch = sys.modules.get("torch")
        if torch and self._torch_seed is not None and torch.initial_seed() == self._torch_seed:
            torch.default_generator.seed()
            self._note_seed(torch)


def _leads_to(earlier: Any, later: Any) -> bool:
    """Whether drawing numbers, and not seeding, is what changed the generator's state."""
    generator = random.Random()
    generator.setstate(earlier)
    for _ in range(_MOST_STATES):
        if generator.getstate()[1][:_WORDS] == later[1][:_WORDS]:
            return True
        generator.getrandbits(32 * _WORDS)
    return False
