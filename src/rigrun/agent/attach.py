"""`attach SOCKET RANK OUTPUT COMMAND...`: run a command on the user's terminal.

The supervisor sends its own three standard streams through the socket, which also works into a
container. The terminal's signals reach only the supervisor, so it sends those too, a byte each.
"""

import os
import resource
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

Output = Literal["terminal", "both", "log"]
"""Where the command's output goes. With "log", its errors still go to the terminal."""

_COPY_SECONDS = 0.02


@contextmanager
def short_name(address: Path) -> Iterator[str]:
    """A name for a socket that fits in the 108 bytes which Linux allows, however deep it lies."""
    folder = os.open(address.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{address.name}"
    finally:
        os.close(folder)


def connect(address: str, rank: str) -> socket.socket:
    """A connection to the supervisor, on which this rank has introduced itself."""
    connection = socket.socket(socket.AF_UNIX)
    with short_name(Path(address)) as name:
        connection.connect(name)
    connection.sendall(f"{rank}\n".encode())
    return connection


def main(args: list[str]) -> int:
    address, rank, output, *argv = args
    connection = connect(address, rank)
    stdin, stdout, stderr = streams = socket.recv_fds(connection, 1, 3)[1]
    for stream in streams:
        os.set_inheritable(stream, False)
    signal.signal(signal.SIGINT, lambda *_: None)  # Only the command is to be interrupted.
    try:
        child = subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout if output == "terminal" else None,
            stderr=None if output == "both" else stderr,
            close_fds=False,  # It is to inherit the leases.
            preexec_fn=os.setpgrp,
        )
    except (OSError, ValueError) as error:
        os.write(stderr, os.fsencode(f"cannot start {argv[0]}: {error}\n"))
        return 127
    threading.Thread(target=_pass_signals, args=(connection, child.pid), daemon=True).start()
    if output == "both":
        _copy_log(child, stdout)
    if (status := child.wait()) < 0:
        _die_of(-status)
    return status


def _pass_signals(connection: socket.socket, group: int) -> None:
    with suppress(OSError):
        while number := connection.recv(1):
            os.killpg(group, number[0])


def _copy_log(child: "subprocess.Popen[bytes]", terminal: int) -> None:
    """Show what the command writes to the log, which is this process's own output."""
    with suppress(OSError), Path("/proc/self/fd/1").open("rb", buffering=0) as log:
        ended = False
        while not ended:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_COPY_SECONDS)
                ended = True
            data = log.read()
            while data:
                data = data[os.write(terminal, data) :]


def _die_of(number: int) -> None:
    """End as the command did, so that the supervisor names the right signal."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
