"""`history.show`."""

from typing import Annotated

from rigrun.config.load import load
from rigrun.config.values import Record, about
from rigrun.tasks.define import task


class ShowFlags(Record, frozen=True):
    """The command line of `history.show`."""

    only: Annotated[str | None, about("List the runs of the test with this id.", "ID")] = None
    history: Annotated[
        str | None, about("The folder or bucket. Default: the configured, or the last used.", "URL")
    ] = None


@task(ShowFlags)
def show(flags: ShowFlags) -> None:
    """List the flakiest and slowest tests, what has slowed down, and hosts that fail more."""
    from rigrun.history.show import show

    show(load(), flags.history, flags.only)
