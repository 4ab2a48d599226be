"""The daemon's end of the steward: see far_side/."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from importlib import resources
from typing import Any, TypeVar

from pydantic import TypeAdapter

from cellwright.errors import ErrorCode, Refusal
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.jupyter.connection import KernelConnection
from cellwright.runtimes.jupyter.sessions import Sessions
from cellwright.runtimes.kernel.client import GuestFailed, KernelDied, calling, running

T = TypeVar("T")
_FAR_SIDE = "runtimes.worker"
_MODULES = (
    *("errors", "text", "folder", "runtimes.worker.hardware", "runtimes.worker.installer"),
    *(
        f"{_FAR_SIDE}.{name}"
        for name in ("disk", "processes", "packages", "clean_room", "kernel_main")
    ),
)
_INSTALL = """
import sys, types
for name, source in sources.items():
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        step = ".".join(parts[:depth])
        if step not in sys.modules:
            module = sys.modules[step] = types.ModuleType(step)
            module.__package__ = step.rpartition(".")[0]
            if step == name:
                exec(compile(source, "<" + name + ">", "exec"), module.__dict__)
sys.modules["_cellwright_steward"] = sys.modules[name]
"""
_START_SECONDS = 120
# In case a ring is lost to the server's limit on output.
_ASK_AGAIN_SECONDS = 10
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class StewardEnded(Refusal):
    def __init__(self) -> None:
        super().__init__("runtime_lost", "The remote machine broke off. Try again.")


class Steward:
    """Started at the first errand, and again if it has ended."""

    def __init__(
        self, sessions: Sessions, settle_in: Callable[["Errands"], Awaitable[None]]
    ) -> None:
        self._sessions = sessions
        self._settle_in = settle_in
        self._errands: Errands | None = None
        self._starting = asyncio.Lock()

    async def ready(self) -> "Errands":
        async with self._starting:
            if self._errands is None or self._errands.connection.ended.done():
                self._errands = await self._start()
            return self._errands

    async def _start(self) -> "Errands":
        errands = Errands(self._sessions.connect(await self._sessions.start("steward")))
        package = resources.files("cellwright")
        sources = {
            f"cellwright.{name}": package.joinpath(f"{name.replace('.', '/')}.py").read_text(
                "utf-8"
            )
            for name in _MODULES
        }
        try:
            async with asyncio.timeout(_START_SECONDS):
                await errands.connection.evaluate(running(_INSTALL, sources=sources))
                await self._settle_in(errands)
        except BaseException as error:
            errands.connection.close()
            if isinstance(error, KernelDied | GuestFailed | TimeoutError):
                raise Refusal(
                    "runtime_unavailable",
                    f"No kernel could be used there ({str(error) or 'no answer'}). It takes "
                    "ipykernel 6 or newer, on Python 3.9 or newer.",
                ) from error
            raise
        return errands

    async def do(self, shape: type[T], errand: str, *arguments: object) -> T:
        """For errands that can be repeated: code on that machine may just have ended it."""
        with suppress(StewardEnded):
            return await (await self.ready()).do(shape, errand, *arguments)
        return await (await self.ready()).do(shape, errand, *arguments)


class Errands:
    def __init__(self, connection: KernelConnection) -> None:
        self.connection = connection
        self._rings: dict[str, asyncio.Event] = {}
        connection.on_message = self._hear
        connection.on_drop = self._ring_all
        connection.ended.add_done_callback(lambda _: self._stop())
        connection.open()

    def _hear(self, message: Message) -> None:
        is_ring = message["msg_type"] == "display_data"
        if is_ring and (ring := self._rings.get(message["content"]["metadata"].get("ticket"))):
            ring.set()

    def _ring_all(self) -> None:
        for ring in self._rings.values():
            ring.set()

    def _stop(self) -> None:
        self.connection.close()
        self._ring_all()

    async def do(self, shape: type[T], errand: str, *arguments: object, patient: bool = False) -> T:
        """Code on that machine can tamper with the steward, so the answer is held to `shape`."""
        try:
            answer = json.loads(await self._fetch(errand, list(arguments), patient))
            if "refusal" in answer:
                raise Refusal(*_adapter(tuple[ErrorCode, str]).validate_python(answer["refusal"]))
            result: T = _adapter(shape).validate_python(answer["result"])
            return result
        except KernelDied:
            raise StewardEnded from None
        except (GuestFailed, ValueError, KeyError, TypeError):
            self.connection.close()
            raise StewardEnded from None

    async def _fetch(self, errand: str, arguments: list[object], patient: bool) -> str:
        ticket = secrets.token_hex(8)
        ring = self._rings[ticket] = asyncio.Event()
        slices: list[str] = []
        try:
            while True:
                ring.clear()
                asking = calling("steward", "ask", ticket, errand, arguments, sum(map(len, slices)))
                if answer := await self.connection.evaluate(asking, patient):
                    slices.append(answer[0])
                    if not answer[0] or sum(map(len, slices)) >= answer[1]:
                        return "".join(slices)
                else:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(ring.wait(), _ASK_AGAIN_SECONDS)
        finally:
            del self._rings[ticket]
