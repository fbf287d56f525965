"""Give a fork the random streams of a new process: its own, unless the suite has seeded them."""

import random
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import compat

_WORDS = 624
"""Python's generator makes this many numbers of 32 bits from each of its states."""
_MOST_STATES = 500


class Streams:
    """The global generators of Python, NumPy and torch. Made before the suite is imported."""

    def __init__(self) -> None:
        self._python_at_start = random.getstate()
        self._python: Any = None
        self._torch_seed: int | None = None
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Note the seed that torch chooses at its import, to tell it from one of the suite's."""
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (getattr(f, "find_spec", PathFinder.find_spec)(name, path, target) for f in others)
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if "exec_module" in getattr(loader, "__dict__", ("exec_module",)):
            return spec

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self._torch_seed = getattr(module, "initial_seed", lambda: None)()

        loader.exec_module = execute
        return spec

    def settle(self) -> None:
        """Stop watching, once collection is over."""
        with suppress(ValueError):
            sys.meta_path.remove(self)
        state = random.getstate()
        self._python = None if _leads_to(self._python_at_start, state) else state

    def renew(self) -> None:
        """In a new fork."""
        if self._python:  # Python has reseeded at the fork.
            random.setstate(self._python)
        numpy = sys.modules.get("numpy.random")
        if numpy and compat.numpy_is_unseeded(numpy):
            numpy.set_state(numpy.RandomState().get_state())
        torch = sys.modules.get("torch")
        if torch and self._torch_seed is not None and torch.initial_seed() == self._torch_seed:
            torch.default_generator.seed()


def _leads_to(earlier: Any, later: Any) -> bool:
    """Whether drawing numbers, and not seeding, is what changed the generator's state."""
    generator = random.Random()
    generator.setstate(earlier)
    for _ in range(_MOST_STATES):
        if generator.getstate()[1][:_WORDS] == later[1][:_WORDS]:
            return True
        generator.getrandbits(32 * _WORDS)
    return False
