import logging
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import pytest
from library import covered

warnings.warn("seen at import", UserWarning, stacklevel=1)


@pytest.fixture
def noisy():
    print("setting up")
    yield
    print("tearing down", file=sys.stderr)


@pytest.mark.parametrize("n", range(4))
def test_prints(noisy, n):
    print("python out", n)
    os.write(2, b"native err\n")
    print("python out again")
    logging.getLogger("suite").warning("logged %d", n)
    time.sleep(0.05)
    assert covered()


def test_fails():
    print("the clue")
    pytest.fail("as it should")


def test_capfd(capfd):
    os.write(1, b"mine")
    assert capfd.readouterr().out == "mine"


def test_stdin():
    with pytest.raises(OSError, match="captured"):
        input()


def test_warns():
    class LocalWarning(FutureWarning):
        def __init__(self, version, what):
            super().__init__(f"{what} is gone in {version}")

    warnings.warn(LocalWarning("2.14", "this"), stacklevel=1)
    warnings.warn("gone in torch 2.14", FutureWarning, stacklevel=1)


@pytest.mark.skip(reason="not today")
def test_skips():
    pass


@pytest.mark.xfail(reason="bug 12")
def test_xfail():
    pytest.fail("known")


@pytest.mark.flaky(reruns=1)
def test_passes_when_run_again():
    tried = Path("o/tried")
    before = tried.exists()
    tried.touch()
    assert before


def test_records(record_property, record_testsuite_property, record_xml_attribute):
    record_property("kernel", "flash")
    record_testsuite_property("driver", "580.1")
    record_xml_attribute("owner", "attention")


@pytest.mark.timeout(500)
def test_has_the_plugins_timer():
    assert signal.getitimer(signal.ITIMER_REAL)[0] > 400


@pytest.mark.parametrize("n", [10, 20])
def test_sum(benchmark, n):
    benchmark(sum, range(n))
