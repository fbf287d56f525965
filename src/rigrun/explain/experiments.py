"""Take one cell's failures through the experiments, from the cheapest, within the time limit."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rigrun.base import console, deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.explain import Explain
from rigrun.explain import commits, kernels, processes, versions
from rigrun.explain.failures import OUT_OF_TIME, Failure, could_not_try, remarked
from rigrun.explain.forks import ForkTrials
from rigrun.explain.lab import Lab, conduct
from rigrun.explain.trials import Subject
from rigrun.model.explanation import Cause, Explanation
from rigrun.plan import cell as planning
from rigrun.plan.cell import Request

_WORTH_STARTING = 20
"""Seconds. With many failures, it is better to explain some than to begin on all."""
_FOR_A_GROUP = 15
"""Seconds in which to see whether failures with the same words have the same cause."""


def explain(request: Request, failures: Sequence[Failure], asked: Explain) -> list[Explanation]:
    """An explanation for each failure, and for alike ones that need it, within the time limit.

    `request` is the one that the cell ran from, with a temporary folder as its `parent`.
    """
    experiments = _Experiments(request, failures, asked)
    with experiments.step(failures):
        experiments.run()
    return list(experiments.found.values())


class _Experiments:
    """The experiments on one cell, in their order and each with its share of the time.

    `found` is true to the trials so far, so that any step may be cut short.
    """

    def __init__(self, request: Request, failures: Sequence[Failure], asked: Explain) -> None:
        self.found = {failure: failure.unexplained for failure in failures}
        self._request, self._asked = request, asked
        self._in_lab: dict[Failure, ForkTrials] = {}
        self._files: processes.Files = {}

    def run(self) -> None:
        if self._request.suite.nodes > 1:
            raise UsageError("trials run on one machine, and this suite needs several")
        cell, failures = planning.make(self._request), list(self.found)
        bisects = self._asked.good or self._asked.good_torch

        for failure in failures:
            with self.step([failure], share=0.5):
                self.found.update(kernels.sanitized(cell, failure))
        if not (failures := self._with("unknown")):
            return

        with self.step(failures, share=0.5 if bisects else 0.85):
            env, devices = processes.as_in_the_run(failures[0]), processes.widest(failures)
            conduct(cell, self._in_forks, env=env, devices=devices)

        for failure in self._with("unknown", "broken", "flaky"):
            with self.step([failure], share=0.5):
                self.found.update(kernels.blocking(cell, failure))

        passing = [f for f, each in self._in_lab.items() if each.alone.always_passes]
        passing = [failure for failure in passing if self.found[failure].cause == "unknown"]
        if doubtful := {f: self.found[f] for f in (*self._with("broken"), *passing)}:
            console.say(f"trying {text.plural(len(doubtful), 'test')} in new processes")
            with self.step(list(doubtful), share=0.3 if bisects else 0.5):
                self.found.update(processes.by_chance(cell, doubtful))

        with self.step(broken := self._with("broken"), share=0.3 if bisects else 1):
            self.found.update(processes.polluted(cell, self._files, broken))

        # A test that passes at the good commit with this torch is broken by a commit.
        if self._asked.good and (broken := self._with("broken")):
            with self.step(broken, share=0.6 if self._asked.good_torch else 1):
                so_far = {failure: self.found[failure] for failure in broken}
                self.found.update(commits.blame(self._request, cell, so_far, self._asked))

        if self._asked.good_torch and (broken := self._with("broken")):
            with self.step(broken):
                so_far = {failure: self.found[failure] for failure in broken}
                self.found.update(versions.blame(self._request, cell, so_far, self._asked))

    def _in_forks(self, lab: Lab) -> None:
        self._files = processes.files_of(lab)
        self._take_turns(lab, failures := self._with("unknown"))
        others: list[Failure] = []
        for failure in failures:
            with self.step([], share=0.3, most=_FOR_A_GROUP):
                if not self._stands_for_its_group(lab, failure):
                    others += failure.some_alike
        self._take_turns(lab, others)

    def _take_turns(self, lab: Lab, failures: Sequence[Failure]) -> None:
        """Give each failure one stage of its trials at a time, starting with the quickest test.

        A stage that ran out of time is `late`. It is tried again at the end, if it can then have
        half as much time again as it had.
        """
        waiting = sorted(failures, key=lambda failure: failure.case.seconds)
        self._in_lab |= {each: ForkTrials(Subject(lab, each)) for each in failures}
        self.found |= {failure: self._in_lab[failure].found for failure in failures}
        late: dict[Failure, float] = {}
        while (waiting or late) and (left := deadlines.limit().left) > 0:
            if waiting:
                failure, had = waiting.pop(0), 0.0
                seconds = 2 * left / (len(waiting) + len(late) + 2)
            else:
                had = late.pop(failure := next(iter(late)))
                seconds = 2 * left / (len(late) + 2)
            seconds = max(seconds, min(left / 4, _WORTH_STARTING))
            if seconds < 1.5 * had:
                continue
            trials = self._in_lab[failure]
            with self.step([failure], most=seconds):
                if not trials.alone.cases:
                    console.say(f"trying {failure.case.id}")
                try:
                    trials.advance()
                    if not trials.is_over:
                        waiting.append(failure)
                except deadlines.OutOfTime:
                    late[failure] = seconds
                self.found[failure] = trials.found

    def _stands_for_its_group(self, lab: Lab, failure: Failure) -> bool:
        """Whether a first look at others that failed with the same words gives the same cause."""
        own = self.found[failure]
        for other in failure.some_alike:
            (trials := ForkTrials(Subject(lab, other))).advance()
            found = trials.found
            if (own.cause, found.cause) == ("flaky", "unknown"):
                continue
            same_culprit = found.culprit == own.culprit or own.cause == "crowded"
            if found.cause != own.cause or not same_culprit:
                return False
        return True

    def _with(self, *causes: Cause) -> list[Failure]:
        return [failure for failure, found in self.found.items() if found.cause in causes]

    @contextmanager
    def step(
        self, failures: Sequence[Failure], *, share: float = 1, most: float = math.inf
    ) -> Iterator[None]:
        """Give a block its share of the time that is left. What stops it joins the evidence."""
        seconds = min(deadlines.limit().left * share, most)
        limit = Deadline(time.monotonic() + seconds, "the time ran out")
        try:
            with deadlines.within(limit):
                yield
        except deadlines.OutOfTime:
            self._remark(failures, OUT_OF_TIME)
        except (MachineError, UsageError) as error:
            self._remark(failures, could_not_try(str(error)))

    def _remark(self, failures: Sequence[Failure], remark: str) -> None:
        for failure in failures:
            if self.found[failure].cause in ("unknown", "broken"):
                self.found[failure] = remarked(self.found[failure], remark)
