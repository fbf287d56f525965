import os
import signal
import time
from pathlib import Path

import pytest


def test_slow():
    time.sleep(0.2)  # longer than all the others together


def test_flaky():
    tried = Path(os.environ["RIGRUN_OUT"], "tried")
    if tried.exists():
        tried.unlink()
    else:
        tried.touch()
        pytest.fail("the first attempt")


def test_fails():
    pytest.fail("größer als 1")


def test_expired():
    pytest.fail("no longer excused")


def test_skips():
    pytest.skip("not here")


def test_fixed():
    pass


@pytest.mark.parametrize("size", [1, 2])
def test_known(size):
    pytest.fail("overflow")


def test_known_crash():
    os.kill(os.getpid(), signal.SIGKILL)


def test_listed():
    pytest.fail("exclude.txt leaves this out")


def test_conv_complex32():
    pytest.fail("skips.py leaves this out")
