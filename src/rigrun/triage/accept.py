"""`known.accept`: write a run's new failures to the file of known failures."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import console, secrets, text
from rigrun.base.errors import UsageError
from rigrun.gate.known import Entry, Matcher
from rigrun.model import likeness
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.triage import known_file, reports

_MOST_LINES = 20


def accept(out: str, path: Path, reason: str) -> int:
    """Returns 1 if the run would still fail, for something that no entry can excuse."""
    if not (reason := text.shown(reason)).strip():
        raise UsageError("say why these failures are accepted, with --reason")
    runs = reports.read(out)
    groups: dict[str, dict[str, Entry]] = {}
    notes: list[str] = []
    obstacles = [obstacle for run in runs for obstacle in _obstacles(run)]
    with known_file.opened(path) as file:
        for run in runs:
            matcher = Matcher(file.entries, run.header)
            for case in filter(_can_be_excused, run.cases):
                if not matcher.excuses(case):
                    entry = _entry_for(case, run.header, reason)
                    cause = text.first_line(likeness.place(case) or entry.fails_with)
                    groups.setdefault(cause, {})[repr(entry)] = entry
                    notes += _remarks(case, run.header, matcher.find(case))
        file.add({cause: list(group.values()) for cause, group in groups.items()})

    causes = sorted(groups, key=lambda cause: -len(groups[cause]))
    for cause in causes[:_MOST_LINES]:
        console.say(f"{len(groups[cause]):>6,}  {cause}")
    if notes:
        console.say(text.sample([f"note: {note}" for note in notes], _MOST_LINES, "\n"), "yellow")
    for obstacle in obstacles:
        console.error(f"cannot be accepted: {obstacle}")
    if count := sum(map(len, groups.values())):
        failures, of = text.plural(count, "failure"), text.plural(len(groups), "cause")
        console.say(f"added {failures} of {of} to {path}")
    else:
        console.say(f"nothing to add to {path}")
    return 1 if obstacles else 0


def _can_be_excused(case: Case) -> bool:
    return case.bad and not (case.missing or case.uncollected) and bool(case.id.strip())


def _entry_for(case: Case, cell: Header, reason: str) -> Entry:
    """It names versions by their release, so that one from 2.11.1+cu128 holds for all of 2.11."""
    entry = Entry(
        test=secrets.mask(case.id),
        reason=reason,
        exact=True,
        crash=bool(case.fault) or case.in_teardown,
        fails_with=likeness.wording(case),
        fails_at=likeness.statements(case),
    )
    # The entry must also be found where only the JUnit file is left, which lacks the id.
    in_junit = replace(case, id=case.key)
    if not Matcher([entry], cell).find(in_junit):
        entry = replace(entry, test=text.shown(case.key))
    return replace(
        entry,
        suite=cell.suite or (),
        device=cell.device or (),
        python=reports.release(cell.python) or (),
        torch=reports.release(cell.torch) or (),
        abi=cell.abi,
        axes={**cell.axes},
    )


def _remarks(case: Case, cell: Header, earlier: Sequence[Entry]) -> Iterator[str]:
    if earlier:
        yield f"{case.id} has a second entry now, because {earlier[0].objection(case, cell)}"
    if case.phase in ("shared-teardown", "exit") or re.search(r" at 0x[0-9a-f]+", case.id):
        yield (
            f"the failure of {case.id} may come under another name in the next run;"
            " if so, remove `exact` from its entry and use a *"
        )


def _obstacles(run: Run) -> Iterator[str]:
    where = f" (in {run.header.cell})"
    for case in run.cases:
        if case.uncollected:
            yield f"{case.id}: {text.first_line(case.message)}{where}; mend it, or exclude the file"
        elif case.bad and not case.id.strip():
            yield f"a failed test has no name{where}"
    if missing := [case.id for case in run.cases if case.missing and not case.uncollected]:
        yield f"{text.plural(len(missing), 'test')} did not run{where}: {text.sample(missing)}"
    yield from (text.first_line(problem.text) + where for problem in reports.problems(run))
