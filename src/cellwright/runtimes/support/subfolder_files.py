"""The Files seam over one folder within another's reach."""

import posixpath
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import replace

from cellwright.folder import Entry
from cellwright.runtimes.api.files import Files


class FilesBelow(Files):
    def __init__(self, files: Files, top: str) -> None:
        self._files = files
        self._top = top

    def _shown(self, entry: Entry) -> Entry:
        return replace(entry, path=posixpath.relpath(entry.path, self._top))

    async def locate(self, path: str) -> str:
        return posixpath.relpath(await self._files.locate(f"{self._top}/{path}"), self._top)

    async def find(self, path: str) -> Entry | None:
        entry = await self._files.find(f"{self._top}/{path}")
        return entry and self._shown(entry)

    async def entries(self, path: str) -> list[Entry]:
        return list(map(self._shown, await self._files.entries(f"{self._top}/{path}")))

    def read(self, path: str) -> AsyncGenerator[bytes, None]:
        return self._files.read(f"{self._top}/{path}")

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        return self._shown(await self._files.write(f"{self._top}/{path}", content, mode))

    async def remove(self, path: str) -> None:
        await self._files.remove(f"{self._top}/{path}")
