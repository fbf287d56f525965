"""The Invoke front door. Tasks parse, call one function, and import it only when they run."""

import sys

from invoke import Collection, Exit

from rigrun.base import console
from rigrun.base.errors import RigrunError
from rigrun.config.load import load
from rigrun.tasks import (
    ci,
    container,
    debug,
    devices,
    explain,
    flag_values,
    history,
    known,
    logs,
    project,
    report,
    running,
)

__all__ = ["collection"]


def collection(module: str | None = None) -> Collection:
    """Every rigrun task. A project's tasks.py needs only `ns = rigrun.tasks.collection()`.

    Given its `__name__`, the tasks that it has defined so far are kept, and win a clash of names.
    """
    flag_values.teach_invoke()
    ours = _ours()
    if module is None:
        return ours
    theirs = Collection.from_module(sys.modules[module])
    taken = {*theirs.tasks, *theirs.collections}
    for name in ours.tasks.keys() - taken:
        theirs.add_task(ours.tasks[name], name)
    for name in ours.collections.keys() - taken:
        theirs.add_collection(ours.collections[name], name)
    return theirs


def _ours() -> Collection:
    try:
        config = ci.checked(load())
        pipelines, debugging = ci.collection(config), debug.task_for(config)
    except RigrunError as error:
        raise Exit(console.inert(f"rigrun: {error}"), error.exit_code) from None
    return Collection(
        running.pytest,
        running.run,
        debugging,
        explain.explain,
        project.init,
        project.doctor,
        ci=pipelines,
        container=Collection(container.start, container.exec_, container.stop, container.reap),
        devices=Collection(devices.list_, devices.wait),
        known=Collection(known.accept, known.prune),
        history=Collection(history.show),
        logs=Collection(logs.upload),
        report=Collection(report.gate, report.diff),
    )
