"""What a compressed file holds, so that a secret is not missed in a .csv.gz or an .xlsx."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from cellwright.limits import MB

_MOST_UNPACKED_BYTES = 1000 * MB
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
# RuntimeError is zipfile's for a password, or for a method that it does not know.
_DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)


def contents_of(file: IO[bytes], piece_bytes: int) -> Iterator[Iterator[bytes]]:
    """The pieces of each member, as far as they can be read, and then those of the file itself."""
    room = _MOST_UNPACKED_BYTES

    def unpacked(member: IO[bytes]) -> Iterator[bytes]:
        nonlocal room
        with suppress(*_DAMAGE):
            while room > 0 and (piece := member.read(piece_bytes)):
                room -= len(piece)
                yield piece

    yield from map(unpacked, _members(file))
    file.seek(0)
    yield iter(lambda: file.read(piece_bytes), b"")


def _members(file: IO[bytes]) -> Iterator[IO[bytes]]:
    head = file.read(8)
    file.seek(0)
    yield from (opener(file) for magic, opener in _OPENERS.items() if head.startswith(magic))
    if head.startswith(b"PK\x03\x04"):
        with suppress(*_DAMAGE), zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                with suppress(*_DAMAGE), archive.open(entry) as member:
                    yield member
