"""Answers the system calls that syscalls.py stops: records each, and asks the guard about it.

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
from collections.abc import Callable, Iterator
from typing import Any

from cellwright.guest import file_signatures
from cellwright.guest.constants import OWN_CALL, WATCHER_PATH
from cellwright.guest.watcher import (
    access_record,
    on_demand,
    open_files,
    path_resolver,
    project_guard,
    shared_inputs,
    syscalls,
)

_HERE = syscalls.AT_FDCWD & 0xFFFFFFFF
_NO_FOLLOW, _FOLLOW, _EXCHANGE, _NO_REPLACE = 0x100, 0x400, 2, 1
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# Services that libraries ask about the machine, and that hold no one's data.
_SYSTEM_SOCKET = re.compile(rb"nscd|/run/systemd/|/dev/log|nvidia|cuda")
_BYTECODE = re.compile(r"/__pycache__/([^./]+)\.[^/]*pyc$")
# These say that the call is wrong, and it is about to fail by itself.
_BAD_ARGUMENT = (errno.EFAULT, errno.ENAMETOOLONG, errno.ENOENT, errno.ESRCH)

# Gives the content of the file to answer an `open` with, if any.
_Handler = Callable[..., "bytes | None"]


class Watcher:
    def __init__(
        self, listener: syscalls.SeccompListener, options: dict[str, Any], process: int
    ) -> None:
        """`process` is the first that is watched, and has the same mounts as all later ones."""
        self._listener, self._top = listener, options["top"]
        # Programs and packages. Code cannot change them, and most calls are about them.
        self._quiet = tuple(f"{folder}/" for folder in options["quiet"])
        self._quiet_inside = tuple(one for one in self._quiet if one.startswith(self._top + "/"))
        root = f"/proc/self/fd/{os.open(f'/proc/{process}/root', os.O_PATH)}"
        self._paths = path_resolver.PathResolver(self._top, root, options["may_mount"])
        self.record = access_record.AccessRecord(self._top, self._paths)
        self.guard = project_guard.ProjectGuard(options, process) if "changes" in options else None
        is_confined = self.guard and not options["is_project"] and options["shown"]
        self._modes = shared_inputs.ModeGuard(listener, root, self._named) if is_confined else None
        copying = options.get("on_demand")
        self._on_demand = on_demand.OnDemandCopy(self._top, copying) if copying else None
        self._open_files = open_files.OpenFiles()
        self._at_start: dict[str, tuple[open_files.OpenFile, file_signatures.Signature | None]] = {}
        # For a thread that lists a folder in search of modules: how many opens that lasts for.
        self._searching: dict[int, int] = {}
        self._has_begun = False
        self._spellings: dict[str, str] = {}
        self._handlers = self._by_call()

    def _by_call(self) -> dict[str, _Handler]:
        look, change, make, remove = self._look, self._change, self._make, self._remove
        return {
            "open": lambda path, flags, *_: self._open(_HERE, path, flags),
            "openat": lambda at, path, flags, *_: self._open(at, path, flags),
            "creat": lambda path, *_: self._open(_HERE, path, _WRITING & ~os.O_RDWR),
            "execve": lambda path, *_: self._open(_HERE, path, os.O_RDONLY),
            "execveat": lambda at, path, *_: self._open(at, path, os.O_RDONLY),
            **dict.fromkeys(("stat", "access", "chdir"), lambda path, *_: look(_HERE, path)),
            **dict.fromkeys(("lstat", "readlink"), lambda path, *_: look(_HERE, path, _NO_FOLLOW)),
            **dict.fromkeys(("faccessat", "faccessat2"), lambda at, path, *_: look(at, path)),
            "newfstatat": lambda at, path, _, flags, *__: look(at, path, flags),
            "statx": lambda at, path, flags, *_: look(at, path, flags),
            "readlinkat": lambda at, path, *_: look(at, path, _NO_FOLLOW),
            **dict.fromkeys(("getdents", "getdents64"), lambda folder, *_: self._list(folder)),
            "truncate": lambda path, *_: change(_HERE, path, 0, "overwrite"),
            **dict.fromkeys(
                ("ftruncate", "fallocate"), lambda file, *_: change(file, 0, 0, "overwrite")
            ),
            **dict.fromkeys(("chmod", "utime", "utimes"), lambda path, *_: change(_HERE, path, 0)),
            **dict.fromkeys(("fchmodat", "futimesat"), lambda at, path, *_: change(at, path, 0)),
            **dict.fromkeys(
                ("fchmodat2", "utimensat"), lambda at, path, _, flags, *__: change(at, path, flags)
            ),
            "fchmod": lambda file, *_: change(file, 0, 0),
            **dict.fromkeys(("mkdir", "mknod"), lambda path, *_: make(_HERE, path)),
            **dict.fromkeys(("mkdirat", "mknodat"), lambda at, path, *_: make(at, path)),
            "symlink": lambda _, path, *__: make(_HERE, path),
            "symlinkat": lambda _, at, path, *__: make(at, path),
            **dict.fromkeys(("unlink", "rmdir"), lambda path, *_: remove(_HERE, path)),
            "unlinkat": lambda at, path, *_: remove(at, path),
            "rename": lambda old, new, *_: self._rename(_HERE, old, _HERE, new),
            "renameat": lambda *given: self._rename(*given[:4]),
            "renameat2": lambda *given: self._rename(*given[:5]),
            "link": lambda old, new, *_: self._link(_HERE, old, _HERE, new, 0),
            "linkat": lambda *given: self._link(*given[:5]),
            # An access control list is one, and sets the mode.
            "setxattr": lambda path, *_: change(_HERE, path, 0),
            "lsetxattr": lambda path, *_: change(_HERE, path, _NO_FOLLOW),
            "fsetxattr": lambda file, *_: change(file, 0, 0),
            "setxattrat": lambda at, path, flags, *_: change(at, path, flags),
            "rt_sigaction": lambda _, action, *__: self._listener.make_restarting(action),
            "connect": lambda file, address, length, *_: self._connect(file, address, length),
        }

    def answer_one(self) -> bool:
        """False if there was none to answer."""
        listener = self._listener
        if (call := listener.receive()) is None:
            return False
        try:
            shown = self._handlers[call[0]](*call[1])
            if self._modes and (number := self._modes.answer(*call)) is not None:
                raise project_guard.CallDenied(number)
        except project_guard.CallDenied as denied:
            listener.fail(denied.number)
        except Exception as error:
            number = getattr(error, "errno", None) or errno.EIO
            self.record.has_gaps |= number not in _BAD_ARGUMENT
            # A process can make its memory unreadable, and must gain nothing by that.
            if self.guard:
                listener.fail(number)
            else:
                listener.proceed()
        else:
            listener.proceed() if shown is None else listener.open_with(shown)
        return True

    def _absolute(self, at: int, text: str) -> str:
        if text[:1] == "/":
            return text
        at, thread = at & 0xFFFFFFFF, self._listener.thread
        try:
            start = os.readlink(f"/proc/{thread}/cwd" if at == _HERE else f"/proc/{thread}/fd/{at}")
        except FileNotFoundError:
            raise project_guard.CallDenied(errno.EBADF) from None
        return f"{start}/{text}" if text else start

    def _is_quiet(self, path: str) -> bool:
        # As the loader names a package's libraries: numpy/_core/../../numpy.libs.
        if "-packages/" in path and "/../" in path:
            packages, _, below = path.rpartition("-packages/")
            path = f"{packages}-packages/{os.path.normpath(below)}"
        is_outside = not (path + "/").startswith(self._top + "/")
        is_quiet = (path + "/").startswith(self._quiet if is_outside else self._quiet_inside)
        return is_quiet and ".." not in path

    def _resolve(self, path: str, follows: bool) -> path_resolver.ResolvedPath:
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
        return resolved

    def _named(self, at: int, address: int, follows: bool) -> path_resolver.ResolvedPath:
        text = self._listener.text(address) if address else ""
        return self._resolve(self._absolute(at, text), follows)

    def _used(self, path: path_resolver.ResolvedPath, access: int) -> None:
        if not (self._is_quiet(path.spelled) or path.spelled.startswith(("/proc/", "/dev/"))):
            # Python takes a compiled file in place of a source that has its size and time.
            self.record.used(_BYTECODE.sub(r"/\1.py", path.spelled), access)

    def _look(self, at: int, address: int, flags: int = 0) -> None:
        text = self._listener.text(address)
        if text and not self._is_quiet(path := self._absolute(at, text)):
            found = self._resolve(path, not flags & _NO_FOLLOW)
            self._used(found, file_signatures.LOOKED)
            # realpath() looks at each folder on its way like that.
            if not flags & _NO_FOLLOW:
                self._seeking(found, is_listing=False)

    def _seeking(self, path: path_resolver.ResolvedPath, is_listing: bool) -> None:
        if self.guard and not (path.links or self.record.is_importing):
            self.guard.seeking(path.real, is_listing)

    def _list(self, folder: int) -> None:
        path = self._absolute(folder, "")
        if self._on_demand:
            self._on_demand.provide_all_in(path)
        if not (self._is_quiet(path) or self._listener.thread in self._searching):
            if self.guard:
                self.guard.listing(path)
            # By the name that it was opened with, since that may have been a link.
            spelled = self._spellings.get(path, path)
            self._used(path_resolver.ResolvedPath(path, spelled, []), file_signatures.LISTED)

    def _open(self, at: int, address: int, flags: int) -> bytes | None:
        text, thread = self._listener.text(address), self._listener.thread
        if self._searching and self._searching.pop(thread, 0) > 1:
            self._searching[thread] = 1
        whole = self._absolute(at, text)
        if not flags & _WRITING and self._is_quiet(whole):
            return None
        if text.startswith(WATCHER_PATH):
            return json.dumps(self._serve(text[len(WATCHER_PATH) :])).encode()
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        path = self._resolve(whole, not (flags & os.O_NOFOLLOW or is_exclusive))
        kind, is_own = self._paths.kind(path.real), at & 0xFFFFFFFF == OWN_CALL
        is_created = kind is None and flags & os.O_CREAT
        if not (is_own or flags & _WRITING):
            self._seeking(path, flags & (os.O_DIRECTORY | os.O_PATH) == os.O_DIRECTORY)
        if kind == stat.S_IFDIR:
            self._spellings[path.real] = path.spelled
        if not is_created and (kind != stat.S_IFREG or flags & os.O_PATH or is_exclusive):
            if not is_own:
                self._used(path, file_signatures.LOOKED)
            return None
        is_emptied = bool(flags & os.O_TRUNC or is_exclusive)
        if self._on_demand:
            self._on_demand.fill(path.real, is_wanted=not is_emptied)
        if not (is_own or (self._is_quiet(path.real) and not flags & _WRITING)):
            self._open_files.opening(thread, path.real)
            if is_emptied:
                self.record.emptying(path.real, thread)
            elif flags & os.O_RDWR:
                self.record.opening_to_update(path.real, thread)
            if not is_emptied:
                self._used(path, file_signatures.READ)
        if not is_created and not flags & _WRITING & ~os.O_CREAT:
            return self.guard.reading(path.real, thread, is_own) if self.guard else None
        self._require_unshared(path.real)
        if self.guard:
            self.guard.reading(path.real, thread, is_own)
            appends = flags & (os.O_APPEND | os.O_ACCMODE | os.O_TRUNC) == os.O_APPEND | os.O_WRONLY
            self.guard.changing(path.real, "add" if appends else "overwrite")
        self._changing(path.real, not is_emptied)
        return None

    def _require_unshared(self, path: str) -> None:
        """With no sandbox, root could write it in spite of its mode."""
        signature = self.guard and self._paths.signature(path)
        if signature and file_signatures.is_shared(signature[3]):
            with contextlib.suppress(OSError):
                if os.lstat(self._paths.on_host(path)).st_nlink > 1:
                    raise project_guard.CallDenied

    def _changing(self, path: str, keeps_content: bool) -> None:
        if path[0] == "/" and not path.startswith(("/proc/", "/dev/")):
            self.record.changing(path, keeps_content)
            if self._on_demand and self._on_demand.is_original(path):
                raise project_guard.CallDenied(errno.EROFS)

    def _change(self, at: int, address: int, flags: int, change: Any = "add") -> None:
        path = self._named(at, address, not flags & _NO_FOLLOW)
        if self._paths.kind(path.real) is None:
            return
        self._require_unshared(path.real)
        if self._on_demand:
            self._on_demand.fill(path.real)
        if self.guard:
            self.guard.changing(path.real, change)
        self._changing(path.real, keeps_content=True)

    def _make(self, at: int, address: int) -> None:
        path = self._named(at, address, follows=False)
        if self._paths.kind(path.real) is not None:
            self._used(path, file_signatures.LOOKED)
            return
        if self.guard:
            self.guard.changing(path.real, "add")
        self._changing(path.real, keeps_content=False)

    def _remove(self, at: int, address: int) -> None:
        path = self._named(at, address, follows=False)
        if self._on_demand:
            self._on_demand.fill(path.real, is_wanted=False)
        if self.guard and self._paths.kind(path.real) is not None:
            self.guard.changing(path.real, "remove")
        self._changing(path.real, keeps_content=False)

    def _rename(self, old_at: int, old: int, new_at: int, new: int, flags: int = 0) -> None:
        source, target = self._named(old_at, old, False), self._named(new_at, new, False)
        is_taken = flags & _NO_REPLACE and self._paths.kind(target.real) is not None
        if self._paths.kind(source.real) is None or is_taken:
            self._used(target if is_taken else source, file_signatures.LOOKED)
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

    def _link(self, old_at: int, old: int, new_at: int, new: int, flags: int) -> None:
        source, target = (
            self._named(old_at, old, bool(flags & _FOLLOW)),
            self._named(new_at, new, False),
        )
        if self._paths.kind(target.real) is not None:
            self._used(target, file_signatures.LOOKED)
            return
        if self._on_demand:
            self._on_demand.fill(source.real)
        if self.guard:
            self.guard.naming([(source.real, target.real)], is_move=False)
        self._used(source, file_signatures.READ)
        self._changing(target.real, keeps_content=False)

    def _connect(self, descriptor: int, address: int, length: int) -> None:
        place = self._listener.read(address, min(length & 0xFFFFFFFF, 110))
        family = int.from_bytes(place[:2], "little")
        is_local = family == socket.AF_UNIX and not _SYSTEM_SOCKET.search(place)
        if is_local and (name := os.fsdecode(place[2:].partition(b"\0")[0])):
            is_local = (
                self._paths.signature(os.path.normpath(self._absolute(_HERE, name))) is not None
            )
        if is_local or family in (socket.AF_INET, socket.AF_INET6):
            self.record.has_connected |= not self.record.is_importing
            with contextlib.suppress(OSError):
                self._open_files.connecting(self._listener.thread, descriptor & 0xFFFFFFFF)

    def _serve(self, request: str) -> Any:
        """What guest/watcher/watcher_client.py asks for."""
        if request == "search":
            self._searching[self._listener.thread] = 2
        elif request in ("importing", "imported"):
            self.record.is_importing = request == "importing"
        elif request == "begin":
            return self._begin()
        elif request == "end":
            return self._end()
        return None

    def _begin(self) -> list[str]:
        """Gives the open files whose old bytes cannot be kept, so that the cell does not run."""
        if self.guard:
            self.guard.reload()
        if not self._has_begun:
            self._has_begun = True
            # They are the kernel's own.
            self._open_files.forget_connections()
        files, unkept = self._open_files.files(), []
        for path, how in files.items():
            if how.is_mapped and how.overwrites:
                _write_back(self._paths.on_host(path))
            if self.guard and (how.overwrites or how.appends):
                try:
                    self.guard.changing(path, "overwrite" if how.overwrites else "add")
                except project_guard.CallDenied:
                    unkept.append(path)
        self._at_start = {path: (how, self._paths.signature(path)) for path, how in files.items()}
        readable = (path for path, (how, was) in self._at_start.items() if how.reads and was)
        self._open_files.begin({path: self._paths.on_host(path) for path in readable})
        self._spellings.clear()
        self.record.take()
        return unkept

    def _end(self) -> dict[str, Any]:
        unread, entries = self._open_files.unread(), self.record.entries
        for path, (how, was) in self._at_start.items():
            access = file_signatures.READ if how.reads and path not in unread else 0
            access |= file_signatures.MAPPED if how.is_mapped else 0
            if (how.overwrites or how.appends) and self._paths.signature(path) != was:
                access |= file_signatures.READ | file_signatures.CHANGED
            if access:
                later_access, later, digest = entries.get(path, (0, was, None))
                entries[path] = [access | later_access, was, digest if later == was else None]
        self._at_start = {}
        self.record.has_connected |= self._open_files.has_used_a_connection()
        if self.guard:
            self.guard.note_open(
                [p for p, how in self._open_files.files().items() if how.overwrites]
            )
        return self.record.take()


def _write_back(path: str) -> None:
    """Linux dates a mapped file only when a page is first written after this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
