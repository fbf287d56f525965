"""What `rigrun explain` is asked for. A pipeline's `explain` table has the same keys."""

from typing import Annotated

from rigrun.config.values import Duration, Record, Words, about


class Explain(Record, frozen=True):
    """Which failures to explain, what to compare them with, and how long that may take."""

    only: Annotated[Words, about("Explain only this test, or file. May be repeated.", "ID")] = ()
    good: Annotated[str | None, about("A commit at which the tests passed.", "REV")] = None
    good_torch: Annotated[str | None, about("A torch with which they passed.", "VERSION")] = None
    build: Annotated[str | None, about("The command that builds each of those.", "CMD")] = None
    budget: Annotated[Duration, about("The most time to take. Default: 10m.")] = Duration("10m")
