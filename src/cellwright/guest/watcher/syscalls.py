"""A seccomp filter that stops each system call on a path, and the listener that answers it.

The layouts and numbers are those of seccomp(2) and seccomp_unotify(2).
"""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct
import sys

from cellwright.guest.constants import OWN_CALL

AT_FDCWD = -100

_X86_64 = {
    "open": 2, "stat": 4, "lstat": 6, "rt_sigaction": 13, "access": 21, "connect": 42, "execve": 59,
    "truncate": 76, "ftruncate": 77, "getdents": 78, "chdir": 80, "rename": 82, "mkdir": 83,
    "rmdir": 84, "creat": 85, "link": 86, "unlink": 87, "symlink": 88, "readlink": 89, "chmod": 90,
    "fchmod": 91, "utime": 132, "mknod": 133, "setxattr": 188, "lsetxattr": 189, "fsetxattr": 190,
    "getdents64": 217, "utimes": 235, "openat": 257, "mkdirat": 258, "mknodat": 259,
    "futimesat": 261, "newfstatat": 262, "unlinkat": 263, "renameat": 264, "linkat": 265,
    "symlinkat": 266, "readlinkat": 267, "fchmodat": 268, "faccessat": 269, "utimensat": 280,
    "fallocate": 285, "renameat2": 316, "execveat": 322, "statx": 332, "faccessat2": 439,
    "fchmodat2": 452, "setxattrat": 463,
}  # fmt: skip
_AARCH64 = {
    "setxattr": 5, "lsetxattr": 6, "fsetxattr": 7, "mknodat": 33, "mkdirat": 34, "unlinkat": 35,
    "symlinkat": 36, "linkat": 37, "renameat": 38, "truncate": 45, "ftruncate": 46, "fallocate": 47,
    "faccessat": 48, "chdir": 49, "fchmod": 52, "fchmodat": 53, "openat": 56, "getdents64": 61,
    "readlinkat": 78, "newfstatat": 79, "utimensat": 88, "rt_sigaction": 134, "connect": 203,
    "execve": 221, "renameat2": 276, "execveat": 281, "statx": 291, "faccessat2": 439,
    "fchmodat2": 452, "setxattrat": 463,
}  # fmt: skip
# The audit code, the number of seccomp itself, and the calls that are stopped.
_ARCHITECTURES = {"x86_64": (0xC000003E, 317, _X86_64), "aarch64": (0xC00000B7, 277, _AARCH64)}
# Stopped only under Landlock, for unix_sockets.py.
_SOCKET_CALLS = {
    "x86_64": {"socket": 41, "bind": 49, "listen": 50},
    "aarch64": {"socket": 198, "bind": 200, "listen": 201},
}
# io_uring opens files unseen, and openat2 has rules of its own for paths. Programs fall back.
_REFUSED = (425, 437)
# The argument with the flags. With AT_EMPTY_PATH, it is glibc's `fstat` of a file that is open.
_STAT_FLAGS = {"newfstatat": 3, "statx": 2}
_AT_EMPTY_PATH = 0x1000
_SIGCHLD, _RESTART = 17, 0x10000000
# Calls that are stopped only with this first argument.
_ONLY_FOR = {"rt_sigaction": _SIGCHLD, "socket": socket.AF_UNIX}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_SET, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)
_NO_SUCH_CALL = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)
_X32_CALLS = 0x40000000
_ALL_THREADS, _NEW_LISTENER, _WAIT_KILLABLE = 1 | 16, 8, 32
# Without this flag, older kernels slow the whole process to guard against speculative execution.
_ALLOW_SPECULATION = 4
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_IS_WAITING, _AT_THAT_NUMBER, _AS_THE_RESULT, _PIDFD_GETFD = 0x40082102, 1, 2, 438
# Called by number, as conda's Pythons are built for a C library that has neither.
_PIDFD_OPEN, _MEMFD_CREATE, _CLOSE_ON_EXEC = 434, {"x86_64": 319, "aarch64": 279}, 1
_SET_NO_NEW_PRIVILEGES, _SET_DUMPABLE = 38, 4
_NOTIFICATION, _ANSWER = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI")
_PAGE, _LONGEST_PATH, _LONGEST_SOCKET_ADDRESS = 4096, 4096, 110
_libc = ctypes.CDLL(None, use_errno=True)


