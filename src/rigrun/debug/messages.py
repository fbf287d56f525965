"""What `rigrun.agent.foreground` says to the supervisor."""

import msgspec

from rigrun.model.case import Outcome, Test


class _Message(msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower):
    """One line from a rank. Its `kind` key is the name of its class, in lower case."""


class Uncollected(msgspec.Struct, frozen=True):
    """A file that failed, or skipped as a whole."""

    id: str
    outcome: Outcome
    message: str


class Collected(_Message, frozen=True):
    """Asks which of these tests to run."""

    tests: list[Test]
    uncollected: list[Uncollected]
    root: str


class Between(_Message, frozen=True):
    """The rank has ended a test, if it had one, and asks whether to begin `test`, if any."""

    test: str


class Result(_Message, frozen=True):
    """Of one phase of the running test."""

    outcome: Outcome
    message: str
    xfail: bool = False

    @property
    def bad(self) -> bool:
        return self.outcome in ("failed", "errored")


class Halted(_Message, frozen=True):
    """The session ends early: by `-x`, by Ctrl-C, or because the user has `quit` the debugger."""

    quit: bool


class Stopped(_Message, frozen=True):
    """A debugger asks for the terminal."""


class Resumed(_Message, frozen=True):
    """The debugger has left its prompt."""


decode = msgspec.json.Decoder(Collected | Between | Result | Halted | Stopped | Resumed).decode
