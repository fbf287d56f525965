"""Keep as many of a cell's workers going as there is room for, until each test has its case."""

import asyncio
import math
from collections.abc import Iterable
from typing import Any

from rigrun.base.decisions import log
from rigrun.model.problem import Problem
from rigrun.runners.base import CannotStart, Runner
from rigrun.runners.context import Context
from rigrun.schedule.assignment import Assignment, assign
from rigrun.schedule.dispatcher import Dispatcher
from rigrun.supervisor.gauge import Gauge
from rigrun.supervisor.supply import Supply

_LOOK_SECONDS = 0.1
"""Room may come from another cell, and work from a second run, without any worker ending here."""


async def run(
    context: Context, runner: Runner, dispatcher: Dispatcher, supply: Supply, gauge: Gauge
) -> None:
    tasks: dict[asyncio.Task[None], Assignment] = {}
    if math.isfinite(context.deadline.at):
        # This fires just before the running tests' own deadlines, so none of them is retried.
        late = Problem(context.deadline.why)
        asyncio.get_running_loop().call_at(context.deadline.at - 0.01, dispatcher.stop, late)
    try:
        supply.end_start_up()
        while True:
            gauge.apply(dispatcher, tasks.values())
            if not dispatcher.stopped:
                await supply.provide(dispatcher)
            for assignment in assign(dispatcher):
                assignment.devices = context.labels(assignment.worker)
                tasks[asyncio.ensure_future(_work(runner, assignment))] = assignment
            supply.give_back_the_surplus(dispatcher)
            over = dispatcher.stopped or not (dispatcher.unanswered or dispatcher.repeats_all)
            if over and not any(each.worker.has_worked for each in tasks.values()):
                return
            if not tasks:
                if not dispatcher.scheduler.waiting_needs():
                    return
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            first = asyncio.FIRST_COMPLETED
            for task in (await asyncio.wait(tasks, timeout=_LOOK_SECONDS, return_when=first))[0]:
                del tasks[task]
                task.result()
    finally:
        await cancel(tasks)
        dispatcher.close()


async def _work(runner: Runner, assignment: Assignment) -> None:
    worker = assignment.worker
    log.info("worker %d starts with %s", worker.number, worker.needs)
    try:
        await runner.work(assignment)
    except CannotStart as error:
        log.warning("worker %d could not start: %s", worker.number, error.what)
        assignment.close(str(error), error.output, error.logs)
    except BaseException as error:
        # A worker that was cancelled before it worked was only surplus. Any other ends the run.
        if isinstance(error, Exception) or worker.has_worked:
            assignment.dispatcher.stopped = True
        assignment.close("interrupted: the run was stopped" if assignment.running else "")
        raise
    else:
        assignment.close()


async def cancel(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
