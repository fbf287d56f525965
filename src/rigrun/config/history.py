"""The value of a `history` key. docs/history.md describes it."""

import os
from pathlib import Path

from msgspec.structs import replace

from rigrun.config.upload import Upload, check_address
from rigrun.config.values import Record

_OFF = ("", "none")


class HistoryTable(Record, frozen=True):
    """An address, with the keys of an `upload` table that say how to reach it."""

    to: str
    endpoint: str = ""
    machine_credentials: bool = False


Address = str | HistoryTable | None


def store_of(history: Address) -> Upload | None:
    """None if there is to be no shared history. An error never repeats the address."""
    table = history if isinstance(history, HistoryTable) else HistoryTable(history or "")
    if table.to in _OFF:
        return None
    try:
        if "://" in table.to and ("@" in table.to or "?" in table.to):
            raise ValueError("the address cannot hold a login; give that in the store's variables")
        if table.to.startswith("file://") and not table.to.startswith("file:///"):
            raise ValueError("write file:///FOLDER, or the folder's path alone")
        check_address(table.to)
    except ValueError as error:
        raise ValueError(f"history: {error}") from None
    return Upload(table.to, table.endpoint, machine_credentials=table.machine_credentials)


def anchored(history: Address, folder: Path) -> Address:
    """With a relative path taken from `folder`."""
    if isinstance(history, HistoryTable):
        return replace(history, to=str(anchored(history.to, folder)))
    if history is None or history in _OFF or "://" in history:
        return history
    return str(folder / os.path.expanduser(history))  # noqa: PTH111
