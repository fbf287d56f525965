"""The Nox front door. A noxfile calls `register()`, and gets a session for every cell."""

import atexit
import dataclasses
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import nox
from msgspec.structs import replace
from nox.manifest import Manifest
from nox.sessions import SessionRunner

from rigrun.base import console, deadlines, secrets
from rigrun.base.errors import RigrunError, UsageError
from rigrun.config import flags
from rigrun.config.devices import device_kinds
from rigrun.config.load import load
from rigrun.config.matrix import Axes
from rigrun.config.schema import Config, Suite
from rigrun.config.values import ABIS, PYTHONS
from rigrun.exits import perform
from rigrun.plan import axes
from rigrun.plan.choice import Choice

if TYPE_CHECKING:  # `nox -l` should not wait for these imports.
    from rigrun.envs.choose import Managed
    from rigrun.plan.cell import Request
    from rigrun.run.series import Series

__all__ = ["register"]

_Cells = dict[str, Callable[[], "Request"]]
"""By name. A wrong flag is raised only when a request is made, so that it gets into the report."""

_ours: dict[object, Choice] = {}
"""The functions that `register` has given to nox, each with what its name settles."""
_planned: dict[object, _Cells] = {}
"""Each session asks for the cells of every other, so they are worked out once."""


def register() -> None:
    """Add `SUITE`, `SUITE-3.X` and `SUITE-3.X(DEVICE-abiN)` for each configured or bundled suite.

    With a `matrix`, each of these runs every combination, and each combination has sessions too.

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
    for suite in sorted(config.suites.values(), key=lambda suite: suite.bundled):
        for choice in _choices(suite):
            _add(config, choice)
            for combination in choice.narrowed():
                _add(config, combination)
    if config.own_suites:
        _shorten_the_list()


def _choices(suite: Suite) -> Iterator[Choice]:
    # A Python that is later than this rigrun has sessions as soon as one is asked for.
    asked = re.findall(r"-(3\.[1-9]\d+)\b", " ".join([*sys.argv, os.environ.get("NOXSESSION", "")]))
    abis = ABIS if suite.implied_abi else (None, *ABIS)
    yield Choice(suite)
    for python in dict.fromkeys([*PYTHONS, *asked]):
        yield Choice(suite, python)
        for device, abi in itertools.product(device_kinds(), abis):
            yield Choice(suite, python, device, abi)


def _add(config: Config, choice: Choice) -> None:
    def session(session: nox.Session) -> None:
        left_out: list[str] = []
        code, cancelled = perform(lambda: _Session(session, config).run(left_out.append))
        if cancelled:
            raise SystemExit(code)  # Nox would go on to the next session.
        if code:
            session.error(f"exit code {code}")
        if left_out:
            session.skip(*left_out)

    session.__doc__ = choice.description
    _ours[session] = choice
    added: Any = nox.session(name=choice.name, tags=choice.tags, python=False, default=False)
    added(session).allow_parallel = True  # As an argument, an older nox would refuse it.


def _shorten_the_list() -> None:
    """Nox lists every session, selected or not, and offers no way to leave one out."""
    whole = Manifest.list_all_sessions

    def brief(manifest: Manifest) -> Iterator[tuple[SessionRunner, bool]]:
        for runner, selected in whole(manifest):
            choice = _ours.get(runner.func.func)
            if selected or not choice or choice.always_listed:
                yield runner, selected

    Manifest.list_all_sessions = brief  # type: ignore[method-assign,assignment]


class _Session:
    """One session as nox runs it, among the others of the same command."""

    def __init__(self, session: nox.Session, config: Config) -> None:
        # Nox tells a session none of these things in public.
        self._runner, self._config = session._runner, config
        self._options, self._manifest = self._runner.global_config, self._runner.manifest
        self._selected = _of_ours([*self._manifest._consumed, *self._manifest._queue])
        self._is_last = not _of_ours(self._manifest._queue)
        self._no_venv = self._options.no_venv or self._options.force_venv_backend == "none"
        self._parallel = getattr(self._options, "parallel_worker", False)

    def run(self, skip: Callable[[str], None]) -> int:
        """Returns the exit code. `skip` is told why, if the session has nothing to run."""
        from rigrun.plan.cell import output_root
        from rigrun.run import suites, unreported
        from rigrun.run.series import Command

        choice = _ours[self._runner.func.func]
        if self._options.force_pythons or self._options.extra_pythons:
            raise UsageError(f"a session's name chooses its Python, as in {choice.suite.name}-3.12")
        given = flags.split(self._runner.posargs, flags.RunFlags)
        own = self._cells(self._runner)
        everything = [name for runner in self._selected for name in self._cells(runner)]
        if not everything:
            raise UsageError(f"--axis or `exclude` leaves out {choice.name}, so nothing would run")
        if not own:
            skip("--axis or `exclude` leaves it out")
            return self._end_if_last(0)

        alone = len(self._manifest) == len(own) == 1
        root = output_root(given)
        parent = None if alone and not self._parallel else root
        requests = (dataclasses.replace(make(), parent=parent) for make in own.values())
        if given.dry_run:
            for request in requests:
                suites.describe([request])
            return 0
        if self._options.install_only:
            if not self._no_venv:
                for request in requests:
                    _install(request)
            return 0
        if unreported.is_wanted(given, [choice.suite]):
            return unreported.run(list(requests))
        if self._parallel:
            _warn_of_shared_junit(own)
        if alone:
            return suites.execute(list(requests)).summary.exit_code

        folder = root
        if self._parallel:  # Each session is a process of its own, so none can write the root.
            folder = root / re.sub(r"[^\w.=]+", "-", choice.name).strip("-")
        together = self._together(own) if given.overlap and not given.slurm else {}
        names = [runner.friendly_name for runner in self._selected]
        whole = Command(names, everything, given, folder)
        return self._end_if_last(_series().run(whole, own, together))

    def _end_if_last(self, code: int) -> int:
        if self._is_last or deadlines.cancelled() or (code and self._options.stop_on_first_error):
            late = _series().end()
            return code or late
        return code

    def _together(self, own: _Cells) -> _Cells:
        """The cells to overlap. They end at a session of the user's, which may prepare the next."""
        cells = dict(own)
        for runner in self._manifest._queue:
            if runner.func.func not in _ours or runner.posargs != self._runner.posargs:
                break
            cells |= self._cells(runner)
        return cells

    def _cells(self, runner: SessionRunner) -> _Cells:
        """Empty for the session of one combination, if `--axis` or `exclude` leaves that out."""
        if (key := (runner, *runner.posargs)) not in _planned:
            _planned[key] = self._plan(runner)
        return _planned[key]

    def _plan(self, runner: SessionRunner) -> _Cells:
        choice = _ours[runner.func.func]
        try:
            given = choice.applied_to(flags.split(runner.posargs, flags.RunFlags))
            selected = [_ours[r.func.func].suite for r in self._selected]
            found = choice.combinations(given, axes.parse(given.axis, selected))
        except UsageError as error:
            return {choice.name: functools.partial(_refuse, error)}
        return {
            replace(choice, axes=each).name: functools.partial(self._request, choice, given, each)
            for each in found
        }

    def _request(self, choice: Choice, given: flags.RunFlags, combination: Axes) -> "Request":
        from rigrun.plan.cell import Request

        suite = axes.with_axes(choice.suite, combination)
        secrets.learn_within(self._config.secrets, suite)
        download = getattr(self._options, "download_python", None) or "auto"
        given = replace(given, axis=axes.spell(suite, given), download_python=download)
        managed: Managed = "never" if self._no_venv else "always"
        # On a cluster, each job runs this session again.
        again = ["nox", "-f", self._options.noxfile, "-s", choice.name]
        if self._no_venv:
            again.append("--no-venv")
        command = (*again, "--") if given.slurm else ()
        return Request(self._config, flags.apply(given, suite), given, managed, command=command)


def _of_ours(runners: Iterable[SessionRunner]) -> Sequence[SessionRunner]:
    return [runner for runner in runners if runner.func.func in _ours]


def _warn_of_shared_junit(cells: _Cells) -> None:
    with suppress(UsageError):  # The cell will report it.
        for path in sorted({make().junit() for make in cells.values()} - {""}):
            console.say(
                f"note: under nox -j, sessions that name {path} write over each other there;"
                " `rigrun report.gate OUT --out merged` makes one JUnit file of them all",
                "yellow",
            )


def _refuse(error: UsageError) -> "Request":
    raise error


@functools.cache
def _series() -> "Series":
    from rigrun.run.series import Series

    series = Series()
    atexit.register(perform, series.end)  # Nox may stop at a session that is not ours.
    return series


def _install(request: "Request") -> None:
    from rigrun.plan.cell import make

    cell = make(request)
    console.say(f"{cell.name} is ready in {cell.interpreter.path}")
