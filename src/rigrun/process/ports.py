"""Rendezvous ports that no other job can take between our choosing and their binding."""

import random
import socket
from contextlib import suppress

from rigrun.base.errors import MachineError

# Below the range that Linux hands out by itself, and below torchrun's default of 29500.
_PORTS = range(15000, 29000)


class Port:
    """A free port. Its claim is an abstract socket, which all rigruns on the network can see."""

    def __init__(self) -> None:
        for number in random.SystemRandom().sample(_PORTS, 200):
            self.number, self._claim = number, socket.socket(socket.AF_UNIX)
            with suppress(OSError), socket.socket() as trial:
                self._claim.bind(f"\0rigrun-port-{number}")
                trial.bind(("127.0.0.1", number))
                return
            self._claim.close()
        raise MachineError(
            f"found no free port from {_PORTS.start} to {_PORTS.stop} for the ranks to meet at"
        )

    def release(self) -> None:
        self._claim.close()
