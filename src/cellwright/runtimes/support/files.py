"""The Files seam over a folder on this machine."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable

from cellwright.folder import Entry, Folder
from cellwright.runtimes.api.files import Files

_CHUNK_BYTES = 1 << 20


class FolderFiles(Files):
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    async def locate(self, path: str) -> str:
        return self._folder.locate(path)

    async def find(self, path: str) -> Entry | None:
        return self._folder.find(path)

    async def entries(self, path: str) -> list[Entry]:
        return await asyncio.to_thread(self._folder.entries, path)

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        with self._folder.open(path) as file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                yield chunk

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        with self._folder.staging(path, mode) as staged:
            async for chunk in content:
                await asyncio.to_thread(staged.file.write, chunk)
            written = await asyncio.to_thread(staged.seal)
            staged.publish()
        return written

    async def remove(self, path: str) -> None:
        self._folder.remove(path)
