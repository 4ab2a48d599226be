"""The Process and Channel seams, for a kernel or a shell command in a pod."""

import asyncio
import codecs
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from cellwright.errors import Refusal
from cellwright.runtimes.api.kernel import Channel, ChannelName, Message, Process, Usage
from cellwright.runtimes.kubernetes.exec_stream import ExecStream
from cellwright.runtimes.worker.pod.frames import PART_END

_PARTS = ("header", "parent_header", "metadata", "content")
_KILL_SECONDS = 10
_USAGE_SECONDS = 2


class PodProcess(Process, Channel):
    """For a kernel, it is the Channel too."""

    is_metered = True
    ran_out_of_memory = False

    def __init__(
        self, link: ExecStream, key: str, memory_cap: str, on_output: Callable[[str], None]
    ) -> None:
        self._link = link
        self._key = key
        self._on_output = on_output
        self._on_message: Callable[[Message], None] = lambda message: None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._end: asyncio.Future[int | None] = asyncio.Future()
        self.memory_cap = memory_cap
        link.listeners[key] = self._hear

    def _hear(self, head: list[Any], body: bytes) -> None:
        if head[0] == "message":
            message = dict(zip(_PARTS, map(json.loads, body.split(PART_END)), strict=True))
            self._on_message({**message, "msg_type": message["header"]["msg_type"]})
        elif head[0] == "printed":
            self._on_output(self._decoder.decode(body))
        else:
            self.ran_out_of_memory = head[3] is True
            self._finish(head[2] if type(head[2]) is int else None)

    def _finish(self, code: int | None) -> None:
        if self._link.listeners.pop(self._key, None):
            self._end.set_result(code)

    async def wait_for_connection(self) -> bool:
        return await self._link.wait_for_connection()

    def listen(self, on_message: Callable[[Message], None]) -> None:
        self._on_message = on_message
        self._link.send(["listen", self._key])

    async def send(self, channel: ChannelName, message: Message) -> None:
        body = PART_END.join(json.dumps(message[part]).encode() for part in _PARTS)
        self._link.send(["message", self._key, channel], body)

    def close(self) -> None:
        """Its sockets are the steward's."""

    async def ended(self) -> int | None:
        return await asyncio.shield(self._end)

    async def usage(self) -> Usage | None:
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(_USAGE_SECONDS):
                shape = cast(type[Usage], Usage | None)
                return await self._link.do(shape, "processes.usage", self._key)
        return None

    def interrupt(self) -> None:
        self._order("I")

    def freeze(self) -> None:
        self._order("F")

    def thaw(self) -> None:
        self._order("T")

    def kill(self) -> None:
        def give_up() -> None:
            if not self._end.done():
                cause = "the pod does not answer; the command is ended once it does"
                self._on_output(f"\n[Output is missing here: {cause}.]\n")
                self._finish(None)

        if not self._end.done():
            self._order("K")
            timer = asyncio.get_running_loop().call_later(_KILL_SECONDS, give_up)
            self._end.add_done_callback(lambda _: timer.cancel())

    def detach(self) -> None:
        self._finish(None)

    def _order(self, letter: str) -> None:
        if not self._end.done():
            self._link.send(["order", self._key, letter])
