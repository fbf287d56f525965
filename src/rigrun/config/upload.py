"""The keys of a pipeline's `upload` table. docs/uploads.md describes each."""

from rigrun.config.values import Record, Words


class Upload(Record, frozen=True):
    """A pipeline's `upload` table: where its output goes."""

    to: str = ""
    endpoint: str = ""
    link: str = ""
    exclude: Words = ()
    folders: dict[str, str] = {}
    machine_credentials: bool = False
