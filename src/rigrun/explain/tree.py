"""A separate tree, in which a suite is built and tried while the user's checkout stays as it is."""

import dataclasses
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from rigrun.agent import relocated
from rigrun.agent.relocated import Relocation
from rigrun.base import deadlines, files, text
from rigrun.base.errors import MachineError
from rigrun.config.pipelines import Step
from rigrun.config.values import Env, variables
from rigrun.explain.git import REPOSITORY_VARIABLES, Repository
from rigrun.explain.recipes import Recipe, is_environment
from rigrun.plan.cell import Cell, escape
from rigrun.process import logs, shell
from rigrun.process.site import CHORES

T = TypeVar("T")


class Tree:
    """A clone of the user's repository in an empty `folder`, which the caller removes."""

    def __init__(self, origin: Repository, folder: Path, recipe: Recipe, cell: Cell) -> None:
        self.origin, self.recipe, self._folder = origin, recipe, folder.resolve()
        self.clone = origin.clone(self._folder / "tree" / origin.top.name)
        # Without a build, nothing would put what git does not track in the tree.
        kept = [] if recipe.build or recipe.untracked else origin.untracked
        programs = cell.env.get("PATH", "").split(os.pathsep)
        for path in map(Path, (cell.interpreter.path, *programs)):
            kept += filter(is_environment, path.parents)
        kept += [self._folder, CHORES.parent, files.cache_dir()]
        inside = [str(path) for path in map(Path.resolve, kept) if origin.top in path.parents]
        self._relocation = Relocation(str(origin.top), str(self.clone.top), inside)
        # A path within a text. The checkout's may have a space, or follow an option such as -I.
        top = re.escape(str(origin.top))
        self._path = re.compile(rf"(?:{top}|(?<![\w.}}-])/(?!/))[^\s:;,'\"]*")

    def check_out(self, commit: str) -> None:
        """What the last build made stays, if git ignores it, so that the next is quick."""
        self.clone.check_out(commit, self.origin, keep_ignored=bool(self.recipe.build))
        for path in self.recipe.untracked:
            if not os.path.lexists(self._in_clone(path)):
                self._copy(path)

    def take_changes(self) -> None:
        """Make the tracked files what they are in the checkout."""
        for path in (self.origin.top / name for name in self.origin.changed):
            if not self._in_clone(path).is_dir():
                self._in_clone(path).unlink(missing_ok=True)
            if path.is_symlink() or path.is_file():
                self._copy(path)

    def _in_clone(self, path: Path) -> Path:
        return self.clone.top / path.relative_to(self.origin.top)

    def _copy(self, path: Path) -> None:
        """A copy keeps its age, so that a build takes it for out of date."""
        with files.writing(copy := self._in_clone(path)):
            deadlines.check()
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                copy.symlink_to(self._relocation.moved(os.path.realpath(path)))
            else:
                shutil.copy2(path, copy)

    def moved(self, value: T) -> T:
        """A text, a record or a table, in which each path into the checkout is the tree's."""
        result: Any = value
        if isinstance(value, str):  # One that stays the same keeps its class, such as `Several`.
            if (changed := self._path.sub(lambda m: self._relocation.moved(m[0]), value)) != value:
                result = changed
        elif isinstance(value, tuple):
            result = tuple(map(self.moved, value))
        elif isinstance(value, dict):
            result = {key: self.moved(each) for key, each in value.items()}
        elif isinstance(value, msgspec.Struct):
            result = replace(value, **self.moved(msgspec.structs.asdict(value)))
        return cast("T", result)

    def enter(self, cell: Cell, root: str) -> Cell:
        """Build what is checked out, from the folder `root`, and give the cell that tests it."""
        suite = self.moved(cell.suite)
        suite = replace(suite, env={**self._inherited(cell), **suite.env})
        cell = dataclasses.replace(cell, suite=suite, flags=self.moved(cell.flags))
        python_path = filter(None, [self._write_hook(), cell.env.get("PYTHONPATH")])
        # Bytecode is known by its source's size and second, which two commits may share.
        env: Env = {"PYTHONDONTWRITEBYTECODE": "1"}
        env["PYTHONPATH"] = escape(os.pathsep.join(python_path))
        cell = dataclasses.replace(cell, suite=replace(suite, env={**suite.env, **env}))
        if self.recipe.build:
            cell = self._in_overlay(cell)
        for step in self.recipe.build:
            self._run(cell, self.moved(step), self.moved(root))
        if not Path(suite.cwd).is_dir():
            raise MachineError(f"it has no folder {os.path.relpath(suite.cwd, self.clone.top)}")
        return cell

    def _inherited(self, cell: Cell) -> Env:
        inherited = cell.site.inherited_env()
        moved = {k: escape(v) for k, v in self.moved(inherited).items() if v != inherited[k]}
        return {**moved, **dict.fromkeys(REPOSITORY_VARIABLES, False)}

    def _write_hook(self) -> str:
        with files.writing(folder := self._folder / "imports"):
            folder.mkdir(exist_ok=True)
            shutil.copyfile(relocated.__file__, folder / "sitecustomize.py")
            (folder / relocated.SETTINGS).write_text(json.dumps(vars(self._relocation)))
        return str(folder)

    def _in_overlay(self, cell: Cell) -> Cell:
        """A build such as `pip install -e .` must not change the user's environment."""
        folder = self._folder / "overlay"
        python = folder / "bin/python"
        if not folder.exists():
            self._run(cell, Step(run=("python", "-I", str(CHORES), "overlay", str(folder))), "/")
        env: Env = {"VIRTUAL_ENV": str(folder), "PIP_PYTHON": str(python), "UV_PYTHON": str(python)}
        env |= {"UV_PROJECT_ENVIRONMENT": str(folder), "PIP_USER": "0"}
        if path := cell.env.get("PATH"):
            scripts = (str(python.parent), str(Path(cell.interpreter.path).parent))
            env["PATH"] = escape(os.pathsep.join([*scripts, path]))
        return dataclasses.replace(
            cell,
            suite=replace(cell.suite, env={**cell.suite.env, **env}),
            interpreter=replace(cell.interpreter, path=str(python)),
        )

    def _run(self, cell: Cell, step: Step, root: str) -> None:
        own = variables(step.env)
        if isinstance(step.run, str):
            argv, own = shell.BASH, {**own, shell.SCRIPT: step.run}
        else:
            argv = tuple(cell.expand(step.run or ()))
        site = dataclasses.replace(cell.site, env={**cell.site.env, **cell.own_env, **own})
        command = shell.Command(argv, str(Path(root, step.cwd)), show=lambda _: None)
        with files.writing(log := self._folder / "build.log"):
            log.write_bytes(b"")
        ending = shell.run(command, site, cell.interpreter.path, log, deadlines.NEVER)
        deadlines.check()
        if ending.complaint:
            said = text.last_lines(logs.excerpt(log).strip(), 3)
            raise MachineError(f"the build {ending.complaint}" + (f": {said}" if said else ""))
