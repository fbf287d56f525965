"""Repeats each test once for each bug in $BUGS, so that one import of torch serves them all.

A bug is a module here, with a fixture of the same name. Ids end in `bug0`, `bug1` and so on,
because `-k` would match the words in a bug's name.
"""

import os

import pytest

pytest_plugins = BUGS = os.environ["BUGS"].split()


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    metafunc.parametrize("planted", BUGS, ids=[f"bug{n}" for n in range(len(BUGS))], indirect=True)


@pytest.fixture(autouse=True)
def planted(request):
    request.getfixturevalue(request.param)
