"""The records in a store. Every wait has a limit, since even a folder may be on a dead mount."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from rigrun.base import deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.config.upload import Upload
from rigrun.history import record
from rigrun.history.record import Record
from rigrun.upload import stores

T = TypeVar("T")

KEPT = 1000
"""Records of one cell."""

_AT_ONCE = 12
_MOST_DELETIONS = 1000


class Archive:
    """One visit to a store, which must be over within `seconds`. It raises `MachineError`.

    There is no index and no lock. A writer adds a file under a new name, and readers list names.
    """

    def __init__(self, address: Upload, seconds: float, unreadable: set[str]) -> None:
        """`unreadable` is given the names of the records that are passed over."""
        self._unreadable = unreadable
        self._deadline = Deadline.after(seconds, "no answer within {}")
        self._store = self._call(partial(stores.connect, address, patient=False))

    def folders(self) -> list[str]:
        """One for each cell."""
        listed = self._call(partial(self._store.names, ""))
        return sorted(name.removesuffix("/") for name in listed if name.endswith("/"))

    def names(self, folder: str) -> list[str]:
        """The newest first."""
        listed = self._call(partial(self._store.names, folder))
        return sorted(filter(record.NAME.fullmatch, listed), reverse=True)

    def read(self, folder: str, names: Sequence[str]) -> Iterator[Record]:
        """In order. Only a few are fetched ahead, so the caller may stop when it has enough."""
        get = partial(self._store.get, most=record.MOST_BYTES)
        requests = ((name, deadlines.aside(partial(get, f"{folder}/{name}"))) for name in names)
        pending = deque(islice(requests, _AT_ONCE))
        while pending:
            name, answer = pending.popleft()
            deadlines.wait_for(answer, self._deadline)
            pending.extend(islice(requests, 1))
            if not answer.exception() and answer.result() is None:
                continue  # Another writer has deleted it since the listing.
            if not answer.exception() and (found := record.decode(answer.result() or b"")):
                yield found
            else:
                self._unreadable.add(name)

    def add(self, new: Record) -> None:
        name, data = record.encode(new)
        self._call(partial(self._store.put, f"{record.folder_of(new.cell)}/{name}", iter([data])))

    def prune(self, folder: str) -> None:
        """Delete the oldest. That another writer was first, or the account may not, is no fault."""
        with suppress(MachineError, deadlines.OutOfTime):
            old = self.names(folder)[KEPT:][-_MOST_DELETIONS:]
            for start in range(0, len(old), _AT_ONCE):
                keys = [f"{folder}/{name}" for name in old[start : start + _AT_ONCE]]
                answers = [deadlines.aside(partial(self._store.delete, key)) for key in keys]
                for answer in answers:
                    deadlines.wait_for(answer, self._deadline)
                if all(answer.exception() for answer in answers):
                    return

    def _call(self, call: Callable[[], T]) -> T:
        answer = deadlines.aside(call)
        deadlines.wait_for(answer, self._deadline)
        return answer.result()


def passed_over(names: set[str]) -> str:
    count = text.plural(len(names), "record")
    return f"passed over {count} that cannot be read, or of a later format, such as {max(names)}"
