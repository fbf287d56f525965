"""The steps that build a suite in a separate tree."""

import json
import re
import shlex
from pathlib import Path

from rigrun.base import commands, files, text
from rigrun.config.explain import Explain
from rigrun.config.pipelines import Step
from rigrun.config.values import Env
from rigrun.envs.uv import Uv
from rigrun.explain.git import Repository
from rigrun.plan.cell import Cell, Request
from rigrun.process.site import CHORES, Local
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
    return steps or _as_cmake_did(cell, origin) or _as_installed(cell, origin)


def _as_installed(cell: Cell, origin: Repository) -> tuple[Step, ...]:
    """For the projects that were installed from the checkout: install them again."""
    from uv import find_uv_bin

    argv = cell.site.command(cell.interpreter.path, "-I", str(CHORES), "projects")
    said = commands.ask(argv, timeout=120, env=cell.site.client_env()).stdout
    projects = json.loads(text.last_lines(said, 1))
    words = [
        word
        for folder, editable in projects.items()
        if Path(folder).resolve().is_relative_to(origin.top)
        for word in (("-e", folder) if editable else (folder,))
    ]
    if not words:
        return ()
    # A managed environment has no pip, and a container has no uv.
    tool = [find_uv_bin(), "--no-cache"] if isinstance(cell.site, Local) else ["python", "-m"]
    install = shlex.join([*tool, "pip", "install", "--no-deps", "--force-reinstall", *words])
    mirrors = Uv(origin.top, origin.top, cell.env).with_pips_settings().env
    env: Env = {name: value for name, value in mirrors.items() if name not in cell.env}
    # An extension must be built against this torch. Other projects may need their build tools.
    return (Step(run=f"{install} --no-build-isolation || {install}", env=env),)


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
