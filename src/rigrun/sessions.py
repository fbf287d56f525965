"""The Nox front door. A noxfile calls `register()`, and gets a session for every cell."""

import atexit
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nox
from msgspec.structs import replace

from rigrun.base import console, deadlines
from rigrun.base.errors import RigrunError, UsageError
from rigrun.config import flags
from rigrun.config.devices import DeviceKind, device_kinds
from rigrun.config.load import load
from rigrun.config.schema import Config, Suite
from rigrun.config.values import ABIS, PYTHONS, Abi
from rigrun.exits import perform

if TYPE_CHECKING:  # `nox -l` should not wait for these imports.
    from rigrun.envs.choose import Managed
    from rigrun.plan.cell import Request
    from rigrun.run.series import Series

__all__ = ["register"]

_ours: dict[object, tuple[Suite, dict[str, Any]]] = {}
"""The functions that `register` has given to nox, each with its suite and what its name fixes."""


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
            for device, abi in itertools.product(device_kinds(), ABIS):
                _add(config, suite, python, device, abi)


def _add(
    config: Config,
    suite: Suite,
    python: str | None = None,
    device: DeviceKind | None = None,
    abi: Abi | None = None,
) -> None:
    fixed = {"python": python, "device": device, "abi": abi}

    def session(session: nox.Session) -> None:
        code, cancelled = perform(lambda: _run(session, config, suite, fixed))
        if cancelled:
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
    _ours[session] = suite, fixed
    nox.session(name=name, tags=tags, python=False, default=False)(session)


def _run(session: nox.Session, config: Config, suite: Suite, fixed: dict[str, Any]) -> int:
    from rigrun.plan.cell import Request, output_root
    from rigrun.run import suites, unreported

    # Nox tells a session none of these things in public.
    options, manifest = session._runner.global_config, session._runner.manifest
    before, after = _names(manifest._consumed), _names(manifest._queue)
    no_venv = options.no_venv or options.force_venv_backend == "none"
    if options.force_pythons or options.extra_pythons:
        raise UsageError(f"a session's name chooses its Python, as in {suite.name}-3.12")
    given = flags.split(session.posargs)
    # On a cluster, each job runs this session again.
    again = ["nox", "-f", options.noxfile, "-s", session.name]
    if no_venv:
        again.append("--no-venv")

    def request_for(
        name: str, suite: Suite, fixed: dict[str, Any], parent: Path | None = None
    ) -> Request:
        own = _with_fixed(given, fixed, name)
        command = (*again, "--") if own.slurm else ()
        managed: Managed = "never" if no_venv else "always"
        return Request(
            config, flags.apply(own, suite), own, managed, parent=parent, command=command
        )

    request = functools.partial(request_for, session.name, suite, fixed)
    if given.dry_run:
        suites.describe([request(output_root(given) if len(manifest) > 1 else None)])
        return 0
    if options.install_only:
        return 0 if no_venv else _install(request())
    if unreported.is_wanted(given, [suite]):
        return unreported.run([request()])
    if len(manifest) == 1:
        return suites.execute([request()]).summary.exit_code

    requests: dict[str, Callable[[], Request]] = {session.name: request}
    # A session that is not ours may prepare the next, so only those up to it run at once.
    for runner in manifest._queue if given.overlap and not given.slurm else ():
        if runner.func.func not in _ours or runner.posargs != session.posargs:
            break
        name = runner.friendly_name
        requests[name] = functools.partial(request_for, name, *_ours[runner.func.func])
    code = _series().run([*before, *after], given, requests)
    if not after or deadlines.cancelled() or (code and options.stop_on_first_error):
        late = _series().end()
        return code or late
    return code


def _names(runners: Iterable[nox.sessions.SessionRunner]) -> list[str]:
    """Of those that are rigrun's."""
    return [runner.friendly_name for runner in runners if runner.func.func in _ours]


@functools.cache
def _series() -> "Series":
    from rigrun.run.series import Series

    series = Series()
    atexit.register(perform, series.end)  # Nox may stop at a session that is not ours.
    return series


def _with_fixed(given: flags.RunFlags, fixed: dict[str, Any], session: str) -> flags.RunFlags:
    """The flags, with what the session's name settles."""
    settled = {name: value for name, value in fixed.items() if value is not None}
    for name, value in settled.items():
        if getattr(given, name) not in (None, value):
            raise UsageError(f"--{name} contradicts the session {session}; choose another")
    return replace(given, **{"abi": 1 if given.abi is None else given.abi, **settled})


def _install(request: "Request") -> int:
    from rigrun.plan.cell import make

    cell = make(request)
    console.say(f"{cell.name} is ready in {cell.interpreter.path}")
    return 0
