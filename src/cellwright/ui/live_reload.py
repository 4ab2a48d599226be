"""Tells an open page when to fetch itself again. Its socket also keeps an idle daemon up."""

import asyncio
import time
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from cellwright.ui import access

_LOOK_SECONDS = 0.4
# Budgets, progress and ages move without an event.
_BUSY_SECONDS = 2
_QUIET_SECONDS = 30


async def changes(socket: WebSocket) -> None:
    visitor = access.visitor(socket)
    core, told, told_at = visitor.core, None, 0.0
    await socket.accept()
    # The page sends nothing, so anything at all means that it has gone.
    gone = asyncio.ensure_future(socket.receive())
    with suppress(WebSocketDisconnect):
        while not gone.done() and visitor.is_signed_in:
            latest = core.store.events.latest_of_all()
            patience = _BUSY_SECONDS if core.is_busy else _QUIET_SECONDS
            if latest != told or time.monotonic() > told_at + patience:
                told, told_at = latest, time.monotonic()
                await socket.send_text("changed")
            await asyncio.wait([gone], timeout=_LOOK_SECONDS)
        if not gone.done():
            await socket.close()
    gone.cancel()
