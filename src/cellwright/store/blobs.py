"""Large values, each in a file named by its SHA-256."""

import fcntl
import hashlib
import os
import threading
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cellwright.folder import STAGED_PREFIX, Folder
from cellwright.guest.syncing import make_folders
from cellwright.store.damage import damaged


@contextmanager
def _locked(top: Path, how: int) -> Iterator[None]:
    descriptor = os.open(top, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def holding_blobs(home: Path) -> Iterator[None]:
    """Keeps the blobs that the store names now, for a reader in any thread or process."""
    with ExitStack() as stack:
        # Where the folder is missing or has no locks, nothing is removed from it either.
        with suppress(OSError):
            stack.enter_context(_locked(home / "blobs", fcntl.LOCK_SH))
        yield


class Blobs:
    """The folder of outputs that are too large for a row."""

    def __init__(self, top: Path) -> None:
        make_folders(top)
        self._folder = Folder(top, "the blob store")
        # Those put since a collection began, whose rows it has not seen.
        self._new: set[str] = set()
        self._removing = threading.Lock()

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if not self.claim(digest):
            with self._folder.replacing(digest, mode=0o400) as file:
                file.write(content)
        return digest

    def claim(self, digest: str) -> bool:
        """Keeps a blob from a collection that is under way. False if there is no such blob."""
        with self._removing:
            self._new.add(digest)
        return (self._folder.top / digest).exists()

    def get(self, digest: str) -> bytes:
        try:
            return (self._folder.top / digest).read_bytes()
        except FileNotFoundError:
            raise damaged("the file of an output is missing") from None

    def remove_unfinished(self) -> None:
        """Removes a killed daemon's partial files. Call it only while nothing is being put."""
        for path in self._folder.top.glob(f"{STAGED_PREFIX}*"):
            path.unlink()

    def begin_collection(self) -> None:
        """Call it as the snapshot is taken that says which blobs are used."""
        self._new = set()

    def others_than(self, digests: Container[str]) -> list[str]:
        names = os.listdir(self._folder.top)
        return [name for name in names if name not in digests and not name.startswith(".")]

    def remove(self, digests: list[str]) -> bool:
        """Gives False, and removes nothing, while an earlier reader may still want them."""
        try:
            # A moment is enough, as a reader that begins later finds no row for them.
            with _locked(self._folder.top, fcntl.LOCK_EX | fcntl.LOCK_NB):
                pass
        except BlockingIOError:
            return not digests
        for digest in digests:
            with self._removing:
                if digest not in self._new:
                    (self._folder.top / digest).unlink(missing_ok=True)
        return True
