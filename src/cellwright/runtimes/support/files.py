"""`Files` for a folder on this machine and for a subfolder on any, and a bounded walk."""

import asyncio
import os
import posixpath
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from contextlib import suppress
from dataclasses import replace

from cellwright.folder import Entry, Folder, Kind
from cellwright.runtimes.api.files import Files, read_chunks, write_chunks

# Neither a call nor a kernel's start may take longer in a large project.
MOST_ENTRIES = 3000


class FolderFiles(Files):
    """Reads and writes so that a large file holds up nothing else."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def place_of(self, path: str) -> tuple[Folder, str]:
        """The folder that the path really lies in, and its path there."""
        return self._folder, self._folder.locate(path)

    def shows_as_it_is(self, inner: str) -> bool:
        """Whether `read` gives a file's own bytes. `inner` is a path as `place_of` gives it."""
        return True

    async def locate(self, path: str) -> str:
        return self._folder.locate(path)

    async def find(self, path: str) -> Entry | None:
        return self._folder.find(path)

    async def entries(self, path: str) -> list[Entry]:
        return await asyncio.to_thread(self._folder.entries, path)

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        with self._folder.open(path) as file:
            async for chunk in read_chunks(file):
                yield chunk

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        with self._folder.staging(path, mode) as staged:
            await write_chunks(staged.file, content)
            written = await asyncio.to_thread(staged.seal)
            staged.publish()
        return written

    async def write_over(self, seen: Entry, content: AsyncIterable[bytes]) -> Entry | None:
        with self._folder.staging(seen.path) as staged:
            await write_chunks(staged.file, content)
            written = await asyncio.to_thread(staged.seal)
            return written if staged.publish_over(seen.signature) else None

    async def remove(self, path: str) -> None:
        self._folder.remove(path)


class ScratchFiles(FolderFiles):
    """A folder that is made anew after a crash, so that its files need no sync."""

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        with self._folder.staging(path, mode) as staged:
            await write_chunks(staged.file, content)
            return staged.publish_unsynced()


class FilesBelow(Files):
    """One subfolder of another `Files`, with paths relative to it."""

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


def walk(top: str, folders: list[str], most: float = MOST_ENTRIES) -> Iterator[tuple[str, Kind]]:
    """Lists `folders` below `top`, breadth first. The caller appends those that it wants entered.

    The top itself is "", and any other ends in a slash. A special file counts as a file.
    """
    for folder in folders:
        with suppress(OSError), os.scandir(f"{top}/{folder}") as entries:
            for entry in entries:
                if (most := most - 1) < 0:
                    return
                kind: Kind = "folder" if entry.is_dir(follow_symlinks=False) else "file"
                yield folder + entry.name, "link" if entry.is_symlink() else kind
