"""File access to a workspace's folder, wherever that is."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from dataclasses import dataclass
from typing import Protocol

from cellwright.folder import Entry


class Files(Protocol):
    """Moves bytes in and out of the workspace's folder, and never leaves that folder."""

    async def locate(self, path: str) -> str: ...

    async def find(self, path: str) -> Entry | None: ...

    async def entries(self, path: str) -> list[Entry]: ...

    def read(self, path: str) -> AsyncGenerator[bytes, None]: ...

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry: ...

    async def remove(self, path: str) -> None: ...


async def in_one_piece(content: bytes) -> AsyncIterator[bytes]:
    """For `Files.write`, when all of it is at hand."""
    yield content


@dataclass(frozen=True)
class CacheStaging:
    """A folder beside the workspace's, through which a kernel and the cache pass entries."""

    # Its absolute path, as the kernel sees it. It need not exist yet.
    place: str
    files: Files
