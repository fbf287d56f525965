"""`known.accept` and `known.prune`."""

from pathlib import Path
from typing import Annotated

from rigrun.base.errors import UsageError
from rigrun.config.load import load
from rigrun.config.values import Record, about
from rigrun.tasks.define import task


class PruneFlags(Record, frozen=True):
    """The command line of `known.prune`."""

    out: Annotated[str, about("A run's output folder, or a JUnit file.")]
    known: Annotated[str, about("The file of known failures.", "FILE")] = ""

    @property
    def file(self) -> Path:
        if not self.known:
            raise UsageError("name the file of known failures, with --known")
        return Path(self.known)


class AcceptFlags(PruneFlags, frozen=True):
    """The command line of `known.accept`."""

    reason: Annotated[str, about("Why these failures are accepted.", "TEXT")] = ""


@task(AcceptFlags, positional=["out"])
def accept(flags: AcceptFlags) -> int:
    """Make a run's new failures known: known.accept OUT --known FILE --reason TEXT."""
    from rigrun.triage.accept import accept

    return accept(flags.out, flags.file, flags.reason)


@task(PruneFlags, positional=["out"])
def prune(flags: PruneFlags) -> int:
    """Drop the known failures that a run shows fixed: known.prune OUT --known FILE."""
    from rigrun.triage.prune import prune

    return prune(flags.out, flags.file, load().suites)
