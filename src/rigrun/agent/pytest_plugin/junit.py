"""Take what tests tell pytest's JUnit writer. rigrun writes the file, from all the results."""

import pytest

from ..channel import Channel
from . import compat


class JUnit:
    """Has the methods of pytest's `LogXML` that its fixtures and other plugins call."""

    def __init__(self, channel: Channel) -> None:
        self.family = "legacy"
        """pytest warns of properties under any other, which it should only if a file is wanted."""
        self.attributes: dict[str, str] = {}
        """Of the running test."""
        self._channel = channel

    def install(self, config: pytest.Config, *, wanted: bool) -> None:
        if wanted:
            self.family = config.getini("junit_family")
        compat.replace_junit_writer(config, self)

    def add_global_property(self, name: str, value: object) -> None:
        self._channel.send("property", name=str(name), value=str(value))

    def node_reporter(self, _test: object) -> "JUnit":
        return self

    def add_attribute(self, name: str, value: object) -> None:
        self.attributes[str(name)] = str(value)
