"""Tells an open page when to fetch itself again. Its socket also keeps an idle daemon up."""

import asyncio
import time
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from cellwright.ui import access

_POLL_SECONDS = 0.4
# Budgets, progress and ages move without an event.
_BUSY_SECONDS = 2
_QUIET_SECONDS = 30


async def changes(socket: WebSocket) -> None:
    user = access.user_of(socket)
    core, told, told_at = user.core, None, 0.0
    await socket.accept()
    # The page sends nothing, so anything at all means that it has gone.
    gone = asyncio.ensure_future(socket.receive())
    with suppress(WebSocketDisconnect):
        while not gone.done() and user.is_signed_in:
            latest = user.latest_event_id()
            interval = _BUSY_SECONDS if core.is_busy else _QUIET_SECONDS
            if latest != told or time.monotonic() > told_at + interval:
                told, told_at = latest, time.monotonic()
                await socket.send_text("changed")
            await asyncio.wait([gone], timeout=_POLL_SECONDS)
        if not gone.done():
            await socket.close()
    gone.cancel()
