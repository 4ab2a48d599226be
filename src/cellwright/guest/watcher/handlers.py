"""What the watcher does about each kind of call on a path: it records it, and asks the guard.

It sees a path before the call uses it, so it stops accidents and keeps a true record of honest
code. Against code that changes a path in between, only the sandbox's own rules hold.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import json
import os
import re
import socket
import stat
from collections.abc import Iterator
from typing import Any

from cellwright.guest.constants import OWN_CALL, WATCHER_PATH
from cellwright.guest.file_signatures import LISTED, LOOKED, READ, is_shared
from cellwright.guest.watcher import access_record, copy_on_write, on_demand, open_files
from cellwright.guest.watcher.cell_boundaries import CellBoundaries
from cellwright.guest.watcher.clean_run_guard import BYTECODE, CleanRunGuard
from cellwright.guest.watcher.landlock_guard import THREAD_NAME, LandlockGuard
from cellwright.guest.watcher.path_resolver import PathResolver, ResolvedPath
from cellwright.guest.watcher.project_guard import CallDenied, ProjectGuard
from cellwright.guest.watcher.shared_memory import SharedMemoryFiles
from cellwright.guest.watcher.syscalls import AT_FDCWD, SeccompListener

HERE = AT_FDCWD & 0xFFFFFFFF
NO_FOLLOW, _FOLLOW, _EXCHANGE, _NO_REPLACE = 0x100, 0x400, 2, 1
WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# Services that libraries ask about the machine, and that hold no one's data.
_SYSTEM_SOCKET = re.compile(rb"nscd|/run/systemd/|/dev/log|nvidia|cuda")


class CallHandlers:
    """A method for each kind of call. `at` is a folder's descriptor, and `address` a path's."""

    def __init__(self, listener: SeccompListener, options: dict[str, Any], process: int) -> None:
        """`process` is the first that is watched, and has the same mounts as all later ones."""
        self._listener, self._top = listener, options["top"]
        self._home = options.get("home")
        # Programs and packages. Code cannot change them, and most calls are about them.
        self._quiet = tuple(f"{folder}/" for folder in options["quiet"])
        self._quiet_inside = tuple(one for one in self._quiet if one.startswith(self._top + "/"))
        self.root = f"/proc/self/fd/{os.open(f'/proc/{process}/root', os.O_PATH)}"
        self._paths = PathResolver(self._top, self.root, options["may_mount"])
        self.record = access_record.AccessRecord(self._top, self._paths)
        self.guard = ProjectGuard(options, process) if "changes" in options else None
        self._landlock = LandlockGuard(**options["landlock"]) if "landlock" in options else None
        most_shared = options.get("shared_memory_bytes")
        self.shared_memory = SharedMemoryFiles(most_shared) if most_shared else None
        copying = options.get("on_demand")
        self._on_demand = (
            on_demand.OnDemandCopy(self._top, copying, self.record) if copying else None
        )
        self._open_files = open_files.OpenFiles()
        self._cells = CellBoundaries(self._paths, self.record, self.guard, self._open_files)
        # For a thread that lists a folder in search of modules: how many opens that lasts for.
        self._searching: dict[int, int] = {}
        self._spellings: dict[str, str] = {}
        self._clean_run: CleanRunGuard | None = None

    def _absolute(self, at: int, text: str) -> str:
        if text[:1] == "/":
            return text
        at, thread = at & 0xFFFFFFFF, self._listener.thread
        try:
            start = os.readlink(f"/proc/{thread}/cwd" if at == HERE else f"/proc/{thread}/fd/{at}")
        except FileNotFoundError:
            raise CallDenied(errno.EBADF) from None
        return f"{start}/{text}" if text else start

    def _is_quiet(self, path: str) -> bool:
        # As the loader names a package's libraries: numpy/_core/../../numpy.libs.
        if "-packages/" in path and "/../" in path:
            packages, _, below = path.rpartition("-packages/")
            path = f"{packages}-packages/{os.path.normpath(below)}"
        is_outside = not (path + "/").startswith(self._top + "/")
        is_quiet = (path + "/").startswith(self._quiet if is_outside else self._quiet_inside)
        return is_quiet and ".." not in path

    def _resolve(self, path: str, follows: bool) -> ResolvedPath:
        if self._on_demand:
            for step in itertools.accumulate(path.split("/.."), "{}/..{}".format):
                self._on_demand.provide(os.path.normpath(step))
        resolved = self._paths.resolve(self._listener.thread, path, follows)
        if self._on_demand:
            # Any link here is the code's own, and what counts is the file that it leads to.
            self._on_demand.provide(resolved.real)
            resolved = resolved._replace(spelled=resolved.real)
        if self.guard:
            self.guard.looking(resolved)
        if self._landlock:
            self._landlock.looking(resolved.real)
        return resolved

    def named(self, at: int, address: int, follows: bool) -> ResolvedPath:
        text = self._listener.text(address) if address else ""
        return self._resolve(self._absolute(at, text), follows)

    def _used(self, path: ResolvedPath, access: int) -> None:
        if not (self._is_quiet(path.spelled) or path.spelled.startswith(("/proc/", "/dev/"))):
            # Python takes a compiled file in place of a source that has its size and time.
            self.record.used(BYTECODE.sub(r"/\1.py", path.spelled), access)

    def look(self, at: int, address: int, flags: int = 0) -> None:
        text = self._listener.text(address)
        if text and not self._is_quiet(path := self._absolute(at, text)):
            found = self._resolve(path, not flags & NO_FOLLOW)
            self._used(found, LOOKED)
            # Not for `lstat`, which realpath() calls on each folder of a path.
            if not flags & NO_FOLLOW:
                self._seeking(found, is_listing=False)

    def _seeking(self, path: ResolvedPath, is_listing: bool) -> None:
        if self.guard and not (path.links or self.record.is_importing):
            self.guard.seeking(path.real, is_listing)

    def list_folder(self, folder: int) -> None:
        path = self._absolute(folder, "")
        if self._on_demand:
            self._on_demand.provide_all_in(path)
        if not (self._is_quiet(path) or self._listener.thread in self._searching):
            if self.guard:
                self.guard.listing(path)
            # By the name that it was opened with, since that may have been a link.
            spelled = self._spellings.get(path, path)
            self._used(ResolvedPath(path, spelled, []), LISTED)

    def open(self, at: int, address: int, flags: int) -> bytes | None:
        text, thread = self._listener.text(address), self._listener.thread
        if self._searching and self._searching.pop(thread, 0) > 1:
            self._searching[thread] = 1
        whole = self._absolute(at, text)
        if self._clean_run:
            self._clean_run.opening(thread, whole)
        if not flags & WRITING and self._is_quiet(whole):
            return None
        if text.startswith(WATCHER_PATH):
            return json.dumps(self._serve(text[len(WATCHER_PATH) :])).encode()
        if self._landlock and flags & WRITING and THREAD_NAME.fullmatch(whole):
            return b""
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        path = self._resolve(whole, not (flags & os.O_NOFOLLOW or is_exclusive))
        kind, is_own = self._paths.kind(path.real), at & 0xFFFFFFFF == OWN_CALL
        is_created = kind is None and flags & os.O_CREAT
        if not (is_own or flags & WRITING):
            self._seeking(path, flags & (os.O_DIRECTORY | os.O_PATH) == os.O_DIRECTORY)
        if kind == stat.S_IFDIR:
            self._spellings[path.real] = path.spelled
        if not is_created and (kind != stat.S_IFREG or flags & os.O_PATH or is_exclusive):
            if not is_own:
                self._used(path, LOOKED)
            return None
        is_emptied = bool(flags & os.O_TRUNC or is_exclusive)
        if self._on_demand:
            self._on_demand.fill(path.real, is_wanted=not is_emptied)
        if not (is_own or (self._is_quiet(path.real) and not flags & WRITING)):
            self._open_files.opening(thread, path.real)
            if is_emptied:
                self.record.emptying(path.real, thread)
            elif flags & os.O_RDWR:
                self.record.opening_to_update(path.real, thread)
            if not is_emptied:
                self._used(path, READ)
        if not is_created and not flags & WRITING & ~os.O_CREAT:
            return self.guard.reading(path.real, thread, is_own) if self.guard else None
        self._copy_on_write(path, keeps_content=not is_emptied)
        self._require_unshared(path.real)
        if self.guard:
            self.guard.reading(path.real, thread, is_own)
            appends = flags & (os.O_APPEND | os.O_ACCMODE | os.O_TRUNC) == os.O_APPEND | os.O_WRONLY
            self.guard.changing(path.real, "add" if appends else "overwrite")
        self._changing(path.real, not is_emptied)
        return None

    def _copy_on_write(self, path: ResolvedPath, keeps_content: bool) -> None:
        # A descriptor's name in /proc would still lead to the shared file.
        is_by_name = not any(link.startswith("/proc/") for link, _ in path.links)
        if self._home and path.real.startswith(f"{self._home}/") and is_by_name:
            copy_on_write.unshare(self.root, path.real, keeps_content)

    def _require_unshared(self, path: str) -> None:
        """Refuses a change to a shared input. With no sandbox, root could ignore its mode."""
        signature = self.guard and self._paths.signature(path)
        if signature and is_shared(signature[3]):
            with contextlib.suppress(OSError):
                if os.lstat(self._paths.on_host(path)).st_nlink > 1:
                    raise CallDenied

    def _changing(self, path: str, keeps_content: bool) -> None:
        if self.shared_memory:
            self.shared_memory.making(path)
        if path[0] == "/" and not path.startswith(("/proc/", "/dev/")):
            self.record.changing(path, keeps_content)
            if self._on_demand and self._on_demand.is_original(path):
                raise CallDenied(errno.EROFS)
            if self._clean_run:
                self._clean_run.changing(path)

    def change(self, at: int, address: int, flags: int, change: Any = "add") -> None:
        path = self.named(at, address, not flags & NO_FOLLOW)
        if self._paths.kind(path.real) is None:
            return
        if self._landlock and change == "add":
            self._landlock.changing_attributes(path.real)
        if address:
            self._copy_on_write(path, keeps_content=True)
        self._require_unshared(path.real)
        if self._on_demand:
            self._on_demand.fill(path.real)
        if self.guard:
            self.guard.changing(path.real, change)
        self._changing(path.real, keeps_content=True)

    def make(self, at: int, address: int) -> None:
        path = self.named(at, address, follows=False)
        if self._paths.kind(path.real) is not None:
            self._used(path, LOOKED)
            return
        if self.guard:
            self.guard.changing(path.real, "add")
        self._changing(path.real, keeps_content=False)

    def remove(self, at: int, address: int) -> None:
        path = self.named(at, address, follows=False)
        if self._on_demand:
            self._on_demand.fill(path.real, is_wanted=False)
        if self.guard and self._paths.kind(path.real) is not None:
            self.guard.changing(path.real, "remove")
        self._changing(path.real, keeps_content=False)
        if self.shared_memory:
            self.shared_memory.removing(path.real)

    def rename(self, old_at: int, old: int, new_at: int, new: int, flags: int = 0) -> None:
        source, target = self.named(old_at, old, False), self.named(new_at, new, False)
        is_taken = flags & _NO_REPLACE and self._paths.kind(target.real) is not None
        if self._paths.kind(source.real) is None or is_taken:
            self._used(target if is_taken else source, LOOKED)
            return
        pairs = list(self._moved(source.real, target.real))
        pairs += self._moved(target.real, source.real) if flags & _EXCHANGE else ()
        if self.guard:
            self.guard.naming(pairs, is_move=True)
        for before, _ in pairs:
            self._changing(before, keeps_content=True)
        for path in (path for pair in pairs for path in pair):
            self._changing(path, keeps_content=False)
        for before, after in pairs:
            self._open_files.moving(before, after)

    def _moved(self, old: str, new: str) -> Iterator[tuple[str, str]]:
        if self._on_demand:
            self._on_demand.provide_all_in(old)
            self._on_demand.fill(old)
            self._on_demand.fill(new, is_wanted=False)
        yield old, new
        if self._paths.kind(old) == stat.S_IFDIR:
            for name in os.listdir(self._paths.on_host(old)):
                yield from self._moved(f"{old}/{name}", f"{new}/{name}")

    def link(self, old_at: int, old: int, new_at: int, new: int, flags: int) -> None:
        source = self.named(old_at, old, follows=bool(flags & _FOLLOW))
        target = self.named(new_at, new, follows=False)
        if self._paths.kind(target.real) is not None:
            self._used(target, LOOKED)
            return
        if self._on_demand:
            self._on_demand.fill(source.real)
        if self.guard:
            self.guard.naming([(source.real, target.real)], is_move=False)
        self._used(source, READ)
        self.record.linking(source.real)
        self._changing(target.real, keeps_content=False)

    def connect(self, descriptor: int, place: bytes) -> None:
        family = int.from_bytes(place[:2], "little")
        if self._clean_run and family in (socket.AF_INET, socket.AF_INET6):
            self._clean_run.connecting(family, place)
        is_local = family == socket.AF_UNIX and not _SYSTEM_SOCKET.search(place)
        if is_local and (name := os.fsdecode(place[2:].partition(b"\0")[0])):
            path = os.path.normpath(self._absolute(HERE, name))
            is_local = self._paths.signature(path) is not None
        if is_local or family in (socket.AF_INET, socket.AF_INET6):
            self.record.has_connected |= not self.record.is_importing
            peer = None if is_local or self.record.is_importing else _peer_at(family, place)
            with contextlib.suppress(OSError):
                self._open_files.connecting(self._listener.thread, descriptor, peer)

    def _serve(self, request: str) -> Any:
        """Answers a request from guest/watcher/watcher_client.py."""
        if request == "search":
            self._searching[self._listener.thread] = 2
        elif request in ("importing", "imported"):
            self.record.is_importing = request == "importing"
        elif request.startswith("clean-run "):
            options = json.loads(request.partition(" ")[2])
            self._clean_run = self._clean_run or CleanRunGuard(self._listener.thread, options)
        elif request == "clean-run" and self._clean_run:
            return self._clean_run.take()
        elif request == "begin":
            self._spellings.clear()
            return self._cells.begin()
        elif request == "end":
            return self._cells.end()
        return None


def _peer_at(family: int, place: bytes) -> tuple[str, int] | None:
    """`place` is a `sockaddr_in` or a `sockaddr_in6`."""
    with contextlib.suppress(ValueError):
        address = socket.inet_ntop(family, place[4:8] if family == socket.AF_INET else place[8:24])
        return address.removeprefix("::ffff:"), int.from_bytes(place[2:4], "big")
    return None
