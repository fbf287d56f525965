"""explained.json."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rigrun.base import files
from rigrun.config.decode import FORMAT
from rigrun.model.explanation import Explained, Explanation
from rigrun.results import masked_json

NAME = "explained.json"


def write(explanations: Iterable[Explanation], folder: Path) -> None:
    masked_json.write(Explained(failures=tuple(explanations)), folder / NAME)


def read(folder: Path) -> Sequence[Explanation]:
    """Empty if there is no such file, or it is not one that this rigrun could have written."""
    stored = _stored(folder)
    return stored.failures if stored else ()


def remove(folder: Path) -> None:
    if _stored(folder):
        with files.writing(folder / NAME):
            (folder / NAME).unlink(missing_ok=True)


def forget(folder: Path, run: str) -> None:
    """Drop what is said of one run. An empty list must not stay, to be read as "none failed"."""
    stored = read(folder)
    if not (others := [each for each in stored if each.run != run]):
        remove(folder)
    elif len(others) < len(stored):
        write(others, folder)


def _stored(folder: Path) -> Explained | None:
    with suppress(OSError, ValueError):
        stored = msgspec.json.decode((folder / NAME).read_bytes(), type=Explained)
        if stored.format == FORMAT:
            return stored
    return None
