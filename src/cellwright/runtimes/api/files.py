"""File access to a workspace's folder, wherever that is."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from cellwright.folder import Entry
from cellwright.runtimes.api.interface import Interface

# In the state folder: the file watcher's rules, and the old versions that it keeps.
CHANGES_FOLDER = "changes"
# And what a run of variants needs only until it ends.
VARIANTS_FOLDER = "variants"
# In its temporary folder: cache entries, on their way between the kernel and the store.
CACHE_STAGING = "cellwright-cache"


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

    @abstractmethod
    async def remove(self, path: str) -> None: ...


async def in_one_piece(content: bytes) -> AsyncIterator[bytes]:
    """Wraps bytes as the async iterable that `Files.write` takes."""
    yield content


async def chunks_of(path: Path) -> AsyncIterator[bytes]:
    """Reads a file of the daemon's own."""
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, 1 << 20):
            yield chunk


async def save_chunks(chunks: AsyncIterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        async for chunk in chunks:
            await asyncio.to_thread(file.write, chunk)


@dataclass(frozen=True)
class CacheStaging:
    """A folder beside the workspace's, through which a kernel and the cell cache pass entries."""

    # Its absolute path, as the kernel sees it. It need not exist yet.
    path: str
    files: Files
