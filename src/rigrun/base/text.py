"""Make any text safe and short enough for a report."""

import re
from collections.abc import Sequence

from rigrun.base import secrets

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def clean(text: str) -> str:
    """Drop colour codes, and replace what XML and UTF-8 cannot hold."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text))


def shown(text: str) -> str:
    """Clean and masked. It is masked twice, since `grep --color` puts codes within a secret."""
    return secrets.mask(clean(secrets.mask(text)))


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail of a text that is longer than `limit`."""
    if len(text) <= limit:
        return text
    half = limit // 2
    start, end = head(text, half), _starred(text[-half - secrets.longest() :])[-half:]
    return f"{start}\n[... {len(text) - 2 * half:,} characters cut ...]\n{end}"


def head(text: str, limit: int) -> str:
    """The start of a text. Cut any text with this or `clip`, which split no secret."""
    return text if len(text) <= limit else _starred(text[: limit + secrets.longest()])[:limit]


def _starred(text: str) -> str:
    """With a star for each character of a secret, so that nothing moves across the cut."""
    for secret in secrets.values():
        text = text.replace(secret, "*" * len(secret))
    return text


def first_line(text: str, limit: int = 200) -> str:
    line = shown(text.strip().partition("\n")[0])  # Half a secret would not be masked.
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def last_lines(text: str, count: int) -> str:
    return "\n".join(text.strip("\n").splitlines()[-count:])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def sample(items: Sequence[str], most: int = 10, separator: str = ", ") -> str:
    """The first of many names, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def duration(seconds: float) -> str:
    """A time as people say it: 0.4s, 12s, 3m05s, 2h10m."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
