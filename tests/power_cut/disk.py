"""What a disk is sure to hold: each file's bytes, and each folder's names, as last synced.

That is all that POSIX promises. A real disk may hold more, and some of that does harm, so each
moment can be rebuilt in three ways.
"""

import os
import stat
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from cellwright.folder import remove_tree

SYNCED = "only what was synced"
NAMES_AHEAD = "every new name, removal and truncation, but no unsynced bytes"
PROJECT_AHEAD = "all of the project, and only what was synced of the home"
WAYS = SYNCED, NAMES_AHEAD, PROJECT_AHEAD


@dataclass(frozen=True)
class Node:
    """A file's bytes, a link's target, or a folder's inodes by name."""

    mode: int
    modified_ns: int
    content: bytes | str | dict


@dataclass(frozen=True)
class Moment:
    """The nodes by inode: as they were last synced, and as programs saw them."""

    synced: dict
    seen: dict
    # How many steps had been acknowledged.
    acknowledged: int


class Disk:
    """Records the folder `top`, all of which counts as synced at first.

    Syncs have no effect on paths that match the glob `ignored`.
    """

    def __init__(self, top, project, ignored=""):
        self._top, self._project, self._ignored = top, project, ignored
        self._lock, self._device = threading.Lock(), top.stat().st_dev
        # Held open, so that no inode's number is used twice.
        self._held = {}
        self._contents = {}
        self._synced = self._look()
        self._top_inode = top.stat().st_ino
        self.moments, self.acknowledged = [], 0

    def close(self):
        for descriptor in self._held.values():
            os.close(descriptor)

    def _look(self):
        nodes = {}
        self._read(self._top, nodes)
        return nodes

    def _read(self, path, nodes):
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        status = os.fstat(descriptor)
        if self._held.setdefault(status.st_ino, descriptor) != descriptor:
            os.close(descriptor)
        held, content = f"/proc/self/fd/{self._held[status.st_ino]}", None
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            content = Path(held).read_bytes()
            content = self._contents.setdefault(content, content)
        elif stat.S_ISDIR(status.st_mode):
            content = {}
            for name in os.listdir(held):
                with suppress(FileNotFoundError, PermissionError, BlockingIOError):
                    content[name] = self._read(f"{held}/{name}", nodes)
        nodes[status.st_ino] = Node(status.st_mode, status.st_mtime_ns, content)
        return status.st_ino

    def note_sync(self, path):
        """The power may fail just before it, so that is a moment."""
        status = path and os.stat(path)
        is_ignored = fnmatch(os.readlink(path), self._ignored) if path else self._ignored
        if is_ignored or (status and status.st_dev != self._device):
            return
        with self._lock:
            seen = self._note_moment().seen
            if path is None:
                self._synced |= seen
            elif node := seen.get(status.st_ino):
                self._synced[status.st_ino] = node
                for inode in node.content.values() if isinstance(node.content, dict) else ():
                    self._synced.setdefault(inode, _emptied(seen[inode]))

    def acknowledge(self):
        with self._lock:
            self.acknowledged += 1
            return self._note_moment()

    def _note_moment(self):
        self.moments.append(Moment(dict(self._synced), self._look(), self.acknowledged))
        return self.moments[-1]

    def tree_after(self, moment, way):
        """By path, the inode and the node that a cut at that moment leaves."""
        tree, pending = {}, [(self._top, self._top_inode)]
        for path, inode in pending:
            node, seen = moment.synced.get(inode), moment.seen.get(inode)
            if way == PROJECT_AHEAD and path.is_relative_to(self._project):
                node = seen
            elif way == NAMES_AHEAD:
                node = _with_names_ahead(path, node, seen)
            tree[path] = inode, node
            if isinstance(node.content, dict):
                pending += [(path / name, inner) for name, inner in node.content.items()]
        return tree

    def rebuild(self, tree):
        """Replaces the folder's contents. A file keeps its inode if that is still to be had."""
        spare = self._top.with_name("spare-inodes")
        spare.mkdir(exist_ok=True)
        for path in [path for path in self._top.rglob("*") if path.is_file()]:
            if not path.is_symlink() and path.stat().st_ino in self._held:
                path.replace(spare / str(path.stat().st_ino))
        for path in self._top.iterdir():
            (remove_tree if path.is_dir() else Path.unlink)(path)
        placed = {}
        for path, (inode, node) in tree.items():
            if isinstance(node.content, dict):
                path.mkdir(stat.S_IMODE(node.mode), exist_ok=True)
            elif isinstance(node.content, str):
                path.symlink_to(node.content)
            elif inode in placed:
                path.hardlink_to(placed[inode])
            elif isinstance(node.content, bytes):
                with suppress(FileNotFoundError):
                    (spare / str(inode)).rename(path).chmod(0o600)
                path.write_bytes(node.content)
                path.chmod(stat.S_IMODE(node.mode))
                os.utime(path, ns=(node.modified_ns,) * 2)
                placed[inode] = path


def _emptied(node):
    """What a name leads to if only its folder was synced. A link has no sync of its own."""
    is_whole = node.content is None or isinstance(node.content, str)
    return node if is_whole else replace(node, content=type(node.content)())


def _with_names_ahead(path, synced, seen):
    if not isinstance(seen.content, bytes):
        return seen
    # SQLite writes over its pages, and appending keeps what was there. The rest truncate first.
    if synced and (path.name.startswith("store.db") or seen.content.startswith(synced.content)):
        return synced
    return _emptied(seen)
