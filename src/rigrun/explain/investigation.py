"""Take one cell's failures through the experiments, from the cheapest, within the time limit."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from rigrun.base import console, deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.explain import Explain
from rigrun.explain import commits, forks, kernels, processes, versions
from rigrun.explain.failures import Failure
from rigrun.explain.lab import Lab, conduct
from rigrun.explain.trials import Subject, Tally
from rigrun.model.explanation import Cause, Explanation
from rigrun.plan import cell as planning
from rigrun.plan.cell import Request

_WORTH_STARTING = 20
"""Seconds. With many failures, it is better to explain some than to begin on all."""


def explain(request: Request, failures: Sequence[Failure], asked: Explain) -> list[Explanation]:
    """One explanation for each failure, by the time limit of the caller's block.

    `request` is the one that the cell ran from, with a temporary folder as its `parent`.
    """
    investigation = Investigation(request, failures, asked)
    with investigation.step(failures, share=1):
        investigation.run()
    return [investigation.found[failure] for failure in failures]


class Investigation:
    """`found` is true to the trials so far, so that any step may be cut short."""

    def __init__(self, request: Request, failures: Sequence[Failure], asked: Explain) -> None:
        self.found = {failure: failure.unexplained for failure in failures}
        self._request, self._asked = request, asked
        self._alone = {failure: Tally(failure.case) for failure in failures}
        self._files: processes.Files = {}

    def run(self) -> None:
        if self._request.suite.nodes > 1:
            raise UsageError("trials run on one machine, and this suite needs several")
        cell, failures = planning.make(self._request), list(self.found)
        looks_back = self._asked.good or self._asked.good_torch

        for failure in failures:
            with self.step([failure], share=0.5):
                self.found.update(kernels.sanitized(cell, failure))
        if not (failures := self._with("unknown")):
            return

        with self.step(failures, share=0.5 if looks_back else 0.85):
            env, devices = processes.as_in_the_run(failures[0]), processes.widest(failures)
            conduct(cell, self._in_forks, env=env, devices=devices)

        for failure in self._with("unknown", "broken", "flaky"):
            with self.step([failure], share=0.5):
                self.found.update(kernels.blocking(cell, failure))

        passing = [f for f in self._with("unknown") if self._alone[f].always_passes]
        if doubtful := {f: self.found[f] for f in (*self._with("broken"), *passing)}:
            console.say(f"trying {text.plural(len(doubtful), 'test')} in new processes")
            with self.step(list(doubtful), share=0.3 if looks_back else 0.5):
                self.found.update(processes.by_chance(cell, doubtful))

        with self.step(broken := self._with("broken"), share=0.3 if looks_back else 1):
            self.found.update(processes.polluted(cell, self._files, broken))

        # A test that passes at the good commit with this torch is broken by a commit.
        if self._asked.good and (broken := self._with("broken")):
            with self.step(broken, share=0.6 if self._asked.good_torch else 1):
                so_far = {failure: self.found[failure] for failure in broken}
                self.found.update(commits.blame(self._request, cell, so_far, self._asked))

        if self._asked.good_torch and (broken := self._with("broken")):
            with self.step(broken, share=1):
                so_far = {failure: self.found[failure] for failure in broken}
                self.found.update(versions.blame(self._request, cell, so_far, self._asked))

    def _in_forks(self, lab: Lab) -> None:
        self._files = processes.files_of(lab)
        waiting = sorted(self._with("unknown"), key=lambda failure: failure.case.seconds)
        had = dict.fromkeys(waiting, 0.0)
        # The quickest go first. What is left in the end goes to those that ran out of time.
        while waiting:
            failure, left = waiting.pop(0), deadlines.limit().left
            seconds = max(2 * left / (len(waiting) + 2), min(left / 2, _WORTH_STARTING))
            if seconds < 2 * had[failure]:
                continue
            had[failure] = seconds
            with self.step([failure], share=seconds / left):
                console.say(f"trying {failure.case.id}, with {len(waiting):,} more to go")
                self.found[failure] = forks.examine(Subject(lab, failure), self._alone[failure])
            if left > 0 and forks.OUT_OF_TIME in self.found[failure].evidence:
                waiting.append(failure)

    def _with(self, *causes: Cause) -> list[Failure]:
        return [failure for failure, found in self.found.items() if found.cause in causes]

    @contextmanager
    def step(self, failures: Sequence[Failure], *, share: float) -> Iterator[None]:
        """Give a block its share of the time that is left. What stops it joins the evidence."""
        limit = Deadline(time.monotonic() + deadlines.limit().left * share, "the time ran out")
        try:
            with deadlines.within(limit):
                yield
        except deadlines.OutOfTime:
            self._remark(failures, forks.OUT_OF_TIME)
        except (MachineError, UsageError) as error:
            self._remark(failures, f"A trial could not be made: {text.first_line(str(error))}")

    def _remark(self, failures: Sequence[Failure], remark: str) -> None:
        for failure in failures:
            found = self.found[failure]
            if found.cause in ("unknown", "broken") and remark not in found.evidence:
                self.found[failure] = replace(found, evidence=(*found.evidence, remark))
