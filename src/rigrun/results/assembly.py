"""Put a journal's events together into a run, as they happen or from the file."""

from collections import Counter

import msgspec
from msgspec.structs import replace

from rigrun.base import text
from rigrun.model.case import Case, Test
from rigrun.model.events import (
    Abandoned,
    Ended,
    Event,
    Finished,
    Header,
    Merged,
    Note,
    Observed,
    Planned,
    Selected,
    Skipped,
)
from rigrun.model.problem import Problem
from rigrun.model.run import Run

_NO_END = Problem("the run was killed, or is still going: its journal has no end")

# Characters of text that a run keeps in memory. The journal and the logs have the rest.
_FAILURE_BUDGET = 64 << 20
_OTHER_BUDGET = 16 << 20
_SHORT_TEXT = 160


class Assembly:
    """In the run that it gives, every selected test and every planned suite is accounted for."""

    def __init__(self, header: Header, folder: str) -> None:
        self.problems: list[Problem] = []
        self.waiting: list[str] = []
        """The planned suites that have not finished."""
        self._run = Run(header, folder=folder, regressions=())
        self._cases: list[Case] = []
        self._notes: list[Note] = []
        self._abandoned: Problem | None = None
        self._ended: Ended | None = None
        self._budgets = {True: _FAILURE_BUDGET, False: _OTHER_BUDGET}

    def add(self, event: Event) -> None:
        run = self._run
        match event:
            case Case():
                self._cases.append(self._within_budget(event))
            case Note():
                self._notes.append(event)
            case Problem() if event not in self.problems:
                self.problems.append(event)
            case Selected():
                self._run = replace(run, selected=event)
            case Observed():
                news = {k: v for k, v in msgspec.structs.asdict(event).items() if v is not None}
                self._run = replace(run, observed=replace(run.observed, **news))
            case Planned(suites):
                self.waiting += suites
            case Finished(suite, runs):
                if suite in self.waiting:
                    self.waiting.remove(suite)
                self._run = replace(run, parts=(*run.parts, *runs))
            case Abandoned(why):
                self._abandoned = why
            case Skipped():
                self._run = replace(run, skipped=True)
            case Merged(runs):
                self._run = replace(run, replaces=(*run.replaces, *runs))
            case Ended():
                self._ended = event

    def _within_budget(self, case: Case) -> Case:
        """Failures have a budget of their own, which passing tests' output cannot use up."""
        size = len(case.message) + len(case.detail) + len(case.output)
        if size <= _SHORT_TEXT:
            return case
        if size <= self._budgets[case.bad]:
            self._budgets[case.bad] -= size
            return case
        detail = "[... cut; the log and the journal have it ...]" if case.detail else ""
        return replace(case, message=text.head(case.message, _SHORT_TEXT), detail=detail, output="")

    def run(self, ended_after: float | None = None) -> Run:
        """The run so far. With `ended_after`, as it is if it ends now, after so many seconds."""
        ended = self._ended if ended_after is None else Ended(ended_after)
        problems = [*self.problems] if ended else [*self.problems, _NO_END]
        cases = self._accounted()
        if self.waiting:
            unfinished = Problem(f"{', '.join(self.waiting)} did not run, or did not finish")
            problems.append(self._abandoned or unfinished)
            flow = self._run.header.cell
            cases += [Test(s, flow, s).not_run("see the run's problems") for s in self.waiting]
        for index, excuse in ended.excuses.items() if ended else ():
            if 0 <= index < len(cases):
                cases[index] = replace(cases[index], excuse=excuse)
        return replace(
            self._run,
            selected=replace(self._run.selected, tests=[]),
            cases=cases,
            notes=[*self._notes],
            problems=problems,
            seconds=ended.seconds if ended else 0,
            regressions=ended.regressions if ended else (),
        )

    def _accounted(self) -> list[Case]:
        """The cases in the order of the selection, with one for each test that has none."""
        cases, selected = list(self._cases), self._run.selected.tests
        answered = Counter(case.parent or case.id for case in cases)
        for names in selected:
            if answered[names[0]]:
                answered[names[0]] -= 1
            else:
                cases.append(Test(*names).not_run("the run ended first"))
        order = {names[0]: index for index, names in enumerate(selected)}
        return sorted(cases, key=lambda case: order.get(case.parent or case.id, -1))
