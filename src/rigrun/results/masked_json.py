"""JSON that holds no secret."""

from pathlib import Path

import msgspec

from rigrun.base import files, secrets, text

# The values of these keys are rigrun's own, and a reader needs them whole, however short a secret.
_OUR_OWN = {"event", "outcome", "fault", "phase", "shortage", "kind", "verdict", "status"}
_OUR_OWN |= {"run", "flow", "runs", "parts", "replaces", "digest"}
_OUR_OWN |= {"revision", "environment", "request"}
# The keys within these tables are the user's text: tests' ids, and the names of their properties.
_THEIR_TABLES = {"suites", "properties", "demands", "marks", "tests", "failed"}


def encode(value: object) -> bytes:
    try:
        data = msgspec.json.encode(value)
        # A colour code within a secret hides it from this search, and from no reader.
        suspects = [*secrets.values(), "\x1b"] if secrets.values() else []
        if not any(msgspec.json.encode(suspect)[1:-1] in data for suspect in suspects):
            return data
    except UnicodeEncodeError:  # a path or an argument that is not UTF-8
        pass
    return msgspec.json.encode(_masked(msgspec.to_builtins(value), theirs=False))


def _masked(value: object, *, theirs: bool) -> object:
    if isinstance(value, dict) and theirs:
        return {_masked(k, theirs=True): _masked(v, theirs=True) for k, v in value.items()}
    if isinstance(value, dict):
        return {
            key: item if key in _OUR_OWN else _masked(item, theirs=key in _THEIR_TABLES)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_masked(item, theirs=theirs) for item in value]
    if isinstance(value, str):
        split = secrets.mask(text.clean(value)) != text.clean(secrets.mask(value))
        return (
            (text.shown(value) if split else secrets.mask(value)).encode(errors="replace").decode()
        )
    return value


def write(value: object, path: Path) -> None:
    with files.replacing(path) as file:
        file.write(msgspec.json.format(encode(value)).decode() + "\n")
