"""Lay each of a project's suites over its `[defaults]`."""

from typing import Any

from rigrun.config.schema import RUNNERS

_ONLY_FOR = {
    **{runner: (runner,) for runner in RUNNERS},
    **dict.fromkeys(("junit", "expect", "files"), ("command",)),
    **dict.fromkeys(("ranks", "nodes"), ("pytest", "command")),
}
"""The keys that only some runners take. A default for one of them leaves other suites alone."""


def with_defaults(suite: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key, unless the suite's is empty. Any other value is replaced."""
    runner = next((key for table in (suite, defaults) for key in RUNNERS if key in table), None)
    merged = {k: v for k, v in defaults.items() if runner in _ONLY_FOR.get(k, [runner])}
    for key, value in suite.items():
        both = value and isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both else value
    return merged
