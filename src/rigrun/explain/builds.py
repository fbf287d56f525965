"""The steps that build a suite in a separate tree."""

import re
from pathlib import Path

from rigrun.base import files
from rigrun.config.explain import Explain
from rigrun.config.pipelines import Step
from rigrun.explain.git import Repository
from rigrun.plan.cell import Cell, Request
from rigrun.process.site import Local
from rigrun.schedule import capacity

_CACHE = "CMakeCache.txt"
_ENTRY = re.compile(r"^([\w.+-]+):([A-Z]+)=(.*)$", re.MULTILINE)


def named(cell: Cell, asked: Explain) -> tuple[Step, ...]:
    """The one that the user has given for this purpose."""
    build = asked.build or cell.suite.build
    return (Step(run=build),) if build else ()


def implied(request: Request, cell: Cell, origin: Repository) -> tuple[Step, ...]:
    """Those that seem to have made what the run tested."""
    setup = request.pipeline.setup if request.pipeline else ()
    here = isinstance(cell.site, Local)
    steps = tuple(step for step in setup if step.run and (here or not step.host))
    return steps or _as_cmake_did(cell, origin)


def _as_cmake_did(cell: Cell, origin: Repository) -> tuple[Step, ...]:
    """For a native suite in a build folder within the checkout: configure it alike, and build."""
    suite = cell.suite
    tested = suite.ctest.dir if suite.ctest else suite.gtest.binaries[0] if suite.gtest else None
    if tested is None:
        return ()
    path = Path(suite.cwd, cell.fill(tested)).resolve()
    inside = (folder for folder in (path, *path.parents) if folder.is_relative_to(origin.top))
    if not (folder := next((f for f in inside if (f / _CACHE).is_file()), None)):
        return ()
    entries = _ENTRY.findall(files.read_text(folder / _CACHE))
    values = {name: value for name, _, value in entries}
    options = [f"-D{n}:{kind}={v}" for n, kind, v in entries if kind not in ("INTERNAL", "STATIC")]
    source, generator = values.get("CMAKE_HOME_DIRECTORY", ""), values.get("CMAKE_GENERATOR", "")
    return (
        Step(run=("cmake", "-S", source, "-B", str(folder), "-G", generator, *options)),
        Step(run=("cmake", "--build", str(folder), "--parallel", str(capacity.cores()))),
    )
