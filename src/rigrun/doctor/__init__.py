"""`rigrun doctor`: check what a run needs of this machine, and say what to do about each lack."""

from rigrun.base import console, text
from rigrun.base.errors import MachineError
from rigrun.config.devices import DeviceKind
from rigrun.config.schema import Config
from rigrun.doctor import machine, pipelines
from rigrun.doctor.check import guarded

_COLOURS = {"ok": None, "warn": "yellow", "FAIL": "red"}
_INDENT = " " * 15


def examine(config: Config, device: DeviceKind | None, interpreter: str | None) -> int:
    """Show each check as it ends, and return the exit code."""
    stack = machine.Stack(config, device, interpreter)
    # Each topic, its checks, and the advice if they end in an error.
    topics = [
        ("python", stack.python(), "activate an environment, or name one with --interpreter"),
        ("devices", stack.devices(), "repair the driver or the mask, or run with --device cpu"),
        ("torch", stack.torch(), "install torch again in this interpreter"),
        ("shm", machine.shared_memory(), f"mount a tmpfs at {machine.SHM}"),
        ("cache", machine.cache_folder(), "set RIGRUN_CACHE_DIR to a folder that you can write to"),
        (
            "leases",
            machine.lease_folder(),
            "set RIGRUN_LOCK_DIR to a folder that all jobs can write to",
        ),
        ("engine", pipelines.engines(config), "correct the engine's settings"),
        ("upload", pipelines.uploads(config), "correct the pipeline's upload"),
    ]
    states = []
    for topic, checks, advice in topics:
        for check in guarded(checks, advice):
            states.append(check.state)
            found = check.found.replace("\n", f"\n{_INDENT}")
            console.say(f"{check.state:5} {topic:8} {found}", _COLOURS[check.state])
            if check.advice:
                console.say(f"{_INDENT}-> {check.advice}")
    failures, warnings = states.count("FAIL"), states.count("warn")
    console.say(f"\n{text.plural(failures, 'failure')}, {text.plural(warnings, 'warning')}")
    return MachineError.exit_code if failures else 0
