"""One command's conversation with the command line."""

import asyncio
from contextlib import suppress

from cellwright.daemon.listener import Daemon, send
from cellwright.workspaces.caller import Caller


class Exchange:
    def __init__(
        self,
        daemon: Daemon,
        caller: Caller,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.daemon = daemon
        self.core = daemon.core
        self.caller = caller
        self._reader = reader
        self._writer = writer

    async def send(self, **message: object) -> None:
        """A command goes on to its end, and tidies up, even if nobody is listening."""
        if not self._writer.is_closing():
            send(self._writer, message)
            with suppress(ConnectionError):
                await self._writer.drain()

    async def hung_up(self) -> None:
        with suppress(ConnectionError):
            await self._reader.read()
