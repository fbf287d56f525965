"""rigrun's markers. Plain pytest and rigrun's own pytest processes both learn them from here."""

from __future__ import annotations  # pytest 6 has no `Parser` or `Config`, and loads this too.

import pytest

MARKERS = (
    "ranks(n): rigrun runs the test on n ranks at once",
    "devices(n): rigrun shows the test n devices",
    "alone: rigrun runs nothing else on the test's devices",
    "together(name): rigrun runs the tests of one name in order, in one worker",
)


def register(config: pytest.Config) -> None:
    """Two plugins may call this in one process, and each marker is still listed once."""
    for marker in MARKERS:
        if marker not in config.getini("markers"):
            config.addinivalue_line("markers", marker)
