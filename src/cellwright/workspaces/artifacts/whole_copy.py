"""Copies one whole version of a project's file into the registry, while others may write it."""

import asyncio
import fcntl
import hashlib
import signal
import sys
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.store.contents import Content
from cellwright.store.store import Store

_ATTEMPTS = 3
# A second write within one tick of the system's clock would leave a file's times as they were.
_TICK_SECONDS = 0.011
# A file that is open for writing counts as at rest after this long, as an idle database is.
_REST_SECONDS = 2
_PATIENCE_SECONDS = 5


def version_of(original: Entry) -> str:
    """With the time of change, as `cp -p` and `rsync` put the time of writing back."""
    return f"{original.signature}:{original.changed_ns}"


def sha256_of(folder: Folder, path: str) -> str:
    digest = hashlib.sha256()
    with folder.open(path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


async def copy_whole(
    store: Store, root: Folder, path: str, read: Callable[[], AsyncGenerator[bytes, None]]
) -> tuple[Content, Entry]:
    """Gives the bytes, and the file as it was all through their reading."""
    for _ in range(_ATTEMPTS):
        before, is_open = await _at_rest(root, path)
        async with aclosing(read()) as chunks:
            content = await store.contents.put(chunks)
        # One long write, or one through a mapping, goes on without moving the file's times.
        is_steady = not is_open or await asyncio.to_thread(sha256_of, root, path) == content.sha256
        if is_steady and (after := root.find(path)) and version_of(after) == version_of(before):
            return content, before
        if not store.artifacts.has_content(content.sha256):
            store.contents.discard(content)
    raise _being_written(path)


async def _at_rest(root: Folder, path: str) -> tuple[Entry, bool]:
    """The file, and whether a process has it open for writing."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while entry := root.find(path):
        is_open = _is_open_for_writing(root, path)
        age = abs(time.time() - entry.changed_ns / 1e9)
        if (left := (_REST_SECONDS if is_open else _TICK_SECONDS) - age) <= 0:
            return entry, is_open
        if time.monotonic() > deadline:
            raise _being_written(path)
        await asyncio.sleep(min(left, 0.1))
    raise root.missing(path)


def _is_open_for_writing(root: Folder, path: str) -> bool:
    """Linux refuses a read lease then. Elsewhere, and for another user's file, it is not known."""
    if sys.platform == "linux":
        with root.open(path) as file, suppress(OSError):
            # A writer who comes while we hold it would otherwise end the daemon with SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _being_written(path: str) -> Refusal:
    return Refusal(
        "invalid_input",
        f"{path} is being written, so no whole version of it could be copied. Try again when that "
        "has ended.",
    )
