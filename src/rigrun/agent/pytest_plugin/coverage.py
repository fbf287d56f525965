"""pytest-cov across processes: each saves its data, and the session combines and judges it all."""

import importlib
import socket
from pathlib import Path
from typing import Any

import pytest

from . import compat


def wanted(option: Any) -> bool:
    return bool(getattr(option, "cov_source", None)) and not getattr(option, "no_cov", False)


def leave_out_the_agent() -> None:
    """Before pytest-cov starts: a bare `--cov` would measure these files too."""
    measurer = importlib.import_module("coverage").Coverage
    start = measurer.start

    def start_without_us(cov: Any) -> None:
        ours, omitted = str(Path(__file__).parent.with_name("*")), cov.get_option("run:omit") or ()
        if ours not in omitted:
            cov.set_option("run:omit", [*omitted, ours])
        start(cov)

    measurer.start = start_without_us


def workerinput() -> dict[str, object]:
    """Tells pytest-cov in a worker that it shares the session's folder."""
    host, folder = socket.gethostname(), str(Path.cwd())
    return {"cov_master_host": host, "cov_master_topdir": folder, "cov_master_rsync_roots": []}


def save(config: pytest.Config) -> None:
    """Save this process's data, and report nothing. Combining would eat unfinished files."""
    if (plugin := compat.coverage_plugin(config)) and plugin.cov_controller:
        controller, plugin.cov_controller = plugin.cov_controller, None
        plugin.options.cov_report = plugin.options.cov_fail_under = None
        controller.cov.stop()
        controller.cov.save()
