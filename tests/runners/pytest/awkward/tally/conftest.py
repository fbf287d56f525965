"""A fixture counts in a global, and the end of the session fails the run for the total."""

from pathlib import Path

import pytest

LEAKS = []


@pytest.fixture(autouse=True)
def leak_check(request):
    yield
    LEAKS.append(request.node.name)


def pytest_sessionfinish(session):
    with Path("o/trace").open("a") as file:
        print("leaks", LEAKS, file=file)
    if len(LEAKS) > 5:
        session.exitstatus = 1
