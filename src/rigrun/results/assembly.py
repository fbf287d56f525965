"""Put a journal's events together into a run, as they happen or from the file."""

from collections import Counter

import msgspec
from msgspec.structs import replace

from rigrun.model.budget import TextBudget, short
from rigrun.model.case import Case, Test
from rigrun.model.events import (
    Abandoned,
    Attempted,
    Described,
    Ended,
    Event,
    Finished,
    Header,
    Linked,
    Marked,
    Merged,
    Note,
    Observed,
    Planned,
    Printed,
    Selected,
    Skipped,
)
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.model.span import Span

_NO_END = Problem("the run was killed, or is still going: its journal has no end")

# Characters of text that a run keeps in memory. The journal and the logs have the rest.
_FAILURE_BUDGET = 64 << 20
_OTHER_BUDGET = 32 << 20


def _described(run: Run, more: Described) -> Run:
    known, command = run.described, run.header.command
    if more.args and command:
        command = (*command, *(() if "--" in command else ("--",)), *more.args)
    known = Described(
        more.suite_name or known.suite_name,
        known.properties + more.properties,
        passing_output=more.passing_output or known.passing_output,
        hash_seed=more.hash_seed or known.hash_seed,
    )
    return replace(run, described=known, header=replace(run.header, command=command))


class Assembly:
    """In the run that it gives, every selected test and every planned suite is accounted for."""

    def __init__(self, header: Header, folder: str) -> None:
        self.problems: list[Problem] = []
        self.waiting: list[str] = []
        """The planned suites that have not finished."""
        self._run = Run(header, folder=folder, regressions=())
        self._cases: list[Case] = []
        self._attempts: list[Case] = []
        self._spans: list[Span] = []
        self._notes: list[Note] = []
        self._abandoned: Problem | None = None
        self._ended: Ended | None = None
        self._for_failures = TextBudget(_FAILURE_BUDGET)
        self._for_others = TextBudget(_OTHER_BUDGET)

    def add(self, event: Event) -> None:
        run = self._run
        match event:
            case Case():
                self._cases.append(self._within_budget(event))
            case Attempted(case):
                self._attempts.append(self._within_budget(case))
            case Span():
                self._spans.append(event)
            case Note():
                whole = self._for_others.affords(len(event.text))
                self._notes.append(event if whole else replace(event, text=short(event.text)))
            case Problem() if event not in self.problems:
                whole = self._for_failures.affords(len(event.text) + len(event.output))
                brief = replace(event, text=short(event.text), output="")
                self.problems.append(event if whole else brief)
            case Linked(path):
                self._run = replace(run, linked=(*run.linked, path))
            case Selected():
                self._run = replace(
                    run, selected=replace(event, junit=event.junit or run.selected.junit)
                )
            case Printed(words):
                kept = words if self._for_others.affords(len(words)) else short(words)
                self._run = replace(run, printed=(*run.printed, kept))
            case Described():
                self._run = _described(run, event)
            case Observed():
                news = {k: v for k, v in msgspec.structs.asdict(event).items() if v is not None}
                self._run = replace(run, observed=replace(run.observed, **news))
            case Marked(marks):
                self._cases = [
                    replace(case, history=marks[case.id]) if case.bad and case.id in marks else case
                    for case in self._cases
                ]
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
        return (self._for_failures if case.bad else self._for_others).fit(case)

    def run(self, ended_after: float | None = None) -> Run:
        """The run so far. With `ended_after`, as it is if it ends now, after so many seconds."""
        ended = self._ended if ended_after is None else Ended(ended_after)
        problems = [*self.problems] if ended else [*self.problems, _NO_END]
        cases = self._accounted()
        for place, excuse in ended.excuses.items() if ended else ():
            if 0 <= place < len(cases):
                cases[place] = replace(cases[place], excuse=excuse)
        cases = [cases[place] for place in self._in_order(cases)]
        if self.waiting:
            unfinished = Problem(f"{', '.join(self.waiting)} did not run, or did not finish")
            problems.append(self._abandoned or unfinished)
            flow = self._run.header.cell
            cases += [Test(s, flow, s).not_run("see the run's problems") for s in self.waiting]
        return replace(
            self._run,
            selected=replace(self._run.selected, tests=[]),
            cases=cases,
            attempts=[*self._attempts],
            spans=[*self._spans],
            notes=[*self._notes],
            problems=problems,
            seconds=ended.seconds if ended else 0,
            regressions=ended.regressions if ended else (),
        )

    def places(self) -> list[int]:
        """For each of the run's cases, its place among the journal's."""
        return self._in_order(self._accounted())

    def _accounted(self) -> list[Case]:
        """The cases as they came, and then one for each selected test that has none."""
        cases = list(self._cases)
        answered = Counter(case.parent or case.id for case in cases)
        for names in self._run.selected.tests:
            if answered[names[0]]:
                answered[names[0]] -= 1
            else:
                cases.append(Test(*names).not_run("the run ended first"))
        return cases

    def _in_order(self, cases: list[Case]) -> list[int]:
        """The cases' places, in the order of the selection."""
        order = {names[0]: index for index, names in enumerate(self._run.selected.tests)}
        return sorted(
            range(len(cases)), key=lambda n: order.get(cases[n].parent or cases[n].id, -1)
        )
