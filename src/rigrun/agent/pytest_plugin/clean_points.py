"""Keep a copy of a collecting process from just before it does what rules out forking.

The copy waits. Each of its forks goes on collecting from there, as a collector of its own, so the
imports up to that point are paid once.
"""

import gc
import os
from collections.abc import Callable

from .. import process_tree
from ..channel import Channel, Message
from . import descriptors, forking
from .fork_check import ForkCheck
from .random_generators import RandomGenerators
from .startup import Startup


class CleanPoints:
    """Tells the supervisor of each risk that the `ForkCheck` sees, and keeps a copy if told to."""

    def __init__(
        self,
        channel: Channel,
        startup: Startup,
        check: ForkCheck,
        generators: RandomGenerators,
        go_on: Callable[[Message], None],
    ) -> None:
        """`go_on` is called in each fork of a copy, with the order that made it."""
        self._channel, self._startup, self._check = channel, startup, check
        self._generators, self._go_on = generators, go_on
        self._tried_on_suspicion = False

    def on_risk(self, objection: str, variable: str) -> None:
        # With neither, a thread or child is starting. A suite may start any number that soon end.
        if not (objection or variable):
            if self._tried_on_suspicion:
                return
            self._tried_on_suspicion = True
        if not self._startup.may_be_interrupted:
            return
        clean = self._startup.may_be_copied and self._check.is_clean(self._startup.config)
        facts = {"objection": objection, "variable": variable, "reads": sorted(self._check.reads)}
        self._channel.send("forkrisk", clean=clean, started=bool(self._startup.config), **facts)
        if (order := self._channel.receive())["kind"] == "fork":
            self._generators.before_fork()
            descriptors.flush(descriptors.buffered_outputs())
            if self._fork(order):
                order = self._wait_as_the_copy()
                self._generators.after_fork()
                self._go_on(order)
            gc.unfreeze()  # The end of collection has to search all objects.

    def _fork(self, order: Message) -> bool:
        return forking.fork(self._channel, process_tree.Mark(*order["mark"]))

    def _wait_as_the_copy(self) -> Message:
        """Returns only in a fork. The copy itself must never unwind into pytest's closing hooks."""
        try:
            while not self._fork(order := self._channel.receive()):
                pass
        except BaseException:
            os._exit(0)
        return order
