from pathlib import Path

import pytest


def step(name):
    trace = Path("o/trace")
    trace.write_text(f"{trace.read_text() if trace.exists() else ''} {name}")


@pytest.mark.order("last")
def test_report():
    step("report")


@pytest.mark.parametrize("n", range(4))
def test_train(n):
    step(n)


@pytest.mark.order(1)
def test_download():
    step("download")
