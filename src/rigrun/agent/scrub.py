"""Overwrite secrets in a log, in place, so that offsets into the log stay right."""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_CHUNK = 1 << 20
_WORD = 8
_STRIDE = 32


def blot(data: bytes, secrets: Sequence[str]) -> bytes:
    """`data` with a star for each byte of a secret."""
    for secret in _suspects(data, tuple(map(os.fsencode, secrets))):
        data = data.replace(secret, b"*" * len(secret))
    return data


def _suspects(data: bytes, secrets: tuple[bytes, ...]) -> Sequence[bytes]:
    """The secrets that may be in `data`.

    Each line of a key is a secret, and a search of a large log for each would take minutes. But a
    long secret must cover one of the words that lie `_STRIDE` bytes apart, so one look at those
    rules out all the long ones.
    """
    words, every_word = _words_of_long_secrets(secrets)
    if len(words) < 4:
        return secrets
    aligned = memoryview(data)[: len(data) // _WORD * _WORD].cast("Q")
    seen = every_word.intersection(aligned[:: _STRIDE // _WORD].tolist())
    return [secret for secret in secrets if secret not in words or seen & words[secret]]


@functools.lru_cache(maxsize=1)
def _words_of_long_secrets(secrets: tuple[bytes, ...]) -> tuple[dict[bytes, set[int]], set[int]]:
    words = {
        secret: {int.from_bytes(secret[at : at + _WORD], sys.byteorder) for at in range(_STRIDE)}
        for secret in secrets
        if len(secret) >= _STRIDE + _WORD - 1
    }
    return words, set().union(*words.values())


def scrub(log: Path, secrets: Sequence[str], offset: int = 0) -> Iterator[int]:
    """Blot a log from `offset` on. After each piece, yields the offset up to which it is clean."""
    if not secrets:
        return
    overlap = max(len(os.fsencode(secret)) for secret in secrets)
    with suppress(OSError), log.open("r+b") as file:
        offset = max(0, offset - overlap)
        while chunk := os.pread(file.fileno(), _CHUNK + overlap, offset):
            if (masked := blot(chunk, secrets)) != chunk:
                os.pwrite(file.fileno(), masked, offset)
            offset += min(_CHUNK, len(chunk))
            yield offset
