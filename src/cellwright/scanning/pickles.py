"""Finds the pickles in a file by content, and scans them. Nothing is ever unpickled.

As a program it prints a line of JSON for each finding, so that one which is killed has said what
it knew. It runs apart from the daemon because archives and pickles can exhaust any memory.
"""

import io
import json
import pickletools
import re
import sys
import tempfile
from typing import IO, Any

from cellwright.scanning import archives

_HEAD_BYTES = 64 << 10
_MOST_UNPACKED_BYTES = 1 << 30
_MEMORY_BYTES = 2 << 30
_DEEPEST = 4
_CALLS = ("REDUCE", "OBJ", "NEWOBJ", "NEWOBJ_EX")


def is_pickle(head: bytes) -> bool:
    """Whether bytes start a pickle. Old protocols have no mark, and much text is valid opcodes."""
    stream = io.BytesIO(head)
    is_marked = re.match(rb"\x80[\x02-\x05]", head) is not None
    has_import = has_arguments = has_memo = False
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            name = opcode.name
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


class _Rewound(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)


def _report(**finding: object) -> None:
    print(json.dumps(finding), flush=True)


def _examine(stream: IO[bytes], depth: int = 0) -> None:
    head = b""
    while len(head) < _HEAD_BYTES and (piece := stream.read(_HEAD_BYTES - len(head))):
        head += piece
    container = archives.format_of(head)
    if is_pickle(head):
        _report(pickle=True)
        container = None
    elif not container:
        return
    if depth > _DEEPEST:
        _report(unread=True)
    elif depth == 0:
        stream.seek(0)
        _scan_inside(stream, container, depth)
    elif container not in (None, "zip"):
        _scan_inside(io.BufferedReader(_Rewound(head, stream)), container, depth)
    else:
        # zipfile and picklescan both seek.
        with tempfile.TemporaryFile() as copy:
            copy.write(head)
            while copy.tell() < _MOST_UNPACKED_BYTES and (piece := stream.read(1 << 20)):
                copy.write(piece)
            if copy.tell() >= _MOST_UNPACKED_BYTES:
                _report(unread=True)
            copy.seek(0)
            _scan_inside(copy, container, depth)


def _scan_inside(file: IO[bytes], container: str | None, depth: int) -> None:
    from picklescan.scanner import SafetyLevel, scan_pickle_bytes

    try:
        if container:
            for open_member in archives.members(file, container):
                _examine(open_member(), depth + 1)
            return
        result = scan_pickle_bytes(file, "file")
    except Exception:
        # Two bytes of zlib or three of lzma also start text and raw numbers.
        if container not in ("zlib", "xz", "lzma"):
            _report(unread=True)
        return
    dangerous = [g for g in result.globals if g.safety is SafetyLevel.Dangerous]
    _report(dangerous=[f"{g.module}.{g.name}"[:80] for g in dangerous][:20], unread=result.scan_err)


if __name__ == "__main__":
    import contextlib
    import resource

    # macOS has no such limit.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    with open(sys.argv[1], "rb") as top:
        _examine(top)
