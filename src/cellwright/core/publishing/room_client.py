"""The client of a kernel in a clean room, for the gate and for variants."""

import asyncio
from contextlib import suppress

from cellwright.core.execution.failure import Failure, read_failure
from cellwright.core.publishing.clean_outputs import CleanOutputs
from cellwright.core.publishing.clean_packages import CleanPackages
from cellwright.guest.constants import INSTALL_PROMPT
from cellwright.redaction import Redactor
from cellwright.runtimes.api.kernel import Kernel, Message
from cellwright.runtimes.kernel.client import GuestFailed, KernelClient, KernelDied

ROOM_ANSWER_SECONDS = 120


class RoomClient(KernelClient):
    """Collects each cell's outputs, and answers `%pip` from the room's packages."""

    def __init__(self, kernel: Kernel, packages: CleanPackages, redactor: Redactor) -> None:
        self.outputs = CleanOutputs(redactor)
        self._packages, self._redactor = packages, redactor
        self._cell_of_request: dict[str, str] = {}
        self._install: asyncio.Task[None] | None = None
        super().__init__(kernel, self._collect)

    def begin_cell(self, cell: str, request_id: str) -> None:
        self._cell_of_request[request_id] = cell
        self.outputs.begin(cell, request_id)

    async def last_failure(self) -> Failure | None:
        with suppress(KernelDied, GuestFailed, TimeoutError, AttributeError):
            async with asyncio.timeout(ROOM_ANSWER_SECONDS):
                last = await self.ask("kernel.last_outcome", "last")
            return read_failure(self._redactor.redact_output(last.get("failure")))
        return None

    async def end(self, politely: bool) -> None:
        if install := self._install:
            install.cancel()
            await asyncio.wait([install])
        await self.shut_down(politely=politely)

    def _collect(self, message: Message) -> None:
        cell = self._cell_of_request.get(message.get("parent_header", {}).get("msg_id"))
        if cell is None or message["msg_type"] == "execute_input":
            return
        if message["msg_type"] != "input_request":
            self.outputs.apply(cell, message)
            return
        prompt = str(self._redactor.redact(message["content"]).get("prompt"))
        if self._install is None and prompt.startswith(INSTALL_PROMPT):
            request = prompt.removeprefix(INSTALL_PROMPT)
            self._install = asyncio.create_task(self._answer_install(cell, request))

    async def _answer_install(self, cell: str, request: str) -> None:
        answer = await self._packages.answer(cell, request)
        self._install = None
        await self.send("stdin", "input_reply", {"value": answer})
