"""Sends large HTTP replies from a file, so that a slow reader holds next to no memory."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from starlette.types import ASGIApp, Message, Receive, Scope, Send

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