def _program(architecture: int, calls: dict[str, int]) -> bytes:
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), _NO_SUCH_CALL]
    steps += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _NO_SUCH_CALL]
    for number in _REFUSED:
        steps += [(_IF_EQUAL, 0, 1, number), _NO_SUCH_CALL]
    for name, number in calls.items():
        body = [_NOTIFY]
        if name in _STAT_FLAGS:
            body = [(_LOAD, 0, 0, 16), (_IF_EQUAL, 3, 0, OWN_CALL)]
            body += [(_LOAD, 0, 0, 16 + 8 * _STAT_FLAGS[name]), (_IF_SET, 1, 0, _AT_EMPTY_PATH)]
            body += [_NOTIFY, _ALLOW]
        elif name in _ONLY_FOR:
            body = [(_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 1, _ONLY_FOR[name]), _NOTIFY, _ALLOW]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _ALLOW])


def _architecture(with_sockets: bool) -> tuple[int, int, dict[str, int]]:
    machine = os.uname().machine
    if sys.platform != "linux" or machine not in _ARCHITECTURES:
        raise OSError(f"there is no system call filter for {sys.platform} on {machine}")
    code, seccomp, calls = _ARCHITECTURES[machine]
    return code, seccomp, {**calls, **_SOCKET_CALLS[machine]} if with_sockets else calls


def hand_over(channel: socket.socket, with_sockets: bool = False) -> None:
    """Puts the filter on this process for good, and sends its listener to the watcher."""
    architecture, seccomp, calls = _architecture(with_sockets)
    code = _program(architecture, calls)
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    # The watcher has to be able to read paths from our memory.
    _libc.prctl(_SET_DUMPABLE, 1, 0, 0, 0)
    _libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    flags = _ALL_THREADS | _NEW_LISTENER | _ALLOW_SPECULATION
    # Since Linux 5.19, a signal no longer fails a call that the watcher has begun to answer.
    for more in (_WAIT_KILLABLE, 0):
        listener = _libc.syscall(*map(ctypes.c_long, (seccomp, 1, flags | more)), header)
        if listener >= 0:
            socket.send_fds(channel, [b"L"], [listener])
            os.close(listener)
            return
    raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")


def process_of(thread: int) -> int:
    with open(f"/proc/{thread}/status", "rb") as status:
        return int(status.read().partition(b"Tgid:")[2].split()[0])


def copy_descriptor(process: int, descriptor: int) -> int:
    """Gives us the same open file as that process has."""
    handle = _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, process, 0))))
    try:
        return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_GETFD, handle, descriptor, 0))))
    finally:
        os.close(handle)


