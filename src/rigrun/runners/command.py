"""The command runner: one command is one test, unless it writes a JUnit report."""

import re
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import files
from rigrun.model.case import Case, Outcome, Test
from rigrun.process import logs
from rigrun.process.mailbox import Mailbox, Overdue, Process
from rigrun.process.messages import Result
from rigrun.results import junit_in
from rigrun.runners.attempt import Attempt
from rigrun.runners.base import Collection
from rigrun.runners.context import Context, log_name
from rigrun.schedule.assignment import Assignment
from rigrun.schedule.scheduler import Worker

Stamps = dict[Path, tuple[int, int, int]]
"""Each file's inode, time and size, which tell whether the command has written it."""


class CommandRunner:
    """Runs the command on each rank, and then checks `junit`, `expect` and `files`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._suite = context.cell.suite

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        suite = self._suite
        if not (suite.junit or suite.expect or suite.files):
            self._context.note("exit status only: set junit, expect or files to check that it ran")
        # Two runs of one command would write the same files.
        return Collection([Test(suite.name, suite.name, suite.name)], one_round_at_a_time=True)

    async def work(self, assignment: Assignment) -> None:
        context, suite = self._context, self._suite
        for test in assignment.take():
            assignment.begin(test.id)
            before = {pattern: self._stamps(pattern) for pattern in self._required()}
            argv = context.cell.expand([*(suite.command or ()), *context.cell.flags.args])
            ranks = Mailbox(
                [
                    context.spawn(argv, env, f"command-{log_name(assignment.worker, rank)}")
                    for rank, env in enumerate(context.envs(assignment.worker))
                ]
            )
            attempt = await self._follow(Attempt(test, ranks, context.test_deadline(test)))
            case = context.place(attempt.case(), assignment.worker, ranks, attempt.began)
            assignment.report(*self._judge(case, ranks.processes, before))

    async def _follow(self, attempt: Attempt) -> Attempt:
        grace = None
        try:
            while not attempt.complete:
                deadline = attempt.deadline.or_sooner(grace or attempt.deadline)
                process, _ = await attempt.ranks.receive(deadline, self._suite.silence)
                assert process.exit is not None
                if process.exit.status < 0:
                    attempt.died(process)
                elif process.exit.status:
                    outcome: Outcome = "failed"
                    if process.exit.error:
                        outcome, attempt.fault = "errored", "not-run"
                    failure = Result(attempt.test.id, outcome, process.fate, failed_at=time.time())
                    attempt.add(process, failure)
                else:
                    attempt.add(process, Result(attempt.test.id, "passed"))
                grace = grace or attempt.grace()
        except Overdue as overdue:
            ends = attempt.ranks.written()
            await self._context.agents.kill(attempt.ranks, unwind=True)
            attempt.stopped(str(overdue), ends, Path(self._suite.cwd))
        return attempt

    def _required(self) -> list[str]:
        return [*self._suite.files, *filter(None, [self._suite.junit])]

    def _stamps(self, pattern: str) -> Stamps:
        paths = files.expand(self._context.cell.fill(pattern), Path(self._suite.cwd))
        inside = (path.rglob("*") if path.is_dir() else () for path in paths)
        stats = {path: path.stat() for path in chain(paths, *inside) if path.exists()}
        return {path: (s.st_ino, s.st_mtime_ns, s.st_size) for path, s in stats.items()}

    def _judge(
        self, case: Case, processes: Sequence[Process], before: dict[str, Stamps]
    ) -> tuple[Case, list[Case]]:
        """The command's case, failed if evidence is lacking, and the cases to report for it."""
        suite, doubts, parts = self._suite, [], []
        for pattern, earlier in before.items():
            now = self._stamps(pattern)
            written = [path for path, stamp in now.items() if earlier.get(path) != stamp]
            if not written:
                doubts.append(
                    f"{pattern} " + ("is left from an earlier run" if now else "is missing")
                )
            if pattern != suite.junit:
                continue
            for path in filter(Path.is_file, written):
                for run in junit_in.read(path):
                    doubts += [problem.text for problem in run.problems]
                    parts += [
                        replace(part, parent=case.id, logs=case.logs, excuse=None)
                        for part in run.cases
                    ]
        expected = re.compile(suite.expect, re.MULTILINE) if suite.expect else None
        if expected and not any(logs.search(process.log, expected) for process in processes):
            doubts.append(f"its output does not match {suite.expect!r}")

        reported_failure = any(part.bad for part in parts)
        if parts and not case.fault and case.bad != reported_failure:
            doubts.append(
                "its report " + ("has failures" if reported_failure else "has no failure")
            )
        elif parts and any(process.exit and process.exit.status > 128 for process in processes):
            doubts.append("that is how a shell reports a signal, so its report may be incomplete")
        if doubts:
            message = f"{case.message or 'exited with status 0'}, but {'; '.join(doubts)}"
            case = replace(case, outcome=case.outcome if case.bad else "failed", message=message)
        # The report speaks for the command, unless something went wrong that it does not tell.
        return case, [*parts, case] if parts and (doubts or case.fault) else parts

    async def finish(self) -> None: ...
