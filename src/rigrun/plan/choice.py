"""What the name of a nox session settles, and the names and tags that follow from it."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from rigrun.base.errors import UsageError
from rigrun.config.devices import DeviceKind
from rigrun.config.flags import RunFlags
from rigrun.config.matrix import Axes
from rigrun.config.schema import Suite
from rigrun.config.values import Abi
from rigrun.plan.axes import Wanted, at_least_one, combinations, is_wanted, with_device


class Choice(msgspec.Struct, frozen=True):
    """A suite, and as much of a cell as is chosen. The flags and the machine settle the rest."""

    suite: Suite
    python: str | None = None
    device: DeviceKind | None = None
    abi: Abi | None = None
    axes: Axes = {}

    @property
    def name(self) -> str:
        """A combination is spelt as nox spells parameters, so quotes and spaces may vary."""
        machine = [f"{self.device}-abi{self.abi}" if self.abi is not None else self.device]
        inside = ", ".join(filter(None, [*machine, *(f"{k}={v!r}" for k, v in self.axes.items())]))
        start = f"{self.suite.name}-{self.python}" if self.python else self.suite.name
        return f"{start}({inside})" if inside else start

    @property
    def tags(self) -> list[str]:
        """Only a session of one cell has any, or a tag would select that cell twice."""
        suite, python, device, abi = self.suite, self.python, self.device, self.abi
        if suite.matrix.axes and not self.axes:
            return []
        if not python:
            return [f"{axis}={value}" for axis, value in self.axes.items()]
        if not device:
            return [f"auto-py{python}"]
        if abi is None:
            return []
        facets = (device, f"py{python}", f"abi{abi}", f"{device}-py{python}-abi{abi}")
        return [suite.name, *suite.tags, *facets]

    @property
    def description(self) -> str | None:
        if self.python or self.axes:
            return None
        hint = "" if self.suite.bundled else f"(its exact cells: nox -l -t {self.suite.name})"
        return f"{self.suite.description} {hint}".strip() or None

    @property
    def always_listed(self) -> bool:
        """Whether `nox -l` shows it in a project with suites of its own, unless it is selected."""
        return not (self.suite.bundled or self.device or (self.python and self.axes))

    def narrowed(self) -> Iterator["Choice"]:
        """This choice with each combination of the suite's matrix, if it has one."""
        if self.suite.matrix.axes:
            for each in combinations(self.suite, self.applied_to(RunFlags()), {}):
                yield replace(self, axes=each)

    def applied_to(self, given: RunFlags) -> RunFlags:
        fixed = {"python": self.python, "device": self.device, "abi": self.abi}
        settled = {name: value for name, value in fixed.items() if value is not None}
        clashes = [k for k, value in settled.items() if getattr(given, k) not in (None, value)]
        if given.torch and "torch" in self.axes:
            clashes.append("torch")
        if clashes:
            raise UsageError(f"--{clashes[0]} contradicts the session {self.name}; choose another")
        abi = self.suite.implied_abi if given.abi is None else given.abi
        return replace(given, **{"abi": abi, **settled})

    def combinations(self, flags: RunFlags, wanted: Wanted) -> list[Axes]:
        """Those that it stands for. Only a choice of one combination may be left with none."""
        if not self.axes:
            return at_least_one(self.suite, with_device(self.suite, flags), wanted)
        own = {axis: {value} for axis, value in self.axes.items()}
        only = combinations(self.suite, with_device(self.suite, flags), own)
        return [each for each in only if is_wanted(each, wanted)]
