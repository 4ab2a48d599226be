"""File operations in the workspace's folder, confined by the same code as a local one.

Bytes travel through a transfer folder with plain names, since servers refuse hidden ones.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX, Entry, Folder, remove_tree
from cellwright.runtimes.worker.hardware import host_hardware

_BLOCK_BYTES = 1 << 20
# Of a file on another disk, such as Drive, only so much is copied for one download.
_WINDOW_BYTES = 32 << 20
# Files' ctimes by signature. A hard link sets ctime, so a file that we only read would look new.
_changed_before_linking: dict[str, int] = {}

folder: Folder
transfers: Path
clean_room: Path
cache_staging: Path


def initialize(server_root: str | None, top: str, transfer: str) -> dict[str, Any]:
    """Sets up the folders. With no `server_root`, it is where the server has started us."""
    global folder, transfers, clean_room, cache_staging
    root = Path(server_root or os.getcwd())
    transfers = root / transfer
    remove_tree(transfers)
    transfers.mkdir(parents=True)
    (root / top).mkdir(parents=True, exist_ok=True)
    folder = Folder((root / top).resolve(), "the workspace's folder")
    clean_room = Path(f"{transfers.resolve()}-clean-room")
    remove_tree(clean_room)
    now_ns = transfers.stat().st_ctime_ns
    cache_staging = Path(f"{transfers.resolve()}-cache")
    places = {"top": folder.top, "clean_room": clean_room, "cache_staging": cache_staging}
    return {**{name: str(place) for name, place in places.items()}, "now_ns": now_ns}


def _folder_for(path: str) -> Folder:
    named = Path(os.path.normpath(folder.top / path))
    if named.is_relative_to(clean_room / "files"):
        return Folder(clean_room / "files", "the clean run's folder")
    if named.is_relative_to(cache_staging):
        cache_staging.mkdir(exist_ok=True)
        return Folder(cache_staging, "the cache's folder")
    if not named.is_relative_to(folder.top):
        for place in (named, *named.parents):
            if os.path.ismount(place) and os.path.isdir(place / "MyDrive"):
                return Folder(place, "the mounted Drive")
    return folder


def split(path: str) -> tuple[Folder, str]:
    """The folder that confines a path, and the path to give to it."""
    place = _folder_for(path)
    return place, path if place is folder else os.path.normpath(folder.top / path)


def for_daemon(place: Folder, entry: Entry) -> Entry:
    """The entry as the daemon gets it: outside the workspace's folder, with an absolute path."""
    return entry if place is folder else replace(entry, path=str(place.top / entry.path))


def locate(path: str) -> str:
    place, path = split(path)
    return place.locate(path) if place is folder else str(place.top / place.locate(path))


def find(path: str) -> Entry | None:
    place, path = split(path)
    entry = place.find(path)
    return entry and for_daemon(place, entry)


def entries(path: str) -> list[Entry]:
    place, path = split(path)
    return [for_daemon(place, entry) for entry in place.entries(path)]


def remove(path: str) -> None:
    place, path = split(path)
    place.remove(path)


def _blocks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size and (block := file.read(min(size, _BLOCK_BYTES))):
        size -= len(block)
        yield block


def read_piece(path: str, start: int, most_bytes: int) -> tuple[str, Entry]:
    """Reads a piece of a file as base64. Also gives the file's entry as it is after the read."""
    place, inside = split(path)
    with place.open(inside) as file:
        file.seek(start)
        piece = file.read(most_bytes)
        return base64.b64encode(piece).decode(), Entry.of(path, os.fstat(file.fileno()))


def write_part(name: str, text: str) -> None:
    make_transfer_folder()
    (transfers / name).write_bytes(base64.b64decode(text))


def make_transfer_folder() -> None:
    """Makes the transfer folder again, as user code may have removed it."""
    transfers.mkdir(parents=True, exist_ok=True)


def offer(path: str, name: str, start: int, end: int) -> tuple[int, int]:
    """Puts a file, or a part of it, in the transfer folder. Gives the range to download there.

    Not by a symbolic link, which a server follows and then finds hidden.
    """
    place, path = split(path)
    make_transfer_folder()
    try:
        original = place.top / place.locate(path)
        status = original.lstat()
        os.link(original, transfers / name)
        _changed_before_linking.setdefault(Entry.of(path, status).signature, status.st_ctime_ns)
        return start, end
    except OSError:
        with place.open(path) as file, open(transfers / name, "wb") as copy:
            file.seek(start)
            copy.writelines(_blocks(file, min(end - start, _WINDOW_BYTES)))
            return 0, copy.tell()


def digest(name: str, start: int, end: int) -> str:
    if not (transfers / name).exists():
        raise Refusal(
            "runtime_unavailable",
            "A file vanished in transfer. If that happens again, this server's kernels do not "
            "see its files, and Cellwright cannot use it.",
        )
    total = hashlib.sha256()
    with open(transfers / name, "rb") as file:
        file.seek(start)
        for block in _blocks(file, end - start):
            total.update(block)
    return total.hexdigest()


def discard(prefix: str) -> None:
    for path in transfers.glob(f"{prefix}*"):
        path.unlink(missing_ok=True)


def assemble(path: str, parts: list[str], tail: str, sha256: str, mode: int | None) -> Entry:
    """Writes a file from its uploaded parts and its last bytes."""

    def content() -> Iterator[bytes]:
        for name in parts:
            yield (transfers / name).read_bytes()
            (transfers / name).unlink()
        yield base64.b64decode(tail)

    place, path = split(path)
    total = hashlib.sha256()
    with place.staging(path, mode) as staged:
        for block in content():
            total.update(block)
            staged.file.write(block)
        if total.hexdigest() != sha256:
            raise Refusal("runtime_unavailable", f"{path} was damaged on the way. Try again.")
        written = staged.seal()
        staged.publish()
    return for_daemon(place, written)


def own_files(since_ns: int) -> list[Entry]:
    """What has changed since then, without the folders that hold something."""
    found: list[Entry] = []
    pending = folder.entries(".") if folder.top.exists() else []
    while pending:
        entry = pending.pop()
        path = folder.top / entry.path
        is_by_product = path.name == "__pycache__" or path.name.startswith(STAGED_PREFIX)
        if is_by_product or os.path.ismount(path):
            continue
        try:
            inside = folder.entries(entry.path) if entry.kind == "folder" else []
        except Refusal:
            # So that the reply names it among what could not be copied.
            inside, entry = [], replace(entry, kind="special")
        pending += inside
        with contextlib.suppress(OSError):
            changed = _changed_before_linking.get(entry.signature, path.lstat().st_ctime_ns)
            if not inside and changed >= since_ns:
                found.append(entry)
    return found


def hardware() -> dict[str, Any]:
    return host_hardware(next(p for p in (folder.top, *folder.top.parents) if p.exists()))


def cleanup(with_folder: bool) -> None:
    remove_tree(transfers)
    remove_tree(clean_room)
    remove_tree(cache_staging)
    if with_folder:
        remove_tree(folder.top)
        # The workspace's place, and the one that all workspaces share if this was the last.
        with contextlib.suppress(OSError):
            folder.top.parent.rmdir()
            folder.top.parent.parent.rmdir()
