"""Run a `rigrun` command in a fork of a process that has imported it.

The tests run thousands of short commands, and imports take over a third of their time. The fork is
still a process of its own, with the folder, variables, output and exit code of a new one. Commands
that a test signals or watches, and those of nox and invoke, always start anew.
"""

import multiprocessing
import os
import shutil
import sys
from pathlib import Path

_PROGRAM = str(Path(sys.executable).with_name("rigrun"))
_READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "LD_")

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(["rigrun.cli", "rigrun.run.suites", "rigrun.pipeline.run"])


def can_run(argv, env):
    program, *args = argv
    changed = (name for name, value in env.items() if os.environ.get(name) != value)
    return (
        program == "rigrun"
        and args[:1] != ["debug"]  # It takes the terminal.
        and {"--help", "-h"}.isdisjoint(args)  # For these, rigrun starts itself again.
        and not any(name.startswith(_READ_AT_START_UP) for name in changed)
        and shutil.which(program, path=env["PATH"]) == _PROGRAM
    )


def run(argv, cwd, env, log, seconds):
    """The command's exit code."""
    process = _server.Process(target=_become_rigrun, args=(argv, cwd, env, log))
    process.start()
    try:
        process.join(seconds)
        assert process.exitcode is not None, f"{argv} did not end"
        return process.exitcode
    finally:
        process.kill()


def _become_rigrun(argv, cwd, env, log):
    from rigrun.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.argv = [_PROGRAM, *argv[1:]]
    main()
