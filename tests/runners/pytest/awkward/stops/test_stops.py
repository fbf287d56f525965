import time
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def trace():
    with Path("o/trace").open("a") as file:
        print("ran", file=file)
    time.sleep(0.05)


@pytest.fixture
def guard(request):
    yield
    request.session.shouldfail = "the device reported ECC errors"


@pytest.fixture(scope="session")
def environment():
    pytest.exit("wrong torch", returncode=2)


@pytest.mark.parametrize("n", range(40))
def test_ecc(guard, n):
    pass


@pytest.mark.parametrize("n", range(40))
def test_version(environment, n):
    pass


@pytest.mark.parametrize("n", range(40))
def test_slow(n):
    pass
