"""Finds the file that a watched process means by a path, from outside its sandbox."""

from __future__ import annotations

import os
import re
import select
import stat
from typing import NamedTuple

from cellwright.guest.file_signatures import Signature, signature_of

_MOST_LINKS = 40
_ITSELF = ("/proc/self", "/proc/thread-self")
_FUSE_MOUNT = re.compile(rb"^(?:\S+ ){4}(\S+) .* - fuse", re.MULTILINE)


class ResolvedPath(NamedTuple):
    """A path, with and without its links."""

    real: str
    # Absolute, and with its links still in it.
    spelled: str
    # The links that were followed, each with its target.
    links: list[tuple[str, str]]


class PathResolver:
    """Resolves and examines paths. `root` is the sandbox's `/`, as the watcher reaches it."""

    def __init__(self, top: str, root: str, may_mount: bool) -> None:
        self._top, self._inside, self._root = top, top + "/", root
        # The server of a FUSE mount may be a watched process, and wait for us as we wait for it.
        self._avoided: tuple[str, ...] = ()
        self._mounts = select.poll() if may_mount else None
        if self._mounts:
            self._mounts.register(os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI)

    def on_host(self, path: str) -> str:
        return path if (path + "/").startswith(self._inside) else self._root + path

    def _is_avoided(self, path: str) -> bool:
        if self._mounts and self._mounts.poll(0):
            with open("/proc/self/mountinfo", "rb") as table:
                points = _FUSE_MOUNT.findall(table.read())
            decoded = (os.fsdecode(point.replace(b"\\040", b" ")) + "/" for point in points)
            self._avoided = tuple(point for point in decoded if not self._inside.startswith(point))
        return (path + "/").startswith(self._avoided)

    def signature(self, path: str) -> Signature | None:
        if self._is_avoided(path):
            return ()
        try:
            status = os.lstat(self.on_host(path))
            if stat.S_ISLNK(status.st_mode):
                status = os.stat(self.on_host(self.resolve(0, path, follows=True).real))
        except OSError:
            return None
        return signature_of(status)

    def kind(self, path: str) -> int | None:
        """Returns the `st_mode` file type, without following a link. None if it is absent."""
        try:
            is_avoided = self._is_avoided(path)
            return stat.S_IFREG if is_avoided else stat.S_IFMT(os.lstat(self.on_host(path)).st_mode)
        except OSError:
            return None

    def resolve(self, thread: int, path: str, follows: bool) -> ResolvedPath:
        """Resolves an absolute path. `follows` says whether a link at its end is followed."""
        real = self._top if path.startswith(self._inside) else ""
        rest = path[len(real) :]
        ahead, links = rest.split("/")[::-1], list[tuple[str, str]]()
        while ahead:
            name = ahead.pop()
            if name == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                step = f"{real}/{name}"
                is_followed = (follows or ahead) and len(links) < _MOST_LINKS
                if is_followed and (target := self._target(thread, step)):
                    links.append((step, os.path.normpath(os.path.join(real or "/", target))))
                    ahead += target.split("/")[::-1]
                    real = "" if target.startswith("/") else real
                else:
                    real = step
        real = real or "/"
        # After a link, `..` does not lead where it seems to.
        is_plain = links and not (links[0][0].startswith("/proc") or self._climbs(path, links))
        return ResolvedPath(real, os.path.normpath(path) if is_plain else real, links)

    @staticmethod
    def _climbs(path: str, links: list[tuple[str, str]]) -> bool:
        return ".." in path and not (os.path.normpath(path) + "/").startswith(links[0][0] + "/")

    def _target(self, thread: int, step: str) -> str | None:
        if step in _ITSELF or self._is_avoided(step):
            return None
        for itself in _ITSELF:
            if step.startswith(itself + "/"):
                step = f"/proc/{thread}{step[len(itself) :]}"
                break
        else:
            step = self.on_host(step)
        try:
            return os.readlink(step)
        except OSError:
            return None
