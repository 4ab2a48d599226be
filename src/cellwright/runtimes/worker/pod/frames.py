"""Frames over a stream that can break. Each arrives once and in order, whatever the gaps.

Both ends use this. A frame is kept until the other end has counted it, and after a gap each end
sends again what the other lacks.
"""

from __future__ import annotations

import json
import struct
from collections import deque
from collections.abc import Iterator
from typing import Any

# The lengths of the head and the body, and how many frames the sender has received. With no head
# it is a bare receipt, and is not counted.
_PREFIX = struct.Struct("!IIQ")
LARGEST_BYTES = 64 << 20
# The size of a file's blocks. A kernel's messages wait behind a few of these at most.
BLOCK_BYTES = 512 << 10
# Between the JSON parts of a Jupyter message, none of which can hold it.
PART_END = b"\0"

Frame = tuple[list[Any], bytes]


class Frames:
    """One end's frames: those to be sent or confirmed, and the count of those received."""

    def __init__(self) -> None:
        self.received = 0
        self.unconfirmed_bytes = 0
        # The bytes received since we last told the other end our count.
        self.unreported_bytes = 0
        # The owner takes from its start whatever it has written.
        self.outgoing = bytearray()
        self._incoming = bytearray()
        self._unconfirmed: deque[tuple[bytes, bytes]] = deque()
        self._confirmed = 0
        self._is_open = False

    def send(self, head: list[Any], body: bytes = b"") -> None:
        encoded = json.dumps(head).encode()
        self._unconfirmed.append((encoded, body))
        self.unconfirmed_bytes += len(encoded) + len(body)
        self._write(encoded, body)

    def send_receipt(self) -> None:
        if self.unreported_bytes:
            self._write(b"", b"")

    def _write(self, head: bytes, body: bytes) -> None:
        if self._is_open:
            self.outgoing += _PREFIX.pack(len(head), len(body), self.received) + head
            self.outgoing += body
            self.unreported_bytes = 0

    def resume(self, received_there: int) -> None:
        self._confirm(received_there)
        self._is_open = True
        for head, body in self._unconfirmed:
            self._write(head, body)

    def suspend(self) -> None:
        self._is_open = False
        self.outgoing.clear()
        self._incoming.clear()

    def unconfirmed(self) -> list[Frame]:
        return [(json.loads(head), body) for head, body in self._unconfirmed]

    def _confirm(self, count: int) -> None:
        while self._confirmed < count and self._unconfirmed:
            self.unconfirmed_bytes -= sum(map(len, self._unconfirmed.popleft()))
            self._confirmed += 1

    def receive(self, data: bytes) -> Iterator[Frame]:
        """Yields the frames that `data` completes. Raises ValueError for an invalid frame."""
        incoming = self._incoming
        incoming += data
        while len(incoming) >= _PREFIX.size:
            head_bytes, body_bytes, count = _PREFIX.unpack_from(incoming)
            if head_bytes + body_bytes > LARGEST_BYTES:
                raise ValueError("a frame is too large")
            middle = _PREFIX.size + head_bytes
            if len(incoming) < (end := middle + body_bytes):
                return
            head, body = incoming[_PREFIX.size : middle], bytes(incoming[middle:end])
            del incoming[:end]
            self._confirm(count)
            if head:
                self.received += 1
                self.unreported_bytes += end
                yield json.loads(head), body
