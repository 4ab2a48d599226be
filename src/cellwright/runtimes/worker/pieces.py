"""Files in pieces, where no server's routes can carry them."""

from __future__ import annotations

import base64
import os

from cellwright.folder import Entry
from cellwright.runtimes.worker import disk


def read(path: str, start: int, most_bytes: int) -> tuple[str, Entry]:
    place, inside = disk.split(path)
    with place.open(inside) as file:
        file.seek(start)
        piece = file.read(most_bytes)
        return base64.b64encode(piece).decode(), Entry.of(path, os.fstat(file.fileno()))


def put(name: str, text: str) -> None:
    """A part for `disk.assemble`."""
    disk.make_room()
    (disk.transfers / name).write_bytes(base64.b64decode(text))
