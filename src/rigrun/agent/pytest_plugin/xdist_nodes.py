"""pytest-xdist's contract, which is how plugins and conftests already deal with several processes.

The session is xdist's controller, and has a node for each worker id. A worker has that node's
`workerinput`, and hands its `workeroutput` back. xdist itself starts nothing, and may be absent.
"""

import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from . import compat, relay

XDIST_WORKER = "PYTEST_XDIST_WORKER"
_VARIABLES = {
    "workerid": XDIST_WORKER,
    "workercount": "PYTEST_XDIST_WORKER_COUNT",
    "testrunuid": "PYTEST_XDIST_TESTRUNUID",
}


def workerinput(number: int, count: int, uid: str) -> dict[str, Any]:
    """What every worker is told, before plugins add to it."""
    return {
        "workerid": f"gw{number}",
        "workercount": count,
        "testrunuid": uid,
        "mainargv": sys.argv,
    }


def export(given: dict[str, Any]) -> None:
    os.environ.update({variable: str(given[key]) for key, variable in _VARIABLES.items()})


def adopt(config: Any, given: dict[str, Any]) -> None:
    """Make this process a worker in the eyes of plugins."""
    export(given)
    config.workerinput = given
    vars(config).setdefault("workeroutput", {})


def disown(config: Any) -> None:
    """Undo `adopt`, in the session's process when it has run some tests itself."""
    if vars(config).pop("workerinput", None):
        del config.workeroutput
        for variable in _VARIABLES.values():
            os.environ.pop(variable, None)


class Node:
    """Stands for xdist's `WorkerController`."""

    workeroutput: dict[str, Any]

    def __init__(self, nodemanager: Any, config: pytest.Config, given: dict[str, Any]) -> None:
        self.nodemanager, self.config, self.workerinput = nodemanager, config, given
        name = given["workerid"]
        self.workerinfo = {
            "id": name,
            "spec": compat.gateway_spec(name),
            "version": sys.version,
            "version_info": tuple(sys.version_info),
            "sysplatform": sys.platform,
            "platform": platform.system(),
            "executable": sys.executable,
            "cwd": str(Path.cwd()),
        }
        facts = SimpleNamespace(**self.workerinfo | {"platform": sys.platform, "pid": os.getpid()})
        self.gateway = SimpleNamespace(id=name, spec=facts.spec, node=self, _rinfo=lambda: facts)

    def __repr__(self) -> str:
        return f"<WorkerController {self.gateway.id}>"


class Nodes:
    """Calls the controller's hooks. Without `-n`, only the two that carry a worker's data."""

    def __init__(self, config: pytest.Config, count: int, uid: str, *, asked: bool) -> None:
        self._config, self._asked = config, asked
        self.manager = SimpleNamespace(config=config, testrunuid=uid, roots=[], specs=[])
        self._nodes = [Node(self.manager, config, workerinput(n, count, uid)) for n in range(count)]
        self.manager.specs += [node.gateway.spec for node in self._nodes]
        self.tests: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, number: int) -> Node:
        return self._nodes[number % len(self._nodes)]

    def _call(self, name: str, **arguments: object) -> None:
        manager = self._config.pluginmanager
        if hasattr(manager.hook, name):
            # Without -n, pytest-cov is not ready to be a controller, and needs none.
            unready = [] if self._asked else filter(None, [compat.coverage_plugin(self._config)])
            manager.subset_hook_caller(name, list(unready))(**arguments)

    def set_up(self) -> list[str]:
        """Returns each worker's `workerinput`, packed. A replacement gets its predecessor's."""
        if self._asked:
            self._call("pytest_xdist_setupnodes", config=self._config, specs=self.manager.specs)
        for node in self._nodes:
            if self._asked:
                self._call("pytest_xdist_newgateway", gateway=node.gateway)
            self._call("pytest_configure_node", node=node)
        return [relay.pack(node.workerinput) for node in self._nodes]

    def up(self, number: int) -> None:
        if self._asked:
            node = self[number]
            self._call("pytest_testnodeready", node=node)
            self._call("pytest_xdist_node_collection_finished", node=node, ids=list(self.tests))

    def down(self, number: int, output: str, error: str) -> None:
        node = self[number]
        vars(node).pop("workeroutput", None)
        if output:
            node.workeroutput = relay.unpack(output)
        if output or self._asked:
            self._call("pytest_testnodedown", node=node, error=error or None)

    def crashed(self, report: pytest.TestReport) -> None:
        """A hook may reword the report. Only `--retries` can have the test run again."""
        if self._asked:
            scheduler = SimpleNamespace(config=self._config, mark_test_pending=lambda _: None)
            arguments = {"crashitem": report.nodeid, "report": report, "sched": scheduler}
            self._call("pytest_handlecrashitem", **arguments)
            report.outcome = "failed"
