"""Sends large replies from a file, so that a slow reader holds next to no memory."""

import asyncio
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cellwright.tasks import in_background

_PIECE_BYTES = 1 << 16


async def serve_spooled(
    app: ASGIApp, folder: Path, scope: Scope, receive: Receive, send: Send
) -> None:
    """Lets the app end, and so drop its copies of the reply, before the reader has any of it.

    Small messages ahead of the first large one, such as progress, are sent at once.
    """
    spool: IO[bytes] | None = None

    async def send_or_spool(message: Message) -> None:
        nonlocal spool
        body = message.get("body", b"")
        if spool:
            spool.write(body)
        elif len(body) <= _PIECE_BYTES or not (spool := _spooled(files, folder, body)):
            await send(message)

    with ExitStack() as files:
        await app(scope, receive, send_or_spool)
        if spool:
            spool.seek(0)
            while piece := spool.read(_PIECE_BYTES):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})


def _spooled(files: ExitStack, folder: Path, body: bytes) -> IO[bytes] | None:
    """None on a full disk, where reading has to go on working."""
    with suppress(OSError):
        file = files.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))  # noqa: SIM115
        return file if file.write(body) == len(body) else None
    return None


class SpoolingWriter:
    """Writes to a stream, in order. What its reader is not ready for waits in a file."""

    def __init__(self, writer: asyncio.StreamWriter, folder: Path) -> None:
        self._writer, self._folder = writer, folder
        self._spool: IO[bytes] | None = None
        self._spooled_bytes = 0
        self._sending: asyncio.Task[None] | None = None

    async def write(self, data: bytes) -> None:
        is_behind = self._spool or self._writer.transport.get_write_buffer_size() > _PIECE_BYTES
        if is_behind and self._append(data):
            return
        # On a full disk, replies wait in memory after all.
        if self._spool and self._sending:
            await asyncio.wait([self._sending])
        if is_behind or self._writer.is_closing():
            await self._writer.drain()
        self._writer.write(data)

    def _append(self, data: bytes) -> bool:
        with suppress(OSError):
            if self._spool is None:
                self._spool = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                self._sending = in_background(self._send(self._spool))
            if os.pwrite(self._spool.fileno(), data, self._spooled_bytes) == len(data):
                self._spooled_bytes += len(data)
                return True
        return False

    async def _send(self, spool: IO[bytes]) -> None:
        """Ends when the reader has caught up, or the connection is closed."""
        sent = 0
        with spool, suppress(ConnectionError):
            while sent < self._spooled_bytes:
                await self._writer.drain()
                piece = spool.read(min(_PIECE_BYTES, self._spooled_bytes - sent))
                self._writer.write(piece)
                sent += len(piece)
        self._spool, self._spooled_bytes = None, 0
