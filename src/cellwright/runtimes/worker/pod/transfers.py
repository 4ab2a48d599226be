"""Reads and writes files in blocks, of which several may be in flight at once."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import BinaryIO

from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder, StagedFile
from cellwright.runtimes.worker import disk
from cellwright.runtimes.worker.pod import layout
from cellwright.runtimes.worker.pod.frames import BLOCK_BYTES

_reading: dict[str, BinaryIO] = {}
_writing: dict[str, tuple[ExitStack, Folder, StagedFile]] = {}


def begin_reading(key: str, path: str) -> bytes:
    """Gives the first block. After a short one, there is nothing to drop."""
    place, path = disk.split(path)
    _reading[key] = place.open(path)
    if len(block := read(key, 0)) < BLOCK_BYTES:
        drop(key)
    return block


def read(key: str, offset: int) -> bytes:
    return os.pread(_reading[key].fileno(), BLOCK_BYTES, offset)


def begin_writing(key: str, path: str, mode: int | None) -> None:
    place, path = disk.split(path)
    _stage(key, place, path, mode)


def begin_delivery(key: str) -> None:
    """Starts the upload of a file named `key`, which is for the worker and out of code's reach."""
    _stage(key, Folder(layout.SOCKETS, "the pod"), key, None)


def _stage(key: str, place: Folder, path: str, mode: int | None) -> None:
    staging = ExitStack()
    _writing[key] = staging, place, staging.enter_context(place.staging(path, mode))


def write(key: str, offset: int, block: bytes = b"") -> None:
    if os.pwrite(_writing[key][2].file.fileno(), block, offset) < len(block):
        raise Refusal("runtime_unavailable", "The pod's disk is full. Remove some files.")


def finish(key: str) -> Entry:
    staging, place, staged = _writing.pop(key)
    with staging:
        written = staged.seal()
        staged.publish()
    return disk.for_daemon(place, written)


def write_whole(key: str, path: str, mode: int | None, block: bytes = b"") -> Entry:
    begin_writing(key, path, mode)
    try:
        write(key, 0, block)
        return finish(key)
    finally:
        drop(key)


def drop(key: str) -> None:
    if file := _reading.pop(key, None):
        file.close()
    if writing := _writing.pop(key, None):
        writing[0].close()


def drop_all() -> None:
    for key in [*_reading, *_writing]:
        drop(key)
