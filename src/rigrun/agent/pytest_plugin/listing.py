"""Describe the collected tests for the supervisor, as `rigrun.model.case.Test` has them."""

from collections.abc import Iterable, Mapping

import pytest

from ..channel import Message
from . import compat, placement

_LONGEST_TIMEOUT = 1e9
"""Stands for an infinite one, which JSON cannot hold."""


def index(items: Iterable[pytest.Item]) -> dict[str, pytest.Item]:
    """Items by id. pytest allows one node id twice, and the supervisor must tell them apart."""
    found: dict[str, pytest.Item] = {}
    for item in items:
        key = name = item.nodeid.encode("utf-8", "replace").decode()
        copies = 1
        while key in found:
            copies += 1
            key = f"{name}#{copies}"
        found[key] = item
    return found


def describe(
    config: pytest.Config, items: Mapping[str, pytest.Item], *, in_session: bool
) -> list[Message]:
    """What the supervisor needs to schedule each test, and to name it even if it never runs.

    `in_session` is whether the session has collected too, and so can run tests.
    """
    chains, fixtures = placement.chains(items), placement.SessionFixtures(config)
    tests = [_describe(key, item) for key, item in items.items()]
    ranks: dict[str, int] = {}
    stepwise = config.getoption("stepwise", False)  # It must hear of a failure at once.
    for test, item in zip(tests, items.values(), strict=True):
        if chain := chains.get(test["file"]):
            test["chain"] = chain
            if ranks.setdefault(chain, test.get("ranks", 0)) != test.get("ranks", 0):
                raise pytest.UsageError(
                    f"{test['id']}: tests that depend on one another must have the same ranks"
                )
        if in_session and (stepwise or fixtures.are_used_by(item)):
            test["session"] = True
    return tests


def _describe(key: str, item: pytest.Item) -> Message:
    test = names(item.config, item.nodeid) | {"id": key}
    for marker in reversed(list(item.iter_markers())):  # The closest comes last, and wins.
        value = next(iter((*marker.args, *marker.kwargs.values())), None)
        if marker.name in ("ranks", "devices"):
            if type(value) is int and value > 0:
                test[marker.name] = value
            elif marker.name == "ranks":  # Other projects have a `devices("cuda")` of their own.
                raise pytest.UsageError(f"{key}: the ranks marker takes a number above zero")
        elif marker.name == "alone":
            test["alone"] = True
        elif marker.name in ("xdist_group", "together"):
            test["group"] = str(value or "default")
        elif marker.name == "timeout" and isinstance(value, int | float) and value > 0:
            # A little later than pytest-timeout's own limit, whose message says more.
            test["timeout"] = min(value, _LONGEST_TIMEOUT) * 1.1 + 30
    return test


def names(config: pytest.Config, nodeid: str) -> Message:
    """A node's id and file, and what `--junitxml` would call it."""
    scopes, name = compat.junit_names(nodeid)
    if prefix := getattr(config.option, "junitprefix", None):
        scopes.insert(0, prefix)
    return {
        "id": nodeid,
        "classname": ".".join(scopes),
        "name": name,
        "file": nodeid.partition("::")[0],
    }
