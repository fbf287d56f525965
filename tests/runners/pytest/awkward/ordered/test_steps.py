import unittest
import warnings
from pathlib import Path

import pytest


def step(name):
    trace = Path("o/trace")
    trace.write_text(f"{trace.read_text() if trace.exists() else ''} {name}")


@pytest.mark.order("last")
def test_report():
    step("report")
    warnings.warn("the report is stale", UserWarning, stacklevel=1)


@pytest.mark.parametrize("n", range(4))
def test_train(n):
    step(n)


class TestParts(unittest.TestCase):
    def test_with_subtests(self):
        for part in range(2):
            with self.subTest(part=part):
                step(f"part {part}")


@pytest.mark.order(1)
def test_download():
    step("download")
