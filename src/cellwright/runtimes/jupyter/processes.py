"""Control of a kernel that a Jupyter server has started."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from cellwright.errors import Refusal
from cellwright.runtimes.jupyter.connection import KernelConnection
from cellwright.runtimes.jupyter.server import Server
from cellwright.runtimes.remote.process import RemoteProcess
from cellwright.runtimes.remote.rpc import Rpc
from cellwright.tasks import in_background

_CAUSE_SECONDS = 2


@dataclass(frozen=True)
class _Exit:
    code: int | None


class ServerKernelProcess(RemoteProcess):
    """A kernel that the server interrupts and ends, and that the worker watches and freezes."""

    def __init__(
        self, server: Server, rpc: Rpc, connection: KernelConnection, kernel_id: str
    ) -> None:
        super().__init__(rpc, kernel_id, lambda text: None)
        self._server = server
        self._connection = connection
        self._end = in_background(self._await_end())

    async def _await_end(self) -> int | None:
        watch = asyncio.create_task(self._watch())
        try:
            await asyncio.shield(self._connection.ended)
            # The server's report can overtake the worker's, which alone has the cause.
            if self._connection.is_replaced:
                await asyncio.wait([watch], timeout=_CAUSE_SECONDS)
            return watch.result() if watch.done() else None
        finally:
            watch.cancel()

    async def _watch(self) -> int | None:
        """Has the worker wait for the exit. The server reports it too, but some seconds later."""
        with suppress(Refusal):
            worker = await self._rpc.current()
            shape = cast(type[_Exit], _Exit | None)
            if ending := await worker.call(shape, "processes.await_exit", self.key, patient=True):
                self._connection.end()
                return ending.code
        return None

    def interrupt(self) -> None:
        async def send_sigint() -> None:
            # Not for long: a late one would hit the next cell.
            with suppress(Refusal):
                await self._server.request(
                    "POST", f"api/kernels/{self.key}/interrupt", outage_seconds=1
                )

        in_background(send_sigint())

    def kill(self) -> None:
        self._connection.end()

    def detach(self) -> None:
        self._connection.close()
