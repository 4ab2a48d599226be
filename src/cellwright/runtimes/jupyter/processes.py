"""The Process seam for a kernel and for a shell command on a Jupyter server."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Literal, cast

from cellwright.errors import Refusal
from cellwright.runtimes.api.kernel import Process, Usage
from cellwright.runtimes.jupyter.connection import KernelConnection
from cellwright.runtimes.jupyter.rpc_transport import Steward
from cellwright.runtimes.jupyter.server import Server
from cellwright.runtimes.kernel.client import guest_source
from cellwright.runtimes.remote.rpc import Runner
from cellwright.tasks import in_background

_CAUSE_SECONDS = 2
_KILL_SECONDS = 10
_USAGE_SECONDS = 2


@dataclass(frozen=True)
class _Exit:
    code: int | None


@dataclass(frozen=True)
class _Output:
    text: str
    code: int | Literal["running"] | None = "running"


class _Metered(Process):
    is_metered = True

    def __init__(self, errands: Callable[[], Awaitable[Runner]], key: str) -> None:
        self._ready = errands
        self._key = key
        self._in_order = asyncio.Lock()

    async def usage(self) -> Usage | None:
        asking = asyncio.create_task(self._usage())
        return (
            asking.result() if (await asyncio.wait([asking], timeout=_USAGE_SECONDS))[0] else None
        )

    async def _usage(self) -> Usage | None:
        with suppress(Refusal):
            shape = cast(type[Usage], Usage | None)
            return await (await self._ready()).do(shape, "processes.usage", self._key)
        return None

    def freeze(self) -> None:
        in_background(self._set_frozen(True))

    def thaw(self) -> None:
        in_background(self._set_frozen(False))

    async def _set_frozen(self, frozen: bool) -> None:
        async with self._in_order:
            with suppress(Refusal):
                errands = await self._ready()
                await errands.do(NoneType, "processes.freeze", self._key, frozen, patient=True)


class RemoteKernelProcess(_Metered):
    def __init__(
        self, server: Server, steward: Steward, connection: KernelConnection, kernel_id: str
    ) -> None:
        super().__init__(steward.ready, kernel_id)
        self._server = server
        self._connection = connection
        self._end = in_background(self._await_end(steward))

    async def _await_end(self, steward: Steward) -> int | None:
        watch = asyncio.create_task(self._watch(steward))
        try:
            await asyncio.shield(self._connection.ended)
            # The server's word can overtake the steward's, which alone has the cause.
            if self._connection.is_replaced:
                await asyncio.wait([watch], timeout=_CAUSE_SECONDS)
            return watch.result() if watch.done() else None
        finally:
            watch.cancel()

    async def _watch(self, steward: Steward) -> int | None:
        """Without this, the server still tells us of a death, a few seconds later."""
        with suppress(Refusal):
            errands = await steward.ready()
            shape = cast(type[_Exit], _Exit | None)
            if ending := await errands.do(shape, "processes.await_exit", self._key, patient=True):
                self._connection.end()
                return ending.code
        return None

    async def ended(self) -> int | None:
        return await asyncio.shield(self._end)

    def interrupt(self) -> None:
        async def send_sigint() -> None:
            # Not for long: a late one would hit the next cell.
            with suppress(Refusal):
                await self._server.request("POST", f"api/kernels/{self._key}/interrupt", patience=1)

        in_background(send_sigint())

    def kill(self) -> None:
        self._connection.end()

    def detach(self) -> None:
        self._connection.close()


class RemoteCommand(_Metered):
    def __init__(self, errands: Runner, command: str, on_output: Callable[[str], None]) -> None:
        self._errands = errands
        super().__init__(lambda: asyncio.sleep(0, errands), secrets.token_hex(8))
        self._on_output = on_output
        self._end: asyncio.Future[int | None] = asyncio.Future()
        self.started = asyncio.create_task(
            errands.do(NoneType, "processes.start", self._key, command, guest_source("keeper"))
        )
        in_background(self._follow())

    async def once_started(self) -> "RemoteCommand":
        try:
            await asyncio.shield(self.started)
        except asyncio.CancelledError:
            self.kill()
            raise
        return self

    async def _follow(self) -> None:
        code = None
        try:
            await self.started
            while True:
                output = await self._errands.do(_Output, "processes.read", self._key, patient=True)
                if not self._end.done():
                    self._on_output(output.text)
                if output.code != "running":
                    code = output.code
                    return
        except Refusal:
            self._give_up("the remote machine broke off")
        finally:
            if not self._end.done():
                self._end.set_result(code)

    def _give_up(self, cause: str) -> None:
        if not self._end.done():
            self._on_output(f"\n[Output is missing here: {cause}.]\n")
            self._end.set_result(None)

    async def ended(self) -> int | None:
        return await asyncio.shield(self._end)

    def interrupt(self) -> None:
        in_background(self._order("I"))

    def kill(self) -> None:
        if not self._end.done():
            in_background(self._order("K"))
            cause = "the remote machine does not answer; the command is ended once it does"
            asyncio.get_running_loop().call_later(_KILL_SECONDS, self._give_up, cause)

    def detach(self) -> None:
        """A new daemon's steward takes the old one's place, which ends its commands."""

    async def _order(self, letter: str) -> None:
        with suppress(Refusal):
            await self.started
            await self._errands.do(NoneType, "processes.order", self._key, letter, patient=True)
