"""The keys of a pipeline's `upload` table. docs/uploads.md describes each."""

import re

from rigrun.base.errors import unknown
from rigrun.config.values import Record, Words

_SCHEMES = ("s3", "gs", "az", "file")


class Upload(Record, frozen=True):
    """A pipeline's `upload` table: where its output goes."""

    to: str = ""
    endpoint: str = ""
    link: str = ""
    exclude: Words = ()
    folders: dict[str, str] = {}
    machine_credentials: bool = False


def check_address(address: str) -> None:
    scheme, found, rest = address.partition("://")
    if found and scheme not in _SCHEMES:
        raise ValueError(unknown("scheme", scheme, _SCHEMES))
    if scheme == "file" and found and "/" not in rest:
        raise ValueError("write file:///FOLDER, or the folder's path alone")
    if found and scheme != "file" and not re.match(r"[\w.-]+(/|$)", rest):
        raise ValueError(f"write {scheme}://BUCKET/PREFIX")
