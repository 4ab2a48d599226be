"""The daemon's end of a pod's exec stream, which carries RPC calls and the kernels' messages."""

import asyncio
import json
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from cellwright.errors import Refusal
from cellwright.runtimes.code_bundle import GUEST_VERSION, loading, reference, script
from cellwright.runtimes.kubernetes.cluster import ClusterRejected
from cellwright.runtimes.kubernetes.conditions import NEEDS
from cellwright.runtimes.remote.rpc import Rpc, decode
from cellwright.runtimes.support.http import Unreachable
from cellwright.runtimes.worker.pod.frames import Frame, Frames
from cellwright.tasks import pauses
from cellwright.text import shorten

T = TypeVar("T")
_log = logging.getLogger(__name__)
_WORKER = "runtimes.worker.pod.main"
_INPUT, _OUTPUT = b"\0", b"\1"
_PIECE_BYTES = 256 << 10
_LONGEST_WELCOME_BYTES = 10_000
_PING_SECONDS = 10
_RECEIPT_SECONDS = 0.1
_RECEIPT_BYTES = 512 << 10
_FIELDS = TypeAdapter(dict[str, Any])


class Welcome(BaseModel):
    """The worker's answer to our greeting."""

    # It differs after a restart of the container.
    instance: str
    received: int
    # The keys of the kernels that have outlived a daemon.
    kernels: list[str]
    # Why Landlock cannot be used, if it cannot.
    sandbox_failure: str | None


class _OtherVersion(Exception):
    """The pod's worker has the code of another version of Cellwright."""


@cache
def _code() -> dict[str, dict[str, str]]:
    """The worker, in the form that worker/pod/boot.py takes."""
    worker = f"{reference(_WORKER)}.PodWorker({GUEST_VERSION}, *arguments)"
    start = f"{loading(_WORKER)}\nSteward = lambda *arguments: {worker}"
    names = "entry", "landlock", "ipykernel_main"
    scripts = {name: script(f"guest.launch.{name}") for name in names}
    return {"modules": {"_cellwright_start": start}, "scripts": scripts}