def _memory_file() -> int:
    number = ctypes.c_long(_MEMFD_CREATE[os.uname().machine])
    return _checked(_libc.syscall(number, b"cellwright", ctypes.c_long(_CLOSE_ON_EXEC)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class StoppedCall:
    """One call, which any thread can answer while the listener takes further ones."""

    def __init__(self, listener: int, number: int, thread: int) -> None:
        self._listener, self._id, self.thread = listener, number, thread

    def _request(self, request: int, content: bytes) -> int:
        result: int = _libc.ioctl(self._listener, ctypes.c_ulong(request), content)
        return result

    def copy_of(self, descriptor: int) -> int:
        copy = copy_descriptor(process_of(self.thread), descriptor)
        # Had the caller ended, its process id could be another program's by now.
        if self._request(_IS_WAITING, struct.pack("=Q", self._id)) < 0:
            os.close(copy)
            raise OSError(errno.ESRCH, "the caller has gone")
        return copy

    def replace_alike(self, descriptor: int, ours: int) -> None:
        """Puts our file in the place of the caller's, to block and be inherited as that did."""
        with open(f"/proc/{self.thread}/fdinfo/{descriptor}") as details:
            flags = int(details.read().partition("flags:")[2].split()[0], 8)
        os.set_blocking(ours, not flags & os.O_NONBLOCK)
        self._add(_AT_THAT_NUMBER, ours, descriptor, flags & os.O_CLOEXEC)

    def answer_with(self, ours: int, flags: int) -> None:
        """Ends the call, whose result is a descriptor for our file."""
        self._add(_AS_THE_RESULT, ours, 0, flags)

    def _add(self, how: int, ours: int, descriptor: int, flags: int) -> None:
        request = struct.pack("=QIIII", self._id, how, ours, descriptor, flags)
        _checked(self._request(_ADD_DESCRIPTOR, request))

    def proceed(self) -> None:
        self._request(_SEND, _ANSWER.pack(self._id, 0, 0, 1))

    def answer(self, number: int) -> None:
        """Ends the call with this error, or for 0 with success, and without running it."""
        self._request(_SEND, _ANSWER.pack(self._id, 0, -number, 0))


class SeccompListener:
    """Takes one stopped call at a time. The call's thread waits until it is answered."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._names = {number: name for name, number in _architecture(True)[2].items()}
        libc = ctypes.CDLL(None, use_errno=True)
        self._ioctl, self._read_memory = libc.ioctl, libc.process_vm_readv
        self._ioctl.argtypes = ctypes.c_int, ctypes.c_ulong, ctypes.c_char_p
        vector, length = ctypes.c_char_p, ctypes.c_ulong
        self._read_memory.argtypes = ctypes.c_int, vector, length, vector, length, length
        self._write_memory = libc.process_vm_writev
        self._write_memory.argtypes = self._read_memory.argtypes
        self._notification = ctypes.create_string_buffer(_NOTIFICATION.size)
        self._blank = bytes(_NOTIFICATION.size)
        self._memory = ctypes.create_string_buffer(_LONGEST_PATH)
        self._into = struct.pack("PN", ctypes.addressof(self._memory), _LONGEST_PATH)
        self._id = self.thread = 0
        # Since Linux 6.6, both sides can stay on one processor, which halves a call's cost.
        self._ioctl(descriptor, _SET_FLAGS, ctypes.c_char_p(1))

    def receive(self) -> tuple[str, list[int]] | None:
        """The call's name and arguments. None if its thread has given up, or none is left."""
        self._notification.raw = self._blank
        if self._ioctl(self.descriptor, _RECEIVE, self._notification) < 0:
            return None
        self._id, self.thread, number, *arguments = _NOTIFICATION.unpack(self._notification)
        return self._names[number], arguments

    def current(self) -> StoppedCall:
        return StoppedCall(self.descriptor, self._id, self.thread)

    def read(self, address: int, most: int) -> bytes:
        """Reads the caller's memory, up to the end of the page."""
        source = struct.pack("PN", address, min(most, _PAGE - address % _PAGE))
        if (size := self._read_memory(self.thread, self._into, 1, source, 1, 0)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return self._memory[:size]  # type: ignore[return-value]

    def socket_address(self, address: int, length: int) -> bytes:
        length = min(length & 0xFFFFFFFF, _LONGEST_SOCKET_ADDRESS)
        found = self.read(address, length)
        return found + self.read(address + len(found), length - len(found))

    def text(self, address: int) -> str:
        found = self.read(address, 256)
        while (end := found.find(0)) < 0:
            if len(found) > _LONGEST_PATH:
                raise OSError(errno.ENAMETOOLONG, "the path is too long")
            found += self.read(address + len(found), _LONGEST_PATH)
        return found[:end].decode("utf-8", "surrogateescape")

    def make_restarting(self, action: int) -> None:
        """Adds SA_RESTART to a handler of SIGCHLD that is about to be set.

        A signal can fail a stopped call with EINTR, which no program expects of `stat`. Other
        signals are sent in order to interrupt, but children end at any time.
        """
        if action:
            flags = int.from_bytes(self.read(action + 8, 4), "little") | _RESTART
            self._memory.raw = flags.to_bytes(4, "little")
            ours = struct.pack("PN", ctypes.addressof(self._memory), 4)
            self._write_memory(self.thread, ours, 1, struct.pack("PN", action + 8, 4), 1, 0)

    def proceed(self) -> None:
        self._ioctl(self.descriptor, _SEND, _ANSWER.pack(self._id, 0, 0, 1))

    def fail(self, number: int) -> None:
        self._ioctl(self.descriptor, _SEND, _ANSWER.pack(self._id, 0, -number, 0))

    def open_with(self, content: bytes) -> None:
        """Answers an `open` with a file that has this content."""
        file, written = _memory_file(), 0
        try:
            while written < len(content):
                written += os.pwrite(file, content[written:], written)
            request = struct.pack("=QIIII", self._id, 0, file, 0, os.O_CLOEXEC)
            given = self._ioctl(self.descriptor, _ADD_DESCRIPTOR, request)
        finally:
            os.close(file)
        if given < 0:
            self.fail(ctypes.get_errno())
        else:
            self._ioctl(self.descriptor, _SEND, _ANSWER.pack(self._id, given, 0, 0))
