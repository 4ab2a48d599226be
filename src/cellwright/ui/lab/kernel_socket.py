"""Imitates a kernel's websocket for JupyterLab. Cells are not run this way, but by the core."""

import asyncio
import json
import struct
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Literal

from starlette.websockets import WebSocket, WebSocketDisconnect

from cellwright import __version__
from cellwright.core.actions.pages.live_notebook import introspect
from cellwright.core.actions.runs import Activity
from cellwright.core.workspaces.workspace import Workspace
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.kernel.client import new_message
from cellwright.ui.lab.yjs_sync import LANGUAGE

PROTOCOL = "v1.kernel.websocket.jupyter.org"
_PARTS = ("header", "parent_header", "metadata", "content")
_POLL_SECONDS = 0.2
_INFO = {
    "protocol_version": "5.3",
    "implementation": "cellwright",
    "implementation_version": __version__,
    "language_info": LANGUAGE,
    "banner": "",
    "help_links": [],
}
_FIXED: dict[str, Message] = {
    "kernel_info": _INFO,
    "comm_info": {"comms": {}},
    "history": {"history": []},
    "is_complete": {"status": "unknown"},
}
_REFUSED: Message = {
    "status": "error",
    "ename": "Refused",
    "evalue": "Only the notebook's cells run here.",
    "traceback": [],
    "execution_count": None,
}


def _packed(channel: str, message: Message) -> bytes:
    parts = [channel.encode(), *(json.dumps(message[part]).encode() for part in _PARTS)]
    offsets = list(accumulate(map(len, parts), initial=8 * (len(parts) + 2)))
    return struct.pack(f"<{len(offsets) + 1}Q", len(offsets), *offsets) + b"".join(parts)


def _unpacked(frame: bytes) -> tuple[str, Message]:
    offsets = struct.unpack_from(f"<{len(_PARTS) + 2}Q", frame, 8)
    channel, *parts = (frame[start:end] for start, end in pairwise(offsets))
    return channel.decode(), dict(zip(_PARTS, map(json.loads, parts), strict=True))


def state_of(workspace: Workspace) -> str:
    return "busy" if Activity.of(workspace).in_kernel else "idle"


class KernelSocket:
    """Tells one browser whether the kernel is busy, and passes on completion and inspection."""

    def __init__(self, workspace: Workspace, socket: WebSocket, may_introspect: bool) -> None:
        self._may_introspect = may_introspect
        self._workspace = workspace
        self._socket = socket

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            telling = group.create_task(self._tell_state())
            async for frame in self._socket.iter_bytes():
                channel, request = _unpacked(frame)
                if request["header"]["msg_type"].endswith("_request"):
                    group.create_task(self._answer(channel, request))
            telling.cancel()

    async def _send(self, channel: str, kind: str, content: Message, parent: Message) -> None:
        message = {**new_message("cellwright", kind, content), "parent_header": parent}
        # The browser has left.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_bytes(_packed(channel, message))

    async def _tell_state(self) -> None:
        told = None
        while True:
            if (state := state_of(self._workspace)) != told:
                await self._send("iopub", "status", {"execution_state": state}, {})
            told = state
            await asyncio.sleep(_POLL_SECONDS)

    async def _answer(self, channel: str, request: Message) -> None:
        header, kind = request["header"], request["header"]["msg_type"].removesuffix("_request")
        if kind in ("complete", "inspect"):
            content = await self._introspect(kind, request["content"])
        else:
            content = {"status": "ok", **_FIXED[kind]} if kind in _FIXED else _REFUSED
        await self._send(channel, f"{kind}_reply", content, header)
        # JupyterLab treats a request as unfinished until an `idle` status for it arrives.
        await self._send("iopub", "status", {"execution_state": "idle"}, header)
        if state_of(self._workspace) == "busy":
            await self._send("iopub", "status", {"execution_state": "busy"}, {})

    async def _introspect(self, about: Literal["complete", "inspect"], asked: Message) -> Message:
        if self._may_introspect and (answer := await introspect(self._workspace, about, asked)):
            return answer
        cursor = asked.get("cursor_pos")
        nothing = {"cursor_start": cursor, "cursor_end": cursor, "found": False}
        return {"status": "ok", "matches": [], "data": {}, "metadata": {}, **nothing}
