"""One command's conversation with the command line."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from cellwright.core.access.caller import Caller
from cellwright.daemon.listener import Daemon, send
from cellwright.errors import Refusal
from cellwright.store.records import Manifest
from cellwright.text import shorten, some


class CommandConnection:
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

    def nearest(self, fits: Callable[[Manifest], bool], subject: str | None) -> list[Manifest]:
        """A person may mean a workspace of any root and subject. Their own root comes first."""
        known = filter(fits, self.core.owned(self.caller, any_root=True))
        found = [m for m in known if (subject or m.subject).lower() == m.subject]
        return [m for m in found if m.root == str(self.caller.settings.root)] or found

    def find(self, name: str, subject: str | None = None) -> Manifest | None:
        found = self.nearest(lambda manifest: manifest.name == name, subject)
        if len(subjects := sorted({manifest.subject for manifest in found})) > 1:
            raise Refusal(
                "invalid_input", f"{some(subjects)} each have a {name}. Choose one with --subject."
            )
        if len(found) > 1:
            roots = some([manifest.root for manifest in found])
            raise Refusal("invalid_input", f"{name} exists under {roots}. Choose one with --root.")
        return next(iter(found), None)

    def named(self, name: str, subject: str | None = None) -> Manifest:
        if manifest := self.find(name, subject):
            return manifest
        raise Refusal(
            "not_found", f"There is no workspace {shorten(name, 80)!r}. See `cellwright list`."
        )

    @property
    def has_hung_up(self) -> bool:
        return self._reader.at_eof() or self._reader.exception() is not None

    async def hung_up(self) -> None:
        with suppress(ConnectionError):
            await self._reader.read()
