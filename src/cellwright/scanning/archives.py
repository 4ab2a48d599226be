"""Reads archives and compressed files, which it knows by their first bytes."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

# RuntimeError is zipfile's for a password, or for a method that it does not know.
DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
)
_READ_BYTES = 64 << 10
_LARGEST_TAR_HEADER_BYTES = 1 << 20
_MAGIC = {
    "zip": rb"PK\x03\x04",
    "tar": rb"(?s).{257}ustar",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ\x00",
    "lzma": rb"\x5d\x00\x00",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    "lz4": rb"\x04\x22\x4d\x18",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "npy": rb"(?s)\x93NUMPY.{4}[^\n]*'\|O'",
    "7z": rb"7z\xbc\xaf\x27\x1c",
}


def format_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def members(file: IO[bytes], kind: str) -> Iterator[Callable[[], Any]]:
    """For each member a function that opens it, so that a caller can pass over a damaged one."""
    # The daemon loads this module as it starts, and seldom needs these.
    import lz4.frame
    import zstandard

    if kind == "zip":
        archive = zipfile.ZipFile(file)
        yield from (partial(archive.open, entry) for entry in archive.infolist())
    elif kind == "tar":
        with tarfile.open(fileobj=file, mode="r|", tarinfo=_TarEntry) as tar:
            yield from (partial(tar.extractfile, e) for e in iter(tar.next, None) if e.isfile())
    elif kind == "npy":
        # The header's length comes first, and may itself hold a newline.
        file.read(12)
        file.readline()
        yield lambda: file
    elif kind == "7z":
        raise NotImplementedError
    else:
        openers: dict[str, Any] = {
            "gzip": gzip.open,
            "bz2": bz2.open,
            "xz": lzma.open,
            "lzma": lzma.open,
            "lz4": lz4.frame.open,
            "zstd": zstandard.open,
            "zlib": _Inflating,
        }
        yield partial(openers[kind], file)


class _TarEntry(tarfile.TarInfo):
    """Bounds the memory of tarfile, which keeps all entries and reads a header of any size."""

    def _proc_member(self, tar: Any) -> Any:
        tar.members.clear()
        if not self.isfile() and self.size > _LARGEST_TAR_HEADER_BYTES:
            raise tarfile.ReadError("a header is too large")
        return super()._proc_member(tar)  # type: ignore[misc]


class _Inflating(io.RawIOBase):
    """joblib's default is a bare zlib stream, for which the standard library has no file class."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._zlib = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._file.read(_READ_BYTES)
            unpacked = self._zlib.decompress(packed, len(buffer))
            if unpacked or not packed:
                buffer[: len(unpacked)] = unpacked
                return len(unpacked)
        return 0
