"""One browser's socket to the shared document, which speaks y-websocket's protocol."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from pycrdt import YMessageType, YSyncMessageType, write_message
from starlette.websockets import WebSocket

from cellwright import limits
from cellwright.ui.lab.concurrent_edits import ConcurrentEdit

# The page loads itself again on this code.
RELOAD = 4001
_TRY_AGAIN = 1013


def sync_message(kind: YSyncMessageType, content: bytes) -> bytes:
    return bytes([YMessageType.SYNC, kind]) + write_message(content)


class YjsSocket:
    """One browser tab's websocket, with its queue of outgoing messages."""

    def __init__(self, socket: WebSocket, may_edit: bool) -> None:
        self._socket = socket
        self.may_edit = may_edit
        self._outbox: asyncio.Queue[bytes | int] = asyncio.Queue()
        self._unsent_bytes = 0
        self._asked: deque[tuple[asyncio.Future[bool], ConcurrentEdit | None]] = deque()
        self.is_gone = False
        # Changes that this tab has not confirmed, so its updates may predate them.
        self.concurrent_edits: list[ConcurrentEdit] = []

    def messages(self) -> AsyncIterator[bytes]:
        return self._socket.iter_bytes()

    def send(self, message: bytes) -> None:
        if self._unsent_bytes > 2 * limits.LIVE_OUTPUT_BYTES:
            self.drop()
        if not self.is_gone:
            self._unsent_bytes += len(message)
            self._outbox.put_nowait(message)

    def request_sync(
        self, state: bytes, ends: ConcurrentEdit | None = None
    ) -> asyncio.Future[bool]:
        """Asks for a sync, which resolves after the tab's typing. False if it disconnects."""
        answered: asyncio.Future[bool] = asyncio.Future()
        if self.is_gone:
            answered.set_result(False)
        else:
            self._asked.append((answered, ends))
            self.send(sync_message(YSyncMessageType.SYNC_STEP1, state))
        return answered

    def note_answer(self) -> None:
        if self._asked:
            answered, ended = self._asked.popleft()
            self.concurrent_edits = [edit for edit in self.concurrent_edits if edit is not ended]
            answered.set_result(True)

    def drop(self, code: int = _TRY_AGAIN) -> None:
        """Closes the socket. The tab reconnects by itself, and resends what was in flight."""
        self.is_gone = True
        self._outbox.put_nowait(code)
        while self._asked:
            self._asked.popleft()[0].set_result(False)

    async def keep_sending(self) -> None:
        while isinstance(message := await self._outbox.get(), bytes):
            await self._socket.send_bytes(message)
            self._unsent_bytes -= len(message)
        await self._socket.close(message)
