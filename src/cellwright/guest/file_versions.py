"""Keeps what a project file was before a run first changes it. The watcher and the daemon share it.

A run's journal is a folder: the file `entries`, with a line of JSON for each path, and the kept
bytes. Both are on disk before the change may happen. The daemon later moves them into the store.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Iterator
from typing import Any, Literal

from cellwright.guest.syncing import make_folders, sync_path

ENTRIES = "entries"
# What is about to happen to a file. `add` leaves its bytes where they are, as an append, a move or
# a new mode does. `remove` takes its name away, and `overwrite` changes it in place.
Change = Literal["add", "remove", "overwrite"]
State = dict[str, Any]

# Stands for every path, when a person gives up versions that are too large only in total.
ANY_FILE = "*"
_JOURNALS = ("-wal", "-journal", ".wal")
_JOURNAL = re.compile(r"(-wal|-journal|\.wal)$")
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
# The last two come from a link on the way, which loops or names too long a path.
_NO_SUCH_PATH = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG
_CLONE = 0x40049409
_TICK_NS = 10_000_000
_COPY_ATTEMPTS = 3
# So many removals of a run are synced singly. A whole tree would take minutes that way.
_SYNCED_REMOVALS = 16


class TooLarge(Exception):
    """An old version exceeds the limit, by itself if `is_alone`, or else with the run's others."""

    def __init__(self, path: str, is_alone: bool) -> None:
        self.path, self.is_alone = path, is_alone


def state_of(top: str, path: str) -> State | None:
    """Returns a path's kind and metadata. None if it is absent, or lies behind a link."""
    whole = os.path.join(top, path)
    try:
        status = os.lstat(whole)
        if "/" in path and os.path.realpath(os.path.dirname(whole)) != os.path.dirname(whole):
            return None
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
        if kind == "link":
            return {"kind": kind, "target": os.readlink(whole)}
    except OSError as error:
        if error.errno in _NO_SUCH_PATH:
            return None
        raise
    state: State = {"kind": kind, "mode": stat.S_IMODE(status.st_mode)}
    if kind == "file":
        state.update(size=status.st_size, modified=status.st_mtime_ns, changed=status.st_ctime_ns)
        state.update(inode=status.st_ino, links=status.st_nlink)
    return state


def outwait_tick(changed_ns: int) -> None:
    """Waits one tick of the file clock, so that a later write changes the timestamp."""
    if 0 <= time.time_ns() - changed_ns < _TICK_NS:
        time.sleep(_TICK_NS / 1e9)


def database_of(path: str) -> str:
    return _JOURNAL.sub("", path)


def database_files(path: str) -> list[str]:
    return [database_of(path) + ending for ending in ("", *_JOURNALS)]


def is_database(whole: str) -> bool:
    with contextlib.suppress(OSError), opened(whole) as file:
        start = os.read(file, 16)
        return start == b"SQLite format 3\0" or start[8:12] == b"DUCK"
    return False


