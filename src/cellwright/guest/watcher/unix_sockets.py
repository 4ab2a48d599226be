"""Gives code under Landlock Unix sockets that reach only its own servers.

CUDA does not start without one, and PyTorch's workers hang. But Landlock has no rule for `connect`,
so a socket that could be connected would reach the daemon. Code therefore never holds one. It gets
one end of a broken pair, and the watcher puts a listening or connected socket in its place.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import socket

from cellwright.guest.watcher.project_guard import CallDenied
from cellwright.guest.watcher.syscalls import StoppedCall

_TYPE_BITS = 0xF
_MOST_REMEMBERED = 256


class UnixSockets:
    """The servers really listen in `folder`, which code cannot reach. A refusal is a CallDenied."""

    def __init__(self, folder: str, is_network_open: bool) -> None:
        self._folder, self._is_network_open = folder, is_network_open
        self._numbers = itertools.count()
        # By sockets' inodes: the names that code has bound, and where its servers listen.
        self._bound: dict[int, bytes] = {}
        self._listening: dict[int, str] = {}
        # By the name that code gave, and by the real one, which `getsockname` tells it.
        self._servers: dict[bytes, str] = {}

    def make(self, call: StoppedCall, kind: int) -> None:
        given, other = socket.socketpair(socket.AF_UNIX, kind & _TYPE_BITS)
        with given, other:
            given.setblocking(not kind & socket.SOCK_NONBLOCK)
            call.answer_with(given.fileno(), kind & os.O_CLOEXEC)

    def bind(self, call: StoppedCall, descriptor: int, place: bytes) -> None:
        """Notes the name. The call goes on, so Landlock judges the path, and the file is made."""
        if name := _name_in(call, place):
            self._bound[_inode_of(call, descriptor)] = name
            if len(self._bound) > _MOST_REMEMBERED:
                del self._bound[next(iter(self._bound))]
        elif not self._is_network_open:
            raise CallDenied(errno.EOPNOTSUPP)

    def listen(self, call: StoppedCall, descriptor: int) -> None:
        inode = _inode_of(call, descriptor)
        if name := self._bound.pop(inode, None):
            self._forget_closed_servers()
            path = f"{self._folder}/u{next(self._numbers):x}"
            with _socket_like(call, descriptor) as server:
                server.bind(path)
                server.listen(socket.SOMAXCONN)
                self._listening[os.fstat(server.fileno()).st_ino] = path
                self._servers[name] = self._servers[os.fsencode(path)] = path
                call.replace_alike(descriptor, server.fileno())
            call.answer(0)
        elif inode in self._listening:
            call.answer(0)
        elif self._is_network_open:
            call.proceed()
        else:
            raise CallDenied(errno.EOPNOTSUPP)

    def connect(self, call: StoppedCall, descriptor: int, place: bytes) -> int | None:
        """The call's errno, or 0. None if the address is not a Unix socket's."""
        if not (name := _name_in(call, place)):
            return None
        if not (name[0] == 0 or os.path.exists(name)):
            return errno.ENOENT
        if name not in self._servers:
            return errno.EOPNOTSUPP if name[0] else errno.ECONNREFUSED
        with _socket_like(call, descriptor) as client:
            client.setblocking(False)
            if not (number := client.connect_ex(self._servers[name])):
                call.replace_alike(descriptor, client.fileno())
        return number

    def _forget_closed_servers(self) -> None:
        """A DataLoader's workers start servers anew in each epoch."""
        if len(self._listening) % _MOST_REMEMBERED < _MOST_REMEMBERED - 1:
            return
        with open("/proc/net/unix", "rb") as table:
            alive = {word for line in table for word in line.split()[6:7]}
        for inode in [one for one in self._listening if b"%d" % one not in alive]:
            with contextlib.suppress(OSError):
                os.unlink(self._listening.pop(inode))
        paths = set(self._listening.values())
        self._servers = {name: path for name, path in self._servers.items() if path in paths}


def _name_in(call: StoppedCall, place: bytes) -> bytes | None:
    """The whole path in a `sockaddr_un`, or its abstract name, which starts with a zero."""
    name = place[2:]
    if int.from_bytes(place[:2], "little") != socket.AF_UNIX or not name:
        return None
    if name[0] == 0:
        return name
    return os.path.realpath(os.path.join(b"/proc/%d/cwd" % call.thread, name.partition(b"\0")[0]))


def _inode_of(call: StoppedCall, descriptor: int) -> int:
    return os.stat(f"/proc/{call.thread}/fd/{descriptor}").st_ino


def _socket_like(call: StoppedCall, descriptor: int) -> socket.socket:
    protocol = os.getxattr(f"/proc/{call.thread}/fd/{descriptor}", "system.sockprotoname")
    kind = socket.SOCK_STREAM if protocol == b"UNIX-STREAM\0" else socket.SOCK_SEQPACKET
    return socket.socket(socket.AF_UNIX, kind)
