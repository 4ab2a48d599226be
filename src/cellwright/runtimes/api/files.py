"""File access to a workspace's folder, wherever that is."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cellwright.folder import SMALL_BYTES, Entry
from cellwright.runtimes.api.interface import Interface

# In the state folder: the file watcher's rules, and the old versions that it keeps.
CHANGES_FOLDER = "changes"
# And what a run of variants needs only until it ends.
VARIANTS_FOLDER = "variants"
# In its temporary folder: cache entries, on their way between the kernel and the store.
CACHE_STAGING = "cellwright-cache"
_CHUNK_BYTES = 1 << 20


class Files(Interface):
    """Reads and writes in one folder, and refuses any path that leads out of it."""

    @abstractmethod
    async def locate(self, path: str) -> str:
        """The path in its normal spelling, relative to the folder."""

    @abstractmethod
    async def find(self, path: str) -> Entry | None: ...

    @abstractmethod
    async def entries(self, path: str) -> list[Entry]: ...

    @abstractmethod
    def read(self, path: str) -> AsyncGenerator[bytes, None]: ...

    @abstractmethod
    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry: ...

    async def write_over(self, seen: Entry, content: AsyncIterable[bytes]) -> Entry | None:
        """Writes only if the file is still as it was seen. Otherwise gives None."""
        return await self.write(seen.path, content) if await self.still_has(seen) else None

    async def still_has(self, seen: Entry) -> bool:
        now = await self.find(seen.path)
        return now is not None and now.signature == seen.signature

    @abstractmethod
    async def remove(self, path: str) -> None: ...


async def in_one_piece(content: bytes) -> AsyncIterator[bytes]:
    """Wraps bytes as the async iterable that `Files.write` takes."""
    yield content


async def read_chunks(file: BinaryIO) -> AsyncGenerator[bytes, None]:
    """Reads a large file in a thread. Other tasks get a turn for a small one too."""
    if os.fstat(file.fileno()).st_size < SMALL_BYTES:
        await asyncio.sleep(0)
        if chunk := file.read(SMALL_BYTES):
            yield chunk
        if len(chunk) < SMALL_BYTES:
            return
    while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
        yield chunk


async def write_chunks(file: BinaryIO, chunks: AsyncIterable[bytes]) -> None:
    async for chunk in chunks:
        if len(chunk) < SMALL_BYTES:
            file.write(chunk)
        else:
            await asyncio.to_thread(file.write, chunk)


async def hashing(
    chunks: AsyncIterable[bytes], update: Callable[[bytes], None]
) -> AsyncIterator[bytes]:
    """Passes the chunks on, and gives each to a hash's `update`."""
    async for chunk in chunks:
        if len(chunk) < SMALL_BYTES:
            update(chunk)
        else:
            await asyncio.to_thread(update, chunk)
        yield chunk


async def chunks_of(path: Path) -> AsyncIterator[bytes]:
    """Reads a file of the daemon's own."""
    with path.open("rb") as file:
        async for chunk in read_chunks(file):
            yield chunk


async def save_chunks(chunks: AsyncIterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        await write_chunks(file, chunks)


@dataclass(frozen=True)
class CacheStaging:
    """A folder beside the workspace's, through which a kernel and the cell cache pass entries."""

    # Its absolute path, as the kernel sees it. It need not exist yet.
    path: str
    files: Files
