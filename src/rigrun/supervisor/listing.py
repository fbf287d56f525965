"""Find a cell's selection, and run nothing."""

from rigrun.plan.selection import Selection, select
from rigrun.runners.base import Runner
from rigrun.runners.context import Context
from rigrun.schedule.jobs import needs_of
from rigrun.schedule.scheduler import Capacity
from rigrun.supervisor.single import SingleWorker, only_worker


class Lister(SingleWorker):
    """Collects as a run would, on leased devices, since an import may start them."""

    selection: Selection
    """Set by `run`."""

    async def _test(self, context: Context, runner: Runner, room: Capacity) -> None:
        worker = only_worker(needs_of(self.cell.suite, len(context.devices)))
        found = await runner.collect([worker])
        self.selection = select(self.cell, found.tests, found.cases, self.history, found.root)
        await runner.finish()
