import os
import time
import warnings

import pytest
import xdist
from library import covered, trace

warnings.warn("seen at import", UserWarning, stacklevel=1)


@pytest.mark.parametrize("n", range(2))
def test_both_workers_have_their_own_id(request, worker_id, testrun_uid, tmp_path_factory, n):
    given = request.config.workerinput
    assert worker_id == xdist.get_xdist_worker_id(request) == os.environ["PYTEST_XDIST_WORKER"]
    assert given["database"] == f"db-of-{worker_id}"
    trace("run", testrun_uid, os.environ["PYTEST_XDIST_TESTRUNUID"], given["workercount"])
    trace("count", os.environ["PYTEST_XDIST_WORKER_COUNT"], bool(given["mainargv"]))
    shared = tmp_path_factory.getbasetemp().parent
    (shared / f"here-{worker_id}").touch()
    while len(list(shared.glob("here-*"))) < 2:
        time.sleep(0.02)


def test_prints_and_warns():
    print("the clue", covered())
    warnings.warn("gone in torch 2.14", FutureWarning, stacklevel=1)


def test_fails():
    pytest.fail("as it should")
