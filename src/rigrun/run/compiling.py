"""Give a cell its compilers' caches, and tell its user when keeping them would pay."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.errors import MachineError
from rigrun.caches import activity, compilers, store
from rigrun.containers.container import SCRATCH_PREFIX
from rigrun.model.events import Note
from rigrun.model.run import Run
from rigrun.plan.cell import Cell, escape
from rigrun.process.site import InContainer
from rigrun.results.journal import Journal

_SHORTEST_SECONDS = 5
"""Less than this is not worth a note."""


@contextmanager
def cached(cell: Cell, journal: Journal) -> Iterator[Cell]:
    """The cell with the variables that `caches` calls for. Its tests are to run in this block."""
    began = time.time()
    with ExitStack() as stack:
        taken = None
        if cell.suite.caches:
            try:
                taken = stack.enter_context(store.taken(_key(cell), keep=_keeps(cell)))
                taken.damaged = True  # until the block is known to have ended well
                cell = _with_store(cell, taken, journal)
            except MachineError as error:
                journal.write(Note(f"--caches has no effect: {error}"))
        yield cell
        run = journal.as_ended()
        if taken:
            taken.damaged = any(case.fault for case in run.cases)
        if not _keeps(cell) and (note := _advice(cell, run, began)):
            journal.write(Note(note))


def _keeps(cell: Cell) -> bool:
    return cell.suite.caches == "keep"


def _key(cell: Cell) -> object:
    """All that compiled code depends on, besides the sources. The compilers check those."""
    python, env = cell.interpreter, cell.env
    devices = sorted({(device.model, device.driver) for device in cell.inventory.devices})
    image = cell.site.image if isinstance(cell.site, InContainer) else ""
    software = python.version, python.torch, python.compilers, cell.abi, image
    toolchain = [env.get(name) for name in compilers.TOOLCHAIN]
    return cell.suite.cwd, cell.name, software, devices or cell.inventory.model, toolchain


def _with_store(cell: Cell, taken: store.Store, journal: Journal) -> Cell:
    """Folders that the user has chosen stay, unless they are inherited and must be fresh."""
    ours = {name: str(taken.folder / folder) for name, folder in compilers.FOLDERS.items()}
    env = cell.env
    for name in (name for name in compilers.FOLDERS if env.get(name)):
        if name in cell.suite.env or (_keeps(cell) and SCRATCH_PREFIX not in env[name]):
            del ours[name]
            journal.write(Note(f"--caches leaves {name} at {env[name]}, as it was set", minor=True))
    ours |= {name: value for name, value in compilers.SETTINGS.items() if name not in env}
    added = {name: escape(value) for name, value in ours.items()}
    return dataclasses.replace(cell, suite=replace(cell.suite, env=cell.suite.env | added))


def _advice(cell: Cell, run: Run, began: float) -> str:
    """A note, if the tests that ran since `began` spent most of their time on kernels."""
    timed = [case for case in run.cases if case.start >= began]
    start = min((case.start for case in timed), default=0)
    end = max((case.start + case.seconds for case in timed), default=0)
    if end - start < _SHORTEST_SECONDS:
        return ""
    tuning = (run.observed.tuning_seconds or 0) / sum(case.seconds for case in timed)
    share = max(tuning, activity.seconds_compiling(cell.env, start, end) / (end - start))
    if share < 0.5:
        return ""
    return (
        f"kernels were being compiled or tuned for about {min(share, 1):.0%} of the tests'"
        f" {text.duration(round(end - start))}; --caches keep keeps that work for the next run"
    )
