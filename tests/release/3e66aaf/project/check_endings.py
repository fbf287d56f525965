import atexit
import os
import signal

import pytest


@pytest.fixture
def leaky():
    yield
    raise RuntimeError("still in use")


def test_teardown(leaky):
    pass


def test_exit():
    atexit.register(os.kill, os.getpid(), signal.SIGKILL)
