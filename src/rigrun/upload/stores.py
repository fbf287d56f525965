"""The places that files can go: a folder, or S3, GCS and Azure through obstore."""

import itertools
import mimetypes
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, unquote, urlsplit

from rigrun.base import files, text
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.upload import Upload, check_address
from rigrun.upload import logins

CHUNK = 8 << 20

_RETRIES = 4
_IMPATIENT_RETRIES = 2
_ENDPOINTS = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": (),
    "az": ("AZURE_STORAGE_ENDPOINT",),
}


class Store(Protocol):
    """A place that holds files by their keys."""

    def put(self, key: str, pieces: Iterator[bytes]) -> None: ...

    def get(self, key: str, most: int) -> bytes | None:
        """None if there is no such file. One of more than `most` bytes is given as empty."""

    def names(self, folder: str) -> list[str]:
        """What is directly in a folder, if there is one. A folder's name ends in a slash."""

    def delete(self, key: str) -> None: ...

    def link(self, key: str) -> str: ...


def validate(upload: Upload) -> None:
    """Refuse a wrong address before the tests run, rather than after."""
    try:
        check_address(upload.to)
    except ValueError as error:
        raise UsageError(f"{upload.to}: {error}") from None
    if upload.endpoint and not re.match(r"https?://\w|https?://\[", upload.endpoint):
        raise UsageError(f"the endpoint {upload.endpoint} must start with https:// or http://")


def local_path(path: str, base: str = os.curdir) -> Path:
    # Unlike Path's, this expanduser does not raise for a user that it does not know.
    return Path(base, os.path.expanduser(path)).absolute()  # noqa: PTH111


def folder_of(upload: Upload) -> Path | None:
    if upload.to.startswith("file://"):
        return Path(unquote(urlsplit(upload.to).path))
    return None if "://" in upload.to else local_path(upload.to)


def connect(upload: Upload, *, patient: bool = True) -> Store:
    """A `patient` client tries for some ten seconds to reach a server that refuses."""
    validate(upload)
    if folder := folder_of(upload):
        return _Folder(folder, upload.link or folder.as_uri())
    scheme, _, rest = upload.to.partition("://")
    bucket, _, prefix = rest.strip("/").partition("/")
    with _as_machine_error(f"correct the login for {scheme}://{bucket}: "):
        client, base = _client(scheme, bucket, upload, _RETRIES if patient else _IMPATIENT_RETRIES)
    return _Bucket(client, prefix, upload.link or f"{base}/{quote(prefix)}")


def _client(scheme: str, bucket: str, upload: Upload, retries: int) -> tuple[Any, str]:
    """obstore's client, and the bucket's web address."""
    try:
        from obstore import store
    except ImportError:
        raise MachineError(f"{scheme}:// needs obstore: pip install 'rigrun[upload]'") from None
    login = dict(logins.settings(scheme, machine=upload.machine_credentials))
    given = [upload.endpoint, *map(os.environ.get, _ENDPOINTS[scheme]), login.pop("endpoint", "")]
    endpoint = next(filter(None, given), "").rstrip("/")
    backoff = {"init_backoff": timedelta(seconds=0.25), "max_backoff": timedelta(seconds=15)}
    settings: dict[str, Any] = {
        **login,
        "client_options": {"allow_http": endpoint.startswith("http://"), "timeout": "5m"},
        "retry_config": {
            "max_retries": retries,
            "retry_timeout": timedelta(minutes=3),
            "backoff": backoff | {"base": 3},
        },
    }
    if endpoint:
        settings["base_url" if scheme == "gs" else "endpoint"] = endpoint
    if scheme == "s3":
        hosted = os.environ.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "").lower() in ("true", "1")
        own = endpoint if hosted else f"{endpoint}/{bucket}"
        public = f"https://{bucket}.s3.amazonaws.com"
        return store.S3Store(bucket, **settings), own if endpoint else public
    if scheme == "gs":
        base = endpoint or "https://storage.cloud.google.com"
        return store.GCSStore(bucket, **settings), f"{base}/{bucket}"
    base = endpoint or f"https://{login.get('account_name')}.blob.core.windows.net"
    return store.AzureStore(bucket, **settings), f"{base}/{bucket}"


@contextmanager
def _as_machine_error(preface: str = "") -> Iterator[None]:
    """obstore raises many kinds of exception, with its debugging output after the first line."""
    try:
        yield
    except MachineError:
        raise
    except Exception as error:
        said = " ".join(str(error).partition("\n\nDebug source")[0].split())
        # A signed address holds its signature, and must not look like a link to the file.
        why = text.first_line(re.sub(r" \w+://\S+", "", said), 400)
        raise MachineError(preface + why) from None


@dataclass(frozen=True)
class _Bucket:
    """A store in S3, GCS or Azure."""

    client: Any
    prefix: str
    base: str

    def put(self, key: str, pieces: Iterator[bytes]) -> None:
        kind = "text/plain" if key.endswith((".log", ".jsonl")) else mimetypes.guess_type(key)[0]
        charset = "; charset=utf-8" if kind and kind.startswith("text/") else ""
        attributes = {"Content-Type": (kind or "application/octet-stream") + charset}
        head = list(itertools.islice(pieces, 2))
        # A stream is sent in parts, which takes three requests or more.
        body = b"".join(head) if len(head) < 2 else itertools.chain(head, pieces)
        with _as_machine_error():
            self.client.put(
                self._path(key), body, attributes=attributes, chunk_size=CHUNK, max_concurrency=2
            )

    def get(self, key: str, most: int) -> bytes | None:
        with _as_machine_error(), suppress(FileNotFoundError):
            answer = self.client.get(self._path(key))
            return bytes(answer.bytes()) if answer.meta["size"] <= most else b""
        return None

    def names(self, folder: str) -> list[str]:
        with _as_machine_error():
            listed = self.client.list_with_delimiter(self._path(folder).rstrip("/") or None)
        folders = [f"{path.rpartition('/')[2]}/" for path in listed["common_prefixes"]]
        return [*folders, *(entry["path"].rpartition("/")[2] for entry in listed["objects"])]

    def delete(self, key: str) -> None:
        with _as_machine_error():
            self.client.delete(self._path(key))

    def link(self, key: str) -> str:
        return f"{self.base.rstrip('/')}/{quote(key)}"

    def _path(self, key: str) -> str:
        return f"{self.prefix}/{key}".lstrip("/")


@dataclass(frozen=True)
class _Folder:
    """A store that is a folder on this machine."""

    path: Path
    base: str

    def put(self, key: str, pieces: Iterator[bytes]) -> None:
        target = self.path / key
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        with files.writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.writelines(pieces)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def get(self, key: str, most: int) -> bytes | None:
        with _as_machine_error(), suppress(FileNotFoundError):
            path = self.path / key
            return path.read_bytes() if path.stat().st_size <= most else b""
        return None

    def names(self, folder: str) -> list[str]:
        with (
            _as_machine_error(),
            suppress(FileNotFoundError),
            os.scandir(self.path / folder) as entries,
        ):
            return [e.name + ("" if e.is_file() else "/") for e in entries]
        return []

    def delete(self, key: str) -> None:
        with files.writing(self.path / key):
            (self.path / key).unlink()

    def link(self, key: str) -> str:
        return f"{self.base.rstrip('/')}/{quote(key)}"
