"""Finds the pickles in a file by content, and scans them. Nothing is ever unpickled.

As a program it prints a line of JSON for each finding, so that one which is killed has said what
it knew. It runs apart from the daemon because archives and pickles can exhaust any memory.
"""

import io
import json
import pickletools
import re
import sys
from collections.abc import Iterator
from typing import IO, Any

_HEAD_BYTES = 64 << 10
_MOST_UNPACKED_BYTES = 1 << 30
_MEMORY_BYTES = 2 << 30
_DEEPEST = 4
_WRAPPINGS = {
    "zip": rb"PK\x03\x04",
    "tar": rb"(?s).{257}ustar",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ\x00|\x5d\x00\x00",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    "lz4": rb"\x04\x22\x4d\x18",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "npy": rb"(?s)\x93NUMPY.{4}[^\n]*'\|O'",
    "7z": rb"7z\xbc\xaf\x27\x1c",
}
_CALLS = ("REDUCE", "OBJ", "NEWOBJ", "NEWOBJ_EX")


def wrapping_of(head: bytes) -> str | None:
    return next((name for name, magic in _WRAPPINGS.items() if re.match(magic, head)), None)


def is_pickle(head: bytes) -> bool:
    """The old protocols have no mark, and much plain text starts with valid opcodes."""
    stream = io.BytesIO(head)
    is_marked = re.match(rb"\x80[\x02-\x05]", head) is not None
    steps, has_import, has_arguments, has_memo = 0, False, False, False
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            steps, name = steps + 1, opcode.name
            if name in ("GLOBAL", "INST") and not re.fullmatch(r"[\w.]+ [\w.]+", str(argument)):
                return False
            if has_arguments and (name == "INST" or (has_import and name in _CALLS)):
                return True
            has_import |= name in ("GLOBAL", "STACK_GLOBAL")
            has_arguments |= name == "MARK" or "TUPLE" in name
            has_memo |= "PUT" in name
    except (ValueError, OverflowError, MemoryError):
        ran_out = stream.tell() >= _HEAD_BYTES
        return (ran_out and (is_marked or has_memo)) or (is_marked and has_import)
    return is_marked or (has_memo and stream.tell() == len(head))


class _Inflating(io.RawIOBase):
    """joblib's default is a bare zlib stream, for which the standard library has no file class."""

    def __init__(self, file: IO[bytes]) -> None:
        import zlib

        self._file, self._zlib = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._file.read(_HEAD_BYTES)
            unpacked = self._zlib.decompress(packed, len(buffer))
            if unpacked or not packed:
                buffer[: len(unpacked)] = unpacked
                return len(unpacked)
        return 0


def _members(file: IO[bytes], wrapping: str) -> Iterator[Any]:
    import bz2
    import gzip
    import lzma
    import tarfile
    import zipfile

    import lz4.frame
    import zstandard

    if wrapping == "zip":
        archive = zipfile.ZipFile(file)
        yield from map(archive.open, archive.infolist())
    elif wrapping == "tar":
        with tarfile.open(fileobj=file, mode="r|") as tar:
            yield from (tar.extractfile(member) for member in tar if member.isfile())
    elif wrapping == "npy":
        # The header's length comes first, and may itself hold a newline.
        file.read(12)
        file.readline()
        yield file
    elif wrapping == "7z":
        raise NotImplementedError
    else:
        openers: dict[str, Any] = {
            "gzip": gzip.open,
            "bz2": bz2.open,
            "xz": lzma.open,
            "lz4": lz4.frame.open,
            "zstd": zstandard.open,
            "zlib": _Inflating,
        }
        yield openers[wrapping](file)


class _Rewound(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)


def _say(**finding: object) -> None:
    print(json.dumps(finding), flush=True)


def _examine(stream: IO[bytes], depth: int = 0) -> None:
    import tempfile

    head = b""
    while len(head) < _HEAD_BYTES and (piece := stream.read(_HEAD_BYTES - len(head))):
        head += piece
    wrapping = wrapping_of(head)
    if is_pickle(head):
        _say(pickle=True)
        wrapping = None
    elif not wrapping:
        return
    if depth > _DEEPEST:
        _say(unread=True)
    elif depth == 0:
        stream.seek(0)
        _look_into(stream, wrapping, depth)
    elif wrapping not in (None, "zip"):
        _look_into(io.BufferedReader(_Rewound(head, stream)), wrapping, depth)
    else:
        # zipfile and picklescan both seek.
        with tempfile.TemporaryFile() as copy:
            copy.write(head)
            while copy.tell() < _MOST_UNPACKED_BYTES and (piece := stream.read(1 << 20)):
                copy.write(piece)
            if copy.tell() >= _MOST_UNPACKED_BYTES:
                _say(unread=True)
            copy.seek(0)
            _look_into(copy, wrapping, depth)


def _look_into(file: IO[bytes], wrapping: str | None, depth: int) -> None:
    from picklescan.scanner import SafetyLevel, scan_pickle_bytes

    try:
        if wrapping:
            for member in _members(file, wrapping):
                _examine(member, depth + 1)
            return
        result = scan_pickle_bytes(file, "file")
    except Exception:
        # Two bytes of zlib or three of lzma also start text and raw numbers.
        if wrapping not in ("zlib", "xz"):
            _say(unread=True)
        return
    dangerous = [g for g in result.globals if g.safety is SafetyLevel.Dangerous]
    _say(dangerous=[f"{g.module}.{g.name}"[:80] for g in dangerous][:20], unread=result.scan_err)


if __name__ == "__main__":
    import contextlib
    import resource

    # macOS has no such limit.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    with open(sys.argv[1], "rb") as top:
        _examine(top)