@contextlib.contextmanager
def opened(whole: str) -> Iterator[int]:
    descriptor = os.open(whole, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def copy_bytes(source: int, target: int, size: int) -> None:
    """Copies the first `size` bytes. Btrfs and XFS share the blocks, and copy nothing."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(target, _CLONE, source)
        os.ftruncate(target, size)
        return
    done = 0
    while done < size and (block := os.pread(source, min(size - done, 1 << 20), done)):
        done += os.write(target, block)


def copy_file(whole: str, copy: str, size: int) -> None:
    """Copies a file's first `size` bytes atomically: `copy` appears whole, or not at all."""
    try:
        with opened(whole) as source, open(f"{copy}.part", "wb", buffering=0) as target:
            os.fchmod(target.fileno(), 0o600)
            copy_bytes(source, target.fileno(), size)
            os.fsync(target.fileno())
        os.rename(f"{copy}.part", copy)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{copy}.part")


def has_writer(whole: str) -> bool | None:
    """Whether any process has it open for writing. Only Linux tells, by refusing a read lease."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), opened(whole) as file:
            # SIGIO, the default signal for a broken lease, would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            return False
    return None


def _can_be_linked(whole: str, state: State) -> bool:
    """Whether a hard link can serve as the copy: nothing else can write it, or it is unreadable."""
    return state["links"] == 1 and (has_writer(whole) is False or not os.access(whole, os.R_OK))


def read_entries(folder: str) -> list[dict[str, Any]]:
    """Reads a journal's entries, skipping any line that a crash or a full disk cut short."""
    entries = []
    with contextlib.suppress(FileNotFoundError), open(f"{folder}/{ENTRIES}", "rb") as lines:
        fcntl.flock(lines, fcntl.LOCK_SH)
        for line in lines:
            with contextlib.suppress(ValueError):
                entries.append(json.loads(line))
        known = {f"{entry.get('bytes')}.entry" for entry in entries}
        for name in {name for name in os.listdir(folder) if name.endswith(".entry")} - known:
            with contextlib.suppress(ValueError):
                entries.append(json.loads(os.readlink(f"{folder}/{name}")))
    return entries


class ChangeJournal:
    """One run's journal. It keeps at most `limit` bytes."""

    def __init__(
        self, top: str, folder: str, limit: float, copies: DatabaseCopies | None = None
    ) -> None:
        self.folder = folder
        self._top, self._room, self._limit, self._copies = top, limit, limit, copies
        self._before: dict[str, State | None] = {}
        # By inode: the entry whose bytes are still the file's own, or are kept by a link to it.
        self._unkept: dict[int, dict[str, Any]] = {}
        self._linked: dict[int, dict[str, Any]] = {}
        # By inode: the name of the kept bytes, which all of its hard links have in common.
        self._names: dict[int, tuple[str, State]] = {}
        self._hard_links: dict[int, list[str]] | None = None
        self._has_unsynced_bytes = self._has_synced = False

    def give_up(self, path: str) -> None:
        """Records a path without keeping its old bytes, as a person has allowed."""
        room, self._room = self._room, 0
        try:
            self.before(path, "remove", may_lose=True)
        finally:
            self._room = room

    def withdraw(self, path: str) -> None:
        """Records that the run has left a path alone after all, so any change is another's."""
        self.note(withdrawn=path)

    def is_own(self, path: str) -> bool:
        """Whether this run created the path."""
        return self._before.get(path, {}) is None

    def _make_folder(self) -> None:
        make_folders(os.path.dirname(self.folder), 0o700)
        os.makedirs(self.folder, 0o700, exist_ok=True)

    def sync(self) -> None:
        """Puts the entries, and the names of the kept bytes, beyond a power cut."""
        sync_path(f"{self.folder}/{ENTRIES}")
        sync_path(self.folder)
        if not self._has_synced:
            sync_path(os.path.dirname(self.folder))
        self._has_unsynced_bytes, self._has_synced = False, True

    def note(self, **entry: Any) -> None:
        self._make_folder()
        with open(f"{self.folder}/{ENTRIES}", "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # The newline ends whatever a full disk has left of the last one.
            file.write(b"\n" + json.dumps(entry).encode() + b"\n")

    def before(self, path: str, change: Change, may_lose: bool = False) -> None:
        """Keeps a path's old state. Raises TooLarge or OSError, unless a person allows a loss."""
        if path.endswith("-shm") and is_database(os.path.join(self._top, path[:-4])):
            return
        if path not in self._before and is_database(os.path.join(self._top, database_of(path))):
            # A database and its journal are usable only if they are kept at the same moment.
            for part in database_files(path):
                is_written = change != "add" and part != path
                self._keep(part, "overwrite" if is_written else change, may_lose)
        self._keep(path, change, may_lose)
        before = self._before[path]
        if before and before.get("links", 1) > 1 and change != "remove":
            for other in self._names_of(before["inode"]):
                self._keep(other, "add", may_lose)
        # Only then is anything about to be destroyed. New files, appends and moves cost no sync.
        if self._has_unsynced_bytes:
            self.sync()

    def _names_of(self, inode: int) -> list[str]:
        """Finds a file's hard links by a search, since a change shows under each of them."""
        if self._hard_links is None:
            self._hard_links = {}
            for parent, folders, names in os.walk(self._top):
                folders[:] = [name for name in folders if name not in (".git", ".venv")]
                for whole in (os.path.join(parent, name) for name in names):
                    with contextlib.suppress(OSError):
                        if (status := os.lstat(whole)).st_nlink > 1:
                            inner = os.path.relpath(whole, self._top)
                            self._hard_links.setdefault(status.st_ino, []).append(inner)
        return self._hard_links.pop(inode, [])

    def _keep(self, path: str, change: Change, may_lose: bool) -> None:
        now = state_of(self._top, path)
        is_file = now is not None and now["kind"] == "file"
        if path not in self._before:
            entry: dict[str, Any] = {"path": path, "before": now}
            if now and is_file:
                self._enter_file(entry, now)
            try:
                if now and is_file and change != "add":
                    self._secure(path, now, change, may_lose, entry)
                self.note(**entry)
            except BaseException:
                # The change is refused, so the next attempt has to begin afresh.
                if now and self._names.get(now.get("inode", -1), ("", now))[1] is now:
                    for known in (self._names, self._unkept, self._linked):
                        known.pop(now.get("inode", -1), None)
                raise
            self._before[path] = entry["before"]
        elif now and is_file and change != "add":
            self._secure(path, now, change, may_lose, None)

    def _enter_file(self, entry: dict[str, Any], now: State) -> None:
        outwait_tick(now["changed"])
        if self._names.get(now["inode"], ("", {"links": 1}))[1]["links"] > 1:
            entry["bytes"], entry["before"] = self._names[now["inode"]]
        else:
            entry["bytes"] = os.urandom(8).hex()
            self._names[now["inode"]] = entry["bytes"], now
            self._unkept[now["inode"]] = entry

    def _secure(
        self, path: str, now: State, change: Change, may_lose: bool, new: dict[str, Any] | None
    ) -> None:
        inode, whole = now["inode"], os.path.join(self._top, path)
        # A removal that was kept by a link may have failed.
        entry = self._unkept.get(inode) or (change == "overwrite" and self._linked.get(inode))
        if not entry:
            return
        size, kept = entry["before"]["size"], f"{self.folder}/{entry['bytes']}"
        is_counted = inode not in self._unkept
        if size > self._room and not (is_counted or may_lose):
            raise TooLarge(path, size > self._limit)
        self._make_folder()
        if size > self._room and not is_counted:
            open(f"{kept}.lost", "x").close()
            del self._unkept[inode]
            return
        self._linked.pop(inode, None)
        if change == "remove" and _can_be_linked(whole, now) and _link(whole, kept):
            self._linked[inode] = entry
            is_ordered = len(self._linked) > _SYNCED_REMOVALS and _write_as_link(entry, kept)
            self._has_unsynced_bytes |= not is_ordered
        else:
            self._has_unsynced_bytes = True
            self._copy(path, now, entry, kept, entry is new)
            if change == "remove" and now["links"] > 1:
                # So that undo can make it one of the same file's names again.
                _link(whole, f"{kept}.link")
        self._unkept.pop(inode, None)
        self._room -= 0 if is_counted else size

    def _copy(self, path: str, now: State, entry: dict[str, Any], kept: str, is_new: bool) -> None:
        if is_new and self._copies and self._copies.reuse(now, kept):
            return
        for _ in range(_COPY_ATTEMPTS):
            copy_file(os.path.join(self._top, path), kept, entry["before"]["size"])
            after = state_of(self._top, path)
            if not is_new or after == now or not after or after.get("inode") != now["inode"]:
                break
            # Another program is writing it.
            entry["before"] = now = after
        if is_new and self._copies and is_database(kept):
            self._copies.add(now, kept)


def _write_as_link(entry: dict[str, Any], kept: str) -> bool:
    """Repeats an entry as a link's text, which like the kept file's link needs no sync.

    Both are on the project's own disk, whose journal has them before the removal that follows.
    """
    with contextlib.suppress(OSError):
        os.symlink(json.dumps(entry), f"{kept}.entry")
        return True
    return False


def _link(source: str, name: str) -> bool:
    try:
        os.link(source, name, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


class DatabaseCopies:
    """The latest copies of databases, which each cell opens for writing and few change."""

    _MOST = 4

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._states: dict[int, State] = {}

    def reuse(self, state: State, name: str) -> bool:
        inode = state["inode"]
        return self._states.get(inode) == state and _link(f"{self.folder}/{inode}", name)

    def add(self, state: State, copy: str) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self.folder, 0o700, exist_ok=True)
            others = [inode for inode in self._states if inode != state["inode"]]
            for inode in self._states.keys() - others[1 - self._MOST :]:
                del self._states[inode]
                os.unlink(f"{self.folder}/{inode}")
            os.link(copy, f"{self.folder}/{state['inode']}")
            self._states[state["inode"]] = state