@dataclass(eq=False)
class ExecStream(Rpc):
    """The connection to one worker. It lasts as long as that worker, through any gap."""

    dial: Callable[[], Awaitable[ClientConnection]]
    replace_worker: Callable[[], Awaitable[None]]
    outage_seconds: float

    def __post_init__(self) -> None:
        self._daemon_id = secrets.token_hex(8)
        self._frames = Frames()
        self._answers: dict[str, asyncio.Future[Frame]] = {}
        self._has_output = asyncio.Event()
        self._is_up = asyncio.Event()
        self._last_heard = self._up_since = self._down_since = time.monotonic()
        self._receipt: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self.failure: Refusal = Unreachable("The pod", "no answer in time")
        self.welcome: Welcome | None = None
        # By the key of a process. Each is told of the stream's end as of its own.
        self.listeners: dict[str, Callable[[list[Any], bytes], None]] = {}
        self.ended: asyncio.Future[Refusal] = asyncio.Future()
        self.on_drop: Callable[[], None] = lambda: None
        self.on_return: Callable[[], None] = lambda: None

    def open(self) -> None:
        if self._task is None and not self.ended.done():
            self._down_since = time.monotonic()
            self._task = asyncio.create_task(self._stay_connected())

    def end(self, why: Refusal, for_memory: bool = False) -> None:
        if not self.ended.done():
            self.ended.set_result(why)
            if self._task:
                self._task.cancel()
            for key, listener in list(self.listeners.items()):
                listener(["ended", key, -9 if for_memory else None, for_memory], b"")

    @property
    def outage(self) -> Refusal | None:
        """Why we have been cut off for more than a moment, if we have."""
        is_down = self._task and not self._is_up.is_set() and not self.ended.done()
        return self.failure if is_down and time.monotonic() - self._down_since > 3 else None

    def send(self, head: list[Any], body: bytes = b"") -> None:
        """Queues a frame, to go out once the stream is up. It never waits."""
        if not self.ended.done():
            self._frames.send(head, body)
            self._has_output.set()

    async def ready(self, seconds: float | None = None) -> Welcome:
        if not self._is_up.is_set() or self.ended.done():
            coming_up = asyncio.create_task(self._is_up.wait())
            try:
                await self._await(coming_up, seconds or self.outage_seconds)
            finally:
                coming_up.cancel()
        assert self.welcome
        return self.welcome

    async def _await(self, future: asyncio.Future[Any], outage_seconds: float) -> None:
        """Waits for the future. Refuses if the stream ends or is down for too long."""
        asked = time.monotonic()
        while True:
            await asyncio.wait([future, self.ended], timeout=1, return_when="FIRST_COMPLETED")
            if self.ended.done():
                raise Refusal(self.ended.result().code, self.ended.result().message)
            if future.done():
                return
            waited = time.monotonic() - max(self._down_since, asked)
            if not self._is_up.is_set() and waited > outage_seconds:
                raise Refusal(self.failure.code, self.failure.message)

    async def _ask(
        self, kind: str, details: list[Any], body: bytes, outage_seconds: float
    ) -> Frame:
        call_id = secrets.token_hex(6)
        answer = self._answers[call_id] = asyncio.Future()
        try:
            self.send([kind, call_id, *details], body)
            await self._await(answer, outage_seconds)
            return answer.result()
        finally:
            del self._answers[call_id]

    async def wait_for_connection(self) -> bool:
        """Waits for a ping's answer, as a dead stream can look open. True if it was down."""
        was_up, last_drop = self._is_up.is_set(), self._down_since
        with suppress(Refusal):
            await self._ask("ping", [], b"", math.inf)
        return not was_up or self._down_since != last_drop

    async def call(
        self,
        shape: type[T],
        method: str,
        *arguments: object,
        patient: bool | None = None,
        body: bytes = b"",
    ) -> T:
        """`body` is the last argument. Bytes travel beside the JSON, in both directions."""
        outage_seconds = math.inf if patient else self.outage_seconds
        # What the caller is told has failed should not happen once the stream is back.
        await self.ready(outage_seconds)
        head, content = await self._ask("call", [method, arguments], body, outage_seconds)
        try:
            answer = json.loads(head[2])
            return decode(shape, {**answer, "result": content} if shape is bytes else answer)
        except (ValueError, LookupError, TypeError):
            raise Refusal(
                "runtime_unavailable", "The pod's answer cannot be read. Try again."
            ) from None

    async def _stay_connected(self) -> None:
        waits = pauses()
        while True:
            try:
                websocket = await self.dial()
                try:
                    await self._exchange(websocket)
                except _OtherVersion:
                    await self.replace_worker()
                finally:
                    websocket.transport.abort()
            except Refusal as refusal:
                self.failure = refusal
                if isinstance(refusal, ClusterRejected) and not self.welcome:
                    self.end(refusal)
            except (ConnectionClosed, ValueError, TimeoutError) as error:
                cause = "no answer in time" if isinstance(error, TimeoutError) else None
                self.failure = Unreachable("The pod", cause or "the connection broke")
            if self._is_up.is_set():
                self._is_up.clear()
                self._frames.suspend()
                if time.monotonic() - self._up_since > 1:
                    waits = pauses()
                self._down_since = time.monotonic()
                self.on_drop()
            await asyncio.sleep(next(waits))

    async def _exchange(self, websocket: ClientConnection) -> None:
        async with asyncio.timeout(self.outage_seconds):
            welcome, rest = await self._greet(websocket)
        if self.welcome and welcome.instance != self.welcome.instance:
            # Another worker. The pod's status says why, and whoever watches that ends this stream.
            raise Unreachable("The pod", "it has started again")
        if self.welcome:
            self.on_return()
        self.welcome = welcome
        self._last_heard = self._up_since = time.monotonic()
        self._frames.resume(welcome.received)
        self._is_up.set()
        self._has_output.set()
        helpers = [asyncio.create_task(work(websocket)) for work in (self._write, self._ping)]
        try:
            self._receive(rest)
            while True:
                if (piece := await websocket.recv(decode=False)).startswith(_OUTPUT):
                    self._receive(piece[1:])
                    # Receiving does not yield while messages are waiting.
                    await asyncio.sleep(0)
        finally:
            for helper in helpers:
                helper.cancel()

    async def _greet(self, websocket: ClientConnection) -> tuple[Welcome, bytes]:
        greeting = {"daemon": self._daemon_id, "received": self._frames.received, **_code()}
        await websocket.send(_INPUT + json.dumps(greeting).encode() + b"\n")
        heard = b""
        while b"\n" not in heard and len(heard) < _LONGEST_WELCOME_BYTES:
            if (piece := await websocket.recv(decode=False)).startswith(_OUTPUT):
                heard += piece[1:]
        line, _, rest = heard.partition(b"\n")
        fields = _FIELDS.validate_json(line)
        if "failure" in fields:
            cause = shorten(str(fields["failure"]), 200)
            raise ClusterRejected(
                "runtime_unavailable", f"The image cannot be used ({cause}). {NEEDS}"
            )
        # The greeting and this line are all that two versions ever exchange.
        if fields.get("version") != GUEST_VERSION:
            raise _OtherVersion
        return Welcome.model_validate(fields), rest

    async def _write(self, websocket: ClientConnection) -> None:
        outgoing = self._frames.outgoing
        with suppress(ConnectionClosed):
            while await self._has_output.wait():
                self._has_output.clear()
                while piece := outgoing[:_PIECE_BYTES]:
                    del outgoing[:_PIECE_BYTES]
                    await websocket.send(_INPUT + piece)

    async def _ping(self, websocket: ClientConnection) -> None:
        pause = min(_PING_SECONDS, self.outage_seconds / 2)
        while time.monotonic() - self._last_heard < pause + self.outage_seconds:
            self.send(["ping", ""])
            await asyncio.sleep(pause)
        websocket.transport.abort()

    def _receive(self, data: bytes) -> None:
        self._last_heard = time.monotonic()
        for head, body in self._frames.receive(data):
            try:
                if head[0] != "answer":
                    if listener := self.listeners.get(head[1]):
                        listener(head, body)
                elif (answer := self._answers.get(head[1])) and not answer.done():
                    answer.set_result((head, body))
            except Exception as error:
                # The kernel is untrusted: nothing that it sends may stop its reader.
                _log.warning("Dropped a message from a pod: %s", type(error).__name__)
        if self._frames.unreported_bytes > _RECEIPT_BYTES:
            self._confirm()
        elif self._receipt is None:
            self._receipt = asyncio.get_running_loop().call_later(_RECEIPT_SECONDS, self._confirm)

    def _confirm(self) -> None:
        self._receipt = None
        self._frames.send_receipt()
        self._has_output.set()


class PodRpc(Rpc):
    """Calls to a workspace's worker, whichever pod and container it is in by now."""

    def __init__(self, stream: Callable[[], ExecStream]) -> None:
        self._stream = stream

    async def current(self) -> ExecStream:
        return self._stream()

    async def call(
        self, shape: type[T], method: str, *arguments: object, patient: bool | None = None
    ) -> T:
        return await self._stream().call(shape, method, *arguments, patient=patient)
