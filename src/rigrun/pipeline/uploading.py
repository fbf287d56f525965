"""Upload a pipeline's output: all of it before teardown, and the final verdict afterwards."""

import os
from collections.abc import Sequence
from pathlib import Path

from rigrun.base import deadlines
from rigrun.base.errors import MachineError
from rigrun.gate.summary import Judged
from rigrun.model.events import Emit
from rigrun.model.span import Span
from rigrun.pipeline.plan import Plan
from rigrun.pipeline.steps import timed
from rigrun.results import journal
from rigrun.upload import transfer

_GRACE_SECONDS = 1
"""For the verdict, after a cancellation."""


class Uploader:
    """Sends one run of a pipeline to its store.

    Teardown may delete the files, so they go first, with reports that do not yet say passed.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._upload = plan, plan.upload
        self.wanted = bool(plan.upload.to)
        """Whether there is a store, and it has not refused the trial."""
        self._sent: dict[str, Path] = {}

    def try_store(self) -> None:
        """Find a wrong address or login before the suites run.

        The journal so far is the trial, since it is replaced later and an account may not delete.
        """
        if not self.wanted:
            return
        timeout = self._plan.pipeline.step_timeout
        try:
            if transfer.is_excluded(journal.NAME, self._upload):
                transfer.check(self._upload, timeout)
            else:
                found = {journal.NAME: self._plan.out / journal.NAME}
                transfer.send(found, self._upload, timeout, quiet=True)
        except MachineError as error:
            self.wanted = False
            raise MachineError(
                f"no suite was run, because {self._upload.to} takes no file; correct its address"
                f" or login, or use --upload none. {error}"
            ) from None

    def absent_folders(self) -> list[str]:
        """A note for each of `folders` that is missing. No fault: tests may not have made it."""
        return [
            f"upload.folders.{prefix} was not uploaded: {folder} is not a folder"
            for prefix, folder in self._upload.folders.items()
            if self.wanted and not os.path.isdir(folder)  # noqa: PTH112
        ]

    def send_all(self, parts: Sequence[Judged], emit: Emit) -> None:
        """The pipeline's `folders`, and its output apart from other runs' cells."""
        out = self._plan.out
        ours = {out, *(Path(part.run.folder) for part in parts)}
        others = {path.parent for path in out.glob(f"*/{journal.NAME}")} - ours
        with timed(Span("upload", "upload"), emit):
            found = transfer.gather(out, self._upload)
            found = {key: path for key, path in found.items() if others.isdisjoint(path.parents)}
            for prefix, folder in self._upload.folders.items():
                found = transfer.gather(Path(folder), self._upload, prefix) | found
            transfer.send(found, self._upload, self._plan.pipeline.step_timeout)
        self._sent = found

    def send_verdict(self, late_logs: Sequence[str]) -> None:
        """Add the teardown's logs, and replace the interim reports, summary.json last.

        After a failed upload, the interim reports stay.
        """
        if not self._sent:
            return
        added = [key for key in late_logs if not transfer.is_excluded(key, self._upload)]
        paths = self._sent | {key: self._plan.out / key for key in added}
        rest = {*added, journal.NAME, "logs/rigrun.log", *journal.REPORTS} - {journal.SUMMARY}
        with deadlines.cleaning_up(_GRACE_SECONDS):
            for keys in (rest, {journal.SUMMARY}):
                if found := {k: path for k, path in paths.items() if k in keys and path.exists()}:
                    timeout = self._plan.pipeline.step_timeout
                    transfer.send(found, self._upload, timeout, quiet=True)
