"""What a separate tree needs besides the files of a commit: a build, and untracked files."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rigrun.base import commands, deadlines, files, text
from rigrun.config.explain import Explain
from rigrun.config.pipelines import Step
from rigrun.config.values import Env
from rigrun.envs.uv import Uv
from rigrun.explain.git import Repository
from rigrun.plan.cell import Cell, Request
from rigrun.process.site import CHORES, Local
from rigrun.results import journal
from rigrun.schedule import capacity

_CACHE = "CMakeCache.txt"
_ENTRY = re.compile(r"^([\w.+-]+):([A-Z]+)=(.*)$", re.MULTILINE)
_OF_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_NOT_COPIED = {*_OF_ENVIRONMENTS, _CACHE, "meson-private", "CACHEDIR.TAG", journal.NAME}
"""A folder that has one of these is not copied. A build folder would lead back to the checkout."""
_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Recipe:
    """One guess at what makes a tree fit to be tested."""

    build: tuple[Step, ...] = ()
    untracked: tuple[Path, ...] = ()
    """Files to copy from the checkout."""


def candidates(
    request: Request, cell: Cell, asked: Explain, origin: Repository
) -> Iterator[Recipe]:
    """The cheapest first. Files of the checkout come last, since they may be stale."""
    named = named_build(cell, asked)
    yield Recipe(named)
    implied = () if named else _implied_build(request, cell, origin)
    if implied:
        yield Recipe(implied)
    if untracked := worth_copying(origin):
        if implied:
            yield Recipe(implied, untracked)
        yield Recipe(named, untracked)


def named_build(cell: Cell, asked: Explain) -> tuple[Step, ...]:
    """The step that `--build` or the suite's `build` gives, if either does."""
    build = asked.build or cell.suite.build
    return (Step(run=build),) if build else ()


def _implied_build(request: Request, cell: Cell, origin: Repository) -> tuple[Step, ...]:
    """The steps that seem to have made what the run tested."""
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


def worth_copying(origin: Repository) -> tuple[Path, ...]:
    """The untracked files that tests may need, such as data: the smallest, up to a limit."""
    found: list[Path] = []
    for entry in origin.untracked:
        found += [entry] if entry.is_symlink() or not entry.is_dir() else _walk(entry)
    sizes = {path: path.lstat().st_size for path in found if path.is_symlink() or path.is_file()}
    chosen, total = [], 0
    for path in sorted(sizes, key=sizes.__getitem__):
        if (total := total + sizes[path]) <= _MOST_BYTES:
            chosen.append(path)
    return tuple(chosen)


def is_environment(folder: Path) -> bool:
    return any((folder / name).exists() for name in _OF_ENVIRONMENTS)


def _walk(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top):
        deadlines.check()
        if folder.endswith("/__pycache__") or not _NOT_COPIED.isdisjoint([*inner, *names]):
            inner.clear()
        else:
            inner[:] = [name for name in inner if name != ".git"]
            links = (name for name in inner if Path(folder, name).is_symlink())
            yield from (Path(folder, name) for name in (*names, *links) if name != ".git")
