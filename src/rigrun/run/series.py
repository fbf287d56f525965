"""One flow across several calls. Nox calls each session by itself, with nothing around them all."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from rigrun.base import deadlines, text
from rigrun.config.flags import RunFlags
from rigrun.gate.summary import Report
from rigrun.model.events import Planned
from rigrun.model.problem import decisive
from rigrun.plan.cell import Request, output_root
from rigrun.run import flow, suites
from rigrun.run.flow import Flow
from rigrun.supervisor.pool import Pool


class Series:
    """Starts a flow when the first of several sessions runs, and ends it with the last."""

    def __init__(self) -> None:
        self._flow: Flow | None = None
        self._held = ExitStack()
        self._planned: set[str] = set()
        self._reports: dict[str, Report] = {}
        self._ahead: dict[str, Report | None] = {}
        """Of the sessions that have run before nox has come to them."""

    def run(
        self, names: Sequence[str], flags: RunFlags, requests: Mapping[str, Callable[[], Request]]
    ) -> int:
        """Run the first session in `requests`, one of `names`, and return its exit code.

        The others run at the same time. When their turn comes, they only give their exit codes.
        """
        several, name = self._joined(names, flags), next(iter(requests))

        def run_one(name: str, pool: Pool | None = None) -> Report | None:
            return several.run(
                name, lambda: suites.execute([several.adopt(requests[name]())], pool)
            )

        if name in self._ahead:
            pass
        elif len(requests) > 1:
            self._ahead = several.overlap({each: partial(run_one, each) for each in requests})
        else:
            self._ahead = {name: run_one(name)}
        if not (report := self._ahead.pop(name)):
            return several.cause.exit_code if several.cause else 1
        self._reports[name] = report
        return report.summary.exit_code

    def _joined(self, names: Sequence[str], flags: RunFlags) -> Flow:
        """`session.notify` can add to `names` at any time, even when the flow has ended."""
        earlier = {} if self._flow else self._reports
        if not self._flow:
            root, title = output_root(flags), text.sample(names, 3, ",")
            self._flow = self._held.enter_context(flow.start(title, flags, root, root / "nox"))
            self._planned = set()
        if added := tuple(name for name in names if name not in self._planned):
            self._planned.update(added)
            self._flow.journal.write(Planned(added))
        for name, report in earlier.items():
            self._flow.add(name, report.parts)
        return self._flow

    def end(self) -> int:
        """Write the merged reports. The exit code is that of a problem which arose only now."""
        several, self._flow = self._flow, None
        if not several:
            return 0
        with self._held, deadlines.cleaning_up():
            before = len(several.journal.assembly.problems)
            several.end()
        problem = decisive(several.journal.assembly.problems[before:])
        return problem.exit_code if problem else 0
