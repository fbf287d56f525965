"""Run a `rigrun`, `invoke` or `nox` command in a fork of a process that has imported rigrun.

The tests run thousands of short commands, and imports take over a third of their time. The fork is
still a process of its own, with the folder, variables, output and exit code of a new one. A test
that needs a true start sets `project.starts_anew`.
"""

import atexit
import gc
import multiprocessing
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

_SCRIPTS = Path(sys.executable).parent
_ENTRY_POINTS = {
    "rigrun": "rigrun.cli:main",
    "invoke": "invoke.main:program.run",
    "nox": "nox.__main__:main",
}
_READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "LD_")
_PRELOADED = """
    cli run.suites pipeline.run pipeline.explaining containers.manage history.shared
    triage.accept triage.diff triage.prune
"""

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload([f"rigrun.{name}" for name in _PRELOADED.split()])


def can_run(argv, env):
    program, *args = argv
    changed = {name for name, value in env.items() if os.environ.get(name) != value}
    return (
        program in _ENTRY_POINTS
        and "debug" not in args  # It takes the terminal.
        and {"--help", "-h"}.isdisjoint(args)  # For these, rigrun starts itself again.
        and not any(name.startswith(_READ_AT_START_UP) for name in changed - {"PYTHONPATH"})
        and not any(Path(folder, "sitecustomize.py").exists() for folder in _python_path(env))
        and shutil.which(program, path=env["PATH"]) == str(_SCRIPTS / program)
    )


class Fork:
    """A command that has been started, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, argv, cwd, env, log):
        self.args = argv
        log.touch()
        self._process = _server.Process(target=_become, args=(argv, cwd, env, log))
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _become(argv, cwd, env, log):
    gc.freeze()  # Or the first full collection would copy the server's whole heap.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.path[:0] = _python_path(env)
    sys.argv = [str(_SCRIPTS / argv[0]), *argv[1:]]
    try:
        pkgutil.resolve_name(_ENTRY_POINTS[argv[0]])()
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves with `os._exit`.


def _python_path(env):
    return [folder for folder in env.get("PYTHONPATH", "").split(os.pathsep) if folder]
