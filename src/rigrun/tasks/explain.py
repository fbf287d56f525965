"""`rigrun explain`."""

import tempfile
from pathlib import Path
from typing import Annotated

from rigrun.config.explain import Explain
from rigrun.config.flags import about
from rigrun.tasks.define import task


class ExplainFlags(Explain, frozen=True):
    out: Annotated[str, about("The output folder of a run that has failed.")] = ""


@task(ExplainFlags, positional=["out"])
def explain(flags: ExplainFlags) -> None:
    """Find out why each new failure happened: rigrun explain OUT [FLAGS]."""
    from rigrun.base import console, deadlines
    from rigrun.config import flags as run_flags
    from rigrun.config.load import load, pick
    from rigrun.explain import failures, investigation
    from rigrun.model.explanation import Explained
    from rigrun.plan.cell import Request
    from rigrun.results import journal, masked_json
    from rigrun.tasks.running import plain_suite

    run, config = journal.read(Path(flags.out, journal.NAME)), load()
    _, name, *words = run.header.command
    suite = plain_suite() if name == "pytest" else pick(config, [words.pop(0)])[0]
    given = run_flags.split(words)
    with (
        tempfile.TemporaryDirectory(prefix="rigrun-") as folder,
        deadlines.within(deadlines.Deadline.after(flags.budget)),
    ):
        request = Request(config, run_flags.apply(given, suite), given, parent=Path(folder))
        found = investigation.explain(request, failures.of(run, flags.only), flags)
    masked_json.write(Explained(failures=tuple(found)), Path(flags.out, "explained.json"))
    for each in found:
        console.say(f"{each.test}: {each.cause} {each.culprit} {each.evidence} {each.command}")
