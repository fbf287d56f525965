"""A controller that serves its workers, as xdist's manual describes."""

import pytest
import xdist
from library import trace

RAN = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[RAN] = 0
    if not hasattr(config, "workerinput"):
        trace("controller configures")


def pytest_xdist_setupnodes(specs):
    trace("setupnodes", len(specs))


def pytest_configure_node(node):
    trace("configure_node", node.gateway.id)
    node.workerinput["database"] = f"db-of-{node.gateway.id}"


def pytest_xdist_node_collection_finished(ids):
    assert len(ids) > 3


def pytest_runtest_call(item):
    item.config.stash[RAN] += 1


def pytest_runtest_logreport(report):
    if hasattr(report, "node") and report.when == "call":
        assert report.node.gateway.id == report.worker_id
        trace("controller hears", report.nodeid.partition("@")[0], repr(report.capstdout))


def pytest_sessionfinish(session):
    config = session.config
    if xdist.is_xdist_worker(session):
        config.workeroutput["ran"] = config.stash[RAN]
        session.exitstatus = 1  # Only the controller's counts.
    else:
        dsession = config.pluginmanager.has_plugin("dsession")
        trace("controller ends", xdist.is_xdist_controller(session), dsession, config.stash[RAN])


def pytest_testnodedown(node, error):
    assert not error
    node.config.stash[RAN] += node.workeroutput["ran"]


def pytest_report_header():
    return "HEADER: of the controller"
