"""The Nox front door. A noxfile calls `register()`, and gets a session for every cell."""

import itertools
import sys
from typing import Any

import nox
from msgspec.structs import replace

from rigrun.base import cancel, console
from rigrun.base.errors import RigrunError, UsageError
from rigrun.config import flags
from rigrun.config.load import load
from rigrun.config.schema import Config, Suite
from rigrun.config.values import ABIS, DEVICE_KINDS, PYTHONS, Abi, DeviceKind
from rigrun.exits import exit_code

__all__ = ["register"]


def register() -> None:
    """Add `SUITE`, `SUITE-3.X` and `SUITE-3.X(DEVICE-abiN)` for each configured or bundled suite.

    The names are literal. Under `nox.parametrize`, `SUITE-3.X` would select every device at once,
    `--no-venv` would drop the version, and a missing Python would be a skip that exits 0.
    """
    try:
        config = load()
    except RigrunError as error:
        console.error(str(error))
        raise SystemExit(1) from None
    if any(word.startswith(("--force-python", "--extra-python", "-P")) for word in sys.argv):
        nox.options.error_on_missing_interpreters = True  # Nox would skip the session, and exit 0.
    for suite in config.suites.values():
        _add(config, suite)
        for python in PYTHONS:
            _add(config, suite, python)
            for device, abi in itertools.product(DEVICE_KINDS, ABIS):
                _add(config, suite, python, device, abi)


def _add(
    config: Config,
    suite: Suite,
    python: str | None = None,
    device: DeviceKind | None = None,
    abi: Abi | None = None,
) -> None:
    def session(session: nox.Session) -> None:
        fixed = {"python": python, "device": device, "abi": abi}
        code = exit_code(lambda: _run(session, config, suite, fixed))
        if cancel.pending():
            raise SystemExit(code)  # Nox would go on to the next session.
        if code:
            session.error(f"exit code {code}")

    name, tags = suite.name, []
    if python and device:
        name += f"-{python}({device}-abi{abi})"
        facets = (suite.name, *suite.tags)
        tags = [*facets, device, f"py{python}", f"abi{abi}", f"{device}-py{python}-abi{abi}"]
    elif python:
        name += f"-{python}"
        tags = [f"auto-py{python}"]
    else:
        session.__doc__ = suite.description or None
    nox.session(name=name, tags=tags, python=False, default=False)(session)


def _run(session: nox.Session, config: Config, suite: Suite, fixed: dict[str, Any]) -> int:
    from rigrun.run.cell import run_suites

    given = flags.split(session.posargs)
    for name, value in fixed.items():
        if value is not None and getattr(given, name) not in (None, value):
            raise UsageError(f"--{name} contradicts the session {session.name}; choose another")
    given = replace(given, **{name: value for name, value in fixed.items() if value is not None})
    if given.abi is None:
        given = replace(given, abi=1)

    # Nox tells a session none of these things in public.
    options, manifest = session._runner.global_config, session._runner.manifest
    no_venv = options.no_venv or options.force_venv_backend == "none"
    if options.force_pythons or options.extra_pythons:
        raise UsageError(f"a session's name chooses its Python, as in {suite.name}-3.12")
    if options.install_only and not given.dry_run:
        return _install(config, suite, given) if not no_venv else 0
    several = len(manifest) > 1
    if given.slurm:
        again = ("nox", "-f", options.noxfile, "-s", session.name, *["--no-venv"] * no_venv, "--")
        return run_suites(config, [suite], given, several=several, command=again)
    return run_suites(config, [suite], given, "never" if no_venv else "always", several=several)


def _install(config: Config, suite: Suite, given: flags.RunFlags) -> int:
    from rigrun.plan import cell as plan

    cell = plan.make(plan.Request(config, flags.apply(given, suite), given, "always"))
    console.say(f"{cell.name} is ready in {cell.interpreter.path}")
    return 0
