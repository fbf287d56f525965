"""A socket in the cell's folder, which processes reach from a container too."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from rigrun.agent.attach import short_name
from rigrun.base import files

Serve = Callable[[int, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

_LONGEST_LINE = 1 << 30


@asynccontextmanager
async def listening(address: Path, serve: Serve) -> AsyncIterator[None]:
    """Have `serve` talk to each process that connects, given the rank that it says it is."""

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Some Pythons print a traceback for a handler that ends by being cancelled.
        with closing(writer), suppress(ConnectionError, asyncio.CancelledError):
            if rank := await reader.readline():
                await serve(int(rank), reader, writer)

    listener = socket.socket(socket.AF_UNIX)
    with files.writing(address), short_name(address) as name:
        address.unlink(missing_ok=True)
        listener.bind(name)
    with closing(await asyncio.start_unix_server(greet, sock=listener, limit=_LONGEST_LINE)):
        yield
