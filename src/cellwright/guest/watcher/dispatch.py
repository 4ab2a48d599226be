"""Takes the system calls that the filter has stopped, and gives each to its handler."""

import errno
import os
from collections.abc import Callable
from typing import Any

from cellwright.guest.watcher.handlers import HERE, NO_FOLLOW, WRITING, CallHandlers
from cellwright.guest.watcher.project_guard import CallDenied
from cellwright.guest.watcher.shared_inputs import ModeGuard
from cellwright.guest.watcher.syscalls import SeccompListener
from cellwright.guest.watcher.unix_sockets import UnixSockets

# These say that the call is wrong, and it is about to fail by itself.
_BAD_ARGUMENT = (errno.EFAULT, errno.ENAMETOOLONG, errno.ENOENT, errno.ESRCH, errno.EBADF)
# From a handler that sees to the answer itself.
_ANSWERED = object()


def _by_call(to: CallHandlers, listener: SeccompListener) -> dict[str, Callable[..., Any]]:
    """Maps calls to handlers, which take six arguments and may return content for an `open`."""
    table: dict[str, Callable[..., Any]] = {
        "open": lambda path, flags, *_: to.open(HERE, path, flags),
        "openat": lambda at, path, flags, *_: to.open(at, path, flags),
        "creat": lambda path, *_: to.open(HERE, path, WRITING & ~os.O_RDWR),
        "execve": lambda path, *_: to.open(HERE, path, os.O_RDONLY),
        "execveat": lambda at, path, *_: to.open(at, path, os.O_RDONLY),
        "stat access chdir": lambda path, *_: to.look(HERE, path),
        "lstat readlink": lambda path, *_: to.look(HERE, path, NO_FOLLOW),
        "faccessat faccessat2": lambda at, path, *_: to.look(at, path),
        "newfstatat": lambda at, path, _, flags, *__: to.look(at, path, flags),
        "statx": lambda at, path, flags, *_: to.look(at, path, flags),
        "readlinkat": lambda at, path, *_: to.look(at, path, NO_FOLLOW),
        "getdents getdents64": lambda folder, *_: to.list_folder(folder),
        "truncate": lambda path, *_: to.change(HERE, path, 0, "overwrite"),
        "ftruncate fallocate": lambda file, *_: to.change(file, 0, 0, "overwrite"),
        # An access control list is an extended attribute, and sets the mode.
        "chmod utime utimes setxattr": lambda path, *_: to.change(HERE, path, 0),
        "lsetxattr": lambda path, *_: to.change(HERE, path, NO_FOLLOW),
        "fchmod fsetxattr": lambda file, *_: to.change(file, 0, 0),
        "fchmodat futimesat": lambda at, path, *_: to.change(at, path, 0),
        "fchmodat2 utimensat": lambda at, path, _, flags, *__: to.change(at, path, flags),
        "setxattrat": lambda at, path, flags, *_: to.change(at, path, flags),
        "mkdir mknod": lambda path, *_: to.make(HERE, path),
        "mkdirat mknodat": lambda at, path, *_: to.make(at, path),
        "symlink": lambda _, path, *__: to.make(HERE, path),
        "symlinkat": lambda _, at, path, *__: to.make(at, path),
        "unlink rmdir": lambda path, *_: to.remove(HERE, path),
        "unlinkat": lambda at, path, *_: to.remove(at, path),
        "rename": lambda old, new, *_: to.rename(HERE, old, HERE, new),
        "renameat": lambda *given: to.rename(*given[:4]),
        "renameat2": lambda *given: to.rename(*given[:5]),
        "link": lambda old, new, *_: to.link(HERE, old, HERE, new, 0),
        "linkat": lambda *given: to.link(*given[:5]),
        "rt_sigaction": lambda _, action, *__: listener.make_restarting(action),
    }
    return {call: handler for calls, handler in table.items() for call in calls.split()}


class Watcher:
    """Answers the calls of one process tree, whose first process is `process`."""

    def __init__(self, descriptor: int, options: dict[str, Any], process: int) -> None:
        self.gateway = None
        if options.get("gateway"):
            from cellwright.guest.watcher.gateway.gateway import SandboxGateway

            self.gateway = SandboxGateway(options["gateway"], process)
        self._listener = listener = SeccompListener(descriptor)
        handlers = CallHandlers(listener, options, process)
        self.record, self.guard = handlers.record, handlers.guard
        self.shared_memory = handlers.shared_memory
        self._handlers = {**_by_call(handlers, listener), "connect": self._connect}
        self._record_connect = handlers.connect
        self._unix = UnixSockets(**options["unix_sockets"]) if "unix_sockets" in options else None
        self._handlers |= {"socket": self._socket, "bind": self._bind, "listen": self._listen}
        is_confined = self.guard and not options["is_project"] and options["shown"]
        self._modes = ModeGuard(listener, handlers.root, handlers.named) if is_confined else None

    def _socket(self, _family: int, kind: int, *_: int) -> object:
        assert self._unix
        self._unix.make(self._listener.current(), kind)
        return _ANSWERED

    def _bind(self, file: int, address: int, length: int, *_: int) -> None:
        assert self._unix
        place = self._listener.socket_address(address, length)
        self._unix.bind(self._listener.current(), file & 0xFFFFFFFF, place)

    def _listen(self, file: int, *_: int) -> object:
        assert self._unix
        self._unix.listen(self._listener.current(), file & 0xFFFFFFFF)
        return _ANSWERED

    def _connect(self, file: int, address: int, length: int, *_: int) -> object:
        descriptor, place = file & 0xFFFFFFFF, self._listener.socket_address(address, length)
        call = self._listener.current()
        if self._unix and (number := self._unix.connect(call, descriptor, place)) is not None:
            self._record_connect(descriptor, place)
            if number and self.gateway:
                self.gateway.explain_unix_socket(call.thread, place)
            call.answer(number)
            return _ANSWERED
        if self.gateway is None:
            self._record_connect(descriptor, place)
            return None
        with self.gateway.connecting(call, descriptor, place):
            self._record_connect(descriptor, place)
        return _ANSWERED

    def answer_one(self) -> bool:
        """Answers the next stopped call. False if there was none."""
        listener = self._listener
        if (call := listener.receive()) is None:
            return False
        try:
            shown = self._handlers[call[0]](*call[1])
            if self._modes and (number := self._modes.answer(*call)) is not None:
                raise CallDenied(number)
        except CallDenied as denied:
            listener.fail(denied.number)
        except Exception as error:
            number = getattr(error, "errno", None) or errno.EIO
            self.record.has_gaps |= number not in _BAD_ARGUMENT
            # A process can make its memory unreadable, and must gain nothing by that.
            if self.guard or self.gateway or self._unix:
                listener.fail(number)
            else:
                listener.proceed()
        else:
            if shown is None:
                listener.proceed()
            elif shown is not _ANSWERED:
                listener.open_with(shown)
        return True
