"""The base of every record that the journal stores."""

import msgspec


class BaseEvent(msgspec.Struct, frozen=True, tag_field="event", tag=str.lower, omit_defaults=True):
    """One line of a journal. Its `event` key is the name of its class, in lower case."""
