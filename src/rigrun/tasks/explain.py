"""`rigrun explain`."""

from pathlib import Path
from typing import Annotated

from rigrun.config.explain import Explain
from rigrun.config.values import about
from rigrun.tasks.define import task


class ExplainFlags(Explain, frozen=True):
    """The command line of `rigrun explain`."""

    out: Annotated[str, about("The output folder of a run that has failed.")] = ""


@task(ExplainFlags, positional=["out"])
def explain(flags: ExplainFlags) -> None:
    """Find out why each new failure happened: rigrun explain OUT [FLAGS]."""
    from rigrun.explain import command
    from rigrun.pipeline import explaining

    command.run(Path(flags.out), flags, explaining.set_up_again)
