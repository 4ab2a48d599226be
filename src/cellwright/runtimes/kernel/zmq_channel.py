"""A channel to a kernel's own ZeroMQ sockets.

It frames and signs messages itself. jupyter_client's session and pyzmq's futures would add a sixth
to the daemon's work for a cell, mostly for parsing dates that nothing reads.
"""

import asyncio
import hmac
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import zmq

from cellwright import yielding_json
from cellwright.runtimes.api.kernel import Channel, ChannelName, Message
from cellwright.tasks import in_background

_log = logging.getLogger(__name__)
_DELIMITER = b"<IDS|MSG>"
_PARTS = ("header", "parent_header", "metadata", "content")
# Then other work gets its turn, however many are waiting.
_MESSAGES_AT_A_TIME = 4
# A larger message is read in a thread, and those behind it wait.
_LARGE_BYTES = 500_000


class ZmqChannel(Channel):
    """Signs what it sends, and checks the signature of what it receives."""

    def __init__(self, connection: dict[str, Any], identity: str, queued: int = 4) -> None:
        self._key: bytes = connection["key"].encode()
        self._digest: str = connection["signature_scheme"].removeprefix("hmac-")
        self._loop = asyncio.get_running_loop()
        self._on_message: Callable[[Message], None] | None = None
        self._sockets: dict[str, zmq.Socket[bytes]] = {}
        self._due: set[str] = set()
        self._large: dict[str, asyncio.Task[None]] = {}
        self._prepare: Callable[[Message], None] = lambda message: None
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        place = "tcp://{}:{}" if connection["transport"] == "tcp" else "ipc://{}-{}"
        for name in ("stdin", "control", "shell", "iopub"):
            socket = context.socket(zmq.SUB if name == "iopub" else zmq.DEALER)
            socket.linger = 0
            # We connect before the kernel has bound, and the default would wait 100 ms.
            socket.reconnect_ivl = 10
            if name == "iopub":
                # A short queue makes a flood wait in the kernel instead of in our memory.
                socket.rcvhwm = queued
                socket.subscribe(b"")
            else:
                # The kernel addresses input requests by this, so an adopter keeps it.
                socket.identity = identity.encode()
                # No limit, so that sending never waits.
                socket.sndhwm = 0
            socket.connect(place.format(connection["ip"], connection[f"{name}_port"]))
            self._sockets[name] = socket

    def listen(self, on_message: Callable[[Message], None]) -> None:
        self._on_message = on_message
        for name, socket in self._sockets.items():
            self._loop.add_reader(socket.fileno(), self._read, name)
            self._read_soon(name)

    def prepare_with(self, prepare: Callable[[Message], None]) -> None:
        self._prepare = prepare

    def _read_soon(self, name: str) -> None:
        """Schedules a read. The descriptor is edge-triggered, and any socket call may reset it."""

        def read() -> None:
            self._due.remove(name)
            self._read(name)

        if name not in self._due:
            self._due.add(name)
            self._loop.call_soon(read)

    def _read(self, name: str) -> None:
        socket = self._sockets[name]
        for _ in range(_MESSAGES_AT_A_TIME):
            if socket.closed or self._on_message is None:
                return
            # Asking comes first, as it resets the descriptor.
            if not _has_message(socket) or name in self._large:
                return
            frames = socket.recv_multipart(zmq.NOBLOCK)
            if sum(map(len, frames)) > _LARGE_BYTES:
                self._large[name] = in_background(self._read_large(name, frames, self._on_message))
                return
            with _dropping_faults():
                self._on_message(self._decode(frames, json.loads))
        self._read_soon(name)

    async def _read_large(
        self, name: str, frames: list[bytes], on_message: Callable[[Message], None]
    ) -> None:
        def prepared() -> Message:
            self._prepare(message := self._decode(frames, yielding_json.loads))
            return message

        with _dropping_faults():
            on_message(await asyncio.to_thread(prepared))
        del self._large[name]
        self._read(name)

    def _decode(self, frames: list[bytes], loads: Callable[[str], Any]) -> Message:
        start = frames.index(_DELIMITER) + 1
        signature, *parts = frames[start : start + 1 + len(_PARTS)]
        if not hmac.compare_digest(signature, self._signature(parts)):
            raise ValueError("The signature is wrong")
        texts = (part.decode(errors="replace") for part in parts)
        message: Message = dict(zip(_PARTS, map(loads, texts), strict=True))
        header, message["buffers"] = message["header"], frames[start + 1 + len(_PARTS) :]
        return {**message, "msg_id": header["msg_id"], "msg_type": header["msg_type"]}

    def _signature(self, parts: Sequence[bytes]) -> bytes:
        if not self._key:
            return b""
        return hmac.digest(self._key, b"".join(parts), self._digest).hex().encode()

    async def send(self, channel: ChannelName, message: Message) -> None:
        if not self._sockets[channel].closed:
            parts = [json.dumps(message[part]).encode() for part in _PARTS]
            self._sockets[channel].send_multipart([_DELIMITER, self._signature(parts), *parts])
            self._read_soon(channel)

    async def finish_reading(self) -> None:
        while self._large:
            await asyncio.wait(self._large.values())

    def close(self) -> None:
        for socket in self._sockets.values():
            if not socket.closed:
                self._loop.remove_reader(socket.fileno())
                socket.close()


@contextmanager
def _dropping_faults() -> Iterator[None]:
    """The kernel is untrusted: nothing that it sends may stop its reader."""
    try:
        yield
    except Exception as error:
        _log.warning("Dropped a kernel message: %s", type(error).__name__)


def _has_message(socket: zmq.Socket[bytes]) -> bool:
    return bool(int(socket.get(zmq.EVENTS)) & zmq.POLLIN.value)
