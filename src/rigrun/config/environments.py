"""The keys of the `[torch]` table. docs/environments.md describes each."""

from rigrun.config.values import Record


class Torch(Record, frozen=True):
    """Which torch a managed environment gets."""

    build: str | None = None
    index: str | None = None
    cpu_index: str | None = None
