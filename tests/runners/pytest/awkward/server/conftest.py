"""One server for the session, at a fixed address, and a pool that is kept until the last test."""

import socket
from pathlib import Path

import pytest

POOL = []


def trace(words):
    with Path("o/trace").open("a") as file:
        print(words, file=file)


def pytest_sessionstart(session):
    trace("sessionstart")
    session.config.server = socket.socket(socket.AF_UNIX)
    session.config.server.bind("o/server")


def pytest_sessionfinish(session):
    trace("sessionfinish")
    session.config.server.close()


@pytest.fixture
def pool():
    if not POOL:
        POOL.append(trace("pool starts"))


def pytest_runtest_teardown(nextitem):
    if nextitem is None:
        trace("pool ends")
        POOL.clear()
