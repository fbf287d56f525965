"""A pytest process's channel to the supervisor: JSON lines over a socket that the agent relays.

The names that the agent, its pytest processes and the supervisor must agree on are here too.
"""

import json
import os
import select
import signal
import socket
import tempfile
from array import array
from collections import deque
from pathlib import Path
from typing import Any

Message = dict[str, Any]

DESCRIPTOR = "RIGRUN_CHANNEL"
"""Holds the number of the socket that a pytest process is started with."""
WORKER = "RIGRUN_WORKER"
DEVICE_COUNT = "RIGRUN_DEVICE_COUNT"
DEVICE_MODEL = "RIGRUN_DEVICE_MODEL"
"""These two describe what a worker sees. Workers that agree on them get the same answers."""
SCRATCH = "RIGRUN_SCRATCH"
FEED = "feed.jsonl"
"""In the scratch folder: what the pytest session is to hear of."""

UNWIND_SIGNAL = signal.SIGRTMAX - 7
"""Tells a pytest process that its time is up."""
UNWIND_SECONDS = 2

_ROOM_FOR_DESCRIPTORS = socket.CMSG_LEN(8 * array("i").itemsize)
# Bound early: tests patch json's functions.
_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_loads = json.JSONDecoder().decode


def scratch_folder(token: int) -> Path:
    """An agent's own folder, which goes when the agent does."""
    return Path(tempfile.gettempdir(), f"rigrun-{token:x}")


def encode(message: Message) -> bytes:
    # "replace" turns lone surrogates, which are not valid JSON text, into question marks.
    return _dumps(message).encode("utf-8", "replace") + b"\n"


def complete_lines(buffer: bytearray, data: bytes) -> list[bytearray]:
    """Add `data` to `buffer`, and take out the lines that are now whole."""
    buffer += data
    if b"\n" not in data:
        return []
    *lines, buffer[:] = buffer.split(b"\n")
    return lines


class Channel:
    """The pytest process's end of the socket. Sending and receiving both block."""

    def __init__(self, descriptor: int) -> None:
        self._buffer = b""
        self.descriptors: deque[int] = deque()
        """File descriptors that came with the messages received."""
        self._connect(descriptor)

    def _connect(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.settimeout(None)  # A suite may have set a default.
        # Bound now, because a suite may replace these to keep its tests off the network.
        self._write, self._read = self._socket.sendall, self._socket.recvmsg
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._getpid = getattr(os.getpid, "__wrapped__", os.getpid)
        self._owner = self._getpid()

    def switch(self, descriptor: int) -> None:
        """In a fork: leave the parent's channel, and introduce this process on its own."""
        self._socket.close()
        self._connect(descriptor)
        self._write(b"%d %d\n" % (self._owner, os.getpgrp()))

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    @property
    def ours(self) -> bool:
        """False in a child that a test or a plugin forked, which must not use the channel."""
        return bool(self._getpid() == self._owner)

    def send(self, kind: str, **fields: object) -> None:
        if self.ours:
            self._write(encode({"kind": kind, **fields}))

    def ready(self, seconds: float = 0) -> bool:
        """Whether a message has come, or comes in this time."""
        return b"\n" in self._buffer or bool(self._poll.poll(seconds * 1000))

    def receive(self) -> Message:
        while b"\n" not in self._buffer:
            data, attached, _, _ = self._read(1 << 16, _ROOM_FOR_DESCRIPTORS)
            if not data:
                os._exit(1)  # The agent is gone, and so is everyone who would read a result.
            self._buffer += data
            for _, _, numbers in attached:
                self.descriptors.extend(array("i", numbers))
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: Message = _loads(line.decode())
        return message
