"""The bytes of artifacts, each in a read-only file named by its SHA-256. Everything streams."""

import asyncio
import errno
import hashlib
import os
from collections.abc import AsyncGenerator, AsyncIterable, Container, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakSet

from cellwright.errors import Refusal
from cellwright.folder import SMALL_BYTES, STAGED_PREFIX, Folder, remove_tree
from cellwright.guest.syncing import make_folders, sync_paths

_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 64 << 10
# A smaller file is copied again in no time.
_REMEMBERED_BYTES = 16 << 20


@dataclass(eq=False)
class Content:
    """The hash and size of stored bytes, which are not collected while this object lives."""

    sha256: str
    size: int
    head: bytes = b""
    # The bytes were not stored before, so the file is what has just been hashed.
    is_new: bool = False
    # Why it is unsafe to load, in words.
    pickle: str | None = None
    # Of the file that the bytes came from, as folder.private_mode gives it.
    private_mode: int | None = None


@contextmanager
def while_there_is_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Refusal(
            "runtime_unavailable",
            "The disk with Cellwright's home has no room for the registry's copy. Have a person "
            "free some space, as with `cellwright gc`, then try again.",
        ) from error


class Contents:
    """The folder of artifacts' bytes."""

    def __init__(self, top: Path) -> None:
        make_folders(top)
        self._folder = Folder(top, "the artifact registry")
        self._in_use: WeakSet[Content] = WeakSet()
        self._origins: dict[str, tuple[str, int]] = {}

    def path(self, sha256: str) -> Path:
        return self._folder.top / sha256

    async def put(self, chunks: AsyncIterable[bytes]) -> Content:
        """Stores and hashes the bytes. Call `sync` before a reply acknowledges them."""
        digest, head, size = hashlib.sha256(), b"", 0
        with self._folder.staging("incoming", mode=0o400) as staged, while_there_is_room():

            def take(chunk: bytes) -> None:
                digest.update(chunk)
                staged.file.write(chunk)

            async for chunk in chunks:
                head += chunk[: _HEAD_BYTES - len(head)]
                size += len(chunk)
                if len(chunk) < SMALL_BYTES:
                    take(chunk)
                else:
                    await asyncio.to_thread(take, chunk)
            content = Content(digest.hexdigest(), size, head)
            self._in_use.add(content)
            if not self._has(content):
                staged.publish_unsynced(content.sha256)
                content.is_new = True
        return content

    def note_origin(self, origin: str, content: Content) -> None:
        """Remembers which version of a large file the bytes came from, to avoid a second read."""
        if content.size >= _REMEMBERED_BYTES:
            self._origins[origin] = content.sha256, content.size

    def copied_from(self, origin: str) -> Content | None:
        return self.find(*self._origins[origin]) if origin in self._origins else None

    def adopt(self, file: Path, sha256: str) -> Content:
        """Moves a file with this hash in, from the same disk."""
        size = file.stat().st_size
        if known := self.find(sha256, size):
            file.unlink()
            return known
        file.chmod(0o400)
        file.rename(self.path(sha256))
        content = self.find(sha256, size)
        assert content
        content.is_new = True
        return content

    def link(self, file: Path, sha256: str) -> Content | None:
        """Shares a file with this hash, which nothing writes to any more. None on another disk."""
        with suppress(OSError):
            with file.open("rb") as opened:
                size = os.fstat(opened.fileno()).st_size
                content = Content(sha256, size, opened.read(_HEAD_BYTES))
            if not self._has(content):
                file.chmod(0o400)
                os.link(file, f"{self._folder.top}/{sha256}")
                content.is_new = True
            self._in_use.add(content)
            return content
        return None

    def find(self, sha256: str, size: int) -> Content | None:
        if not self._has(content := Content(sha256, size)):
            return None
        with self._folder.open(content.sha256) as file:
            content.head = file.read(_HEAD_BYTES)
        self._in_use.add(content)
        return content

    @contextmanager
    def scratch_folder(self) -> Iterator[Folder]:
        with TemporaryDirectory(prefix=STAGED_PREFIX, dir=self._folder.top) as name:
            yield Folder(Path(name), self._folder.label)

    def discard(self, content: Content) -> None:
        """Removes bytes that no version has, unless someone else has just put them too."""
        self._in_use.discard(content)
        if all(other.sha256 != content.sha256 for other in self._in_use):
            self.path(content.sha256).unlink(missing_ok=True)

    def _has(self, content: Content) -> bool:
        with suppress(FileNotFoundError):
            return os.stat(f"{self._folder.top}/{content.sha256}").st_size == content.size
        return False

    def sync(self, digests: Iterable[str]) -> None:
        """Flushes files to disk. It is apart from `put`, so that copying can go on meanwhile."""
        sync_paths(self.paths_to_sync(digests))

    def paths_to_sync(self, digests: Iterable[str]) -> list[str]:
        files = [f"{self._folder.top}/{digest}" for digest in digests]
        return [*files, str(self._folder.top)] if files else []

    async def read_again(self, content: Content, label: str) -> AsyncGenerator[bytes, None]:
        """Reads what `put` has just stored. A new file is not hashed a second time."""
        if content.is_new and content.size == len(content.head):
            yield content.head
        elif content.is_new:
            with self._folder.open(content.sha256) as file:
                while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                    yield chunk
        else:
            async with aclosing(self.read(content.sha256, label)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def read(self, sha256: str, label: str) -> AsyncGenerator[bytes, None]:
        """Streams the bytes, and holds the last piece back until the hash is verified."""
        digest, fix = hashlib.sha256(), "Import or add the file again."
        if not self.path(sha256).exists():
            raise Refusal("not_found", f"The bytes of {label} are not in the registry. {fix}")
        with self._folder.open(sha256) as file:

            def next_chunk() -> bytes:
                chunk = file.read(_CHUNK_BYTES)
                digest.update(chunk)
                return chunk

            if os.fstat(file.fileno()).st_size < SMALL_BYTES:
                await asyncio.sleep(0)
                chunk = next_chunk()
            else:
                chunk = await asyncio.to_thread(next_chunk)
            while len(chunk) == _CHUNK_BYTES and (more := await asyncio.to_thread(next_chunk)):
                yield chunk
                chunk = more
        if digest.hexdigest() != sha256:
            # Set aside, or the right bytes would be taken for a duplicate when they come again.
            self.path(sha256).replace(self.path(f"{sha256}.damaged"))
            raise Refusal(
                "runtime_unavailable", f"{label} is damaged in the registry: wrong SHA-256. {fix}"
            )
        yield chunk

    def unused(self, wanted: Container[str]) -> list[Path]:
        in_use = {content.sha256 for content in self._in_use}
        return [
            path
            for path in self._folder.top.iterdir()
            if not (path.name in wanted or path.name in in_use or path.name.startswith("."))
        ]

    def remove_unfinished(self) -> None:
        """Removes a killed daemon's partial files. Call it only while nothing is being put."""
        for path in self._folder.top.glob(f"{STAGED_PREFIX}*"):
            if path.is_dir():
                remove_tree(path)
            else:
                path.unlink()
