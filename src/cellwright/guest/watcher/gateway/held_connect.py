"""One `connect` that the filter has stopped, and how it is completed on the caller's socket.

That socket is only ever connected on loopback, so code gains nothing by what it does with it. It
first connects to a listener that ignores it, and so waits as it would for a distant host. Once that
host has answered, a socket at the listener's address connects back, which TCP calls a simultaneous
open. If the listener closes instead, the caller's next try is refused.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import select
import signal
import socket

from cellwright.guest.watcher import syscalls
from cellwright.guest.watcher.gateway import inside_sockets

# As Linux names a socket's protocol.
_TCP_KINDS = {b"TCP\0": inside_sockets.TCP, b"TCPv6\0": inside_sockets.TCP_V6}
# No packet arrives with so many hops left, unless its sender has asked for that.
_IP_MINTTL, _MOST_HOPS = 21, 255
_TCP_FASTOPEN_CONNECT = 30
# Where a relay's address is not the destination's own. Servers rarely use it.
_RELAY_ADDRESS = "127.0.0.2"
_INTERRUPTS = 1 << signal.SIGINT - 1 | 1 << signal.SIGALRM - 1
# Loopback answers at once, unless the server has too many callers waiting.
_LOOPBACK_MS = 200
_NOBODY_THERE = (errno.ECONNREFUSED, errno.EADDRNOTAVAIL, errno.ENETUNREACH)


def tcp_kind_of(thread: int, descriptor: int) -> bytes | None:
    try:
        protocol = os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname")
    except OSError:
        return None
    return _TCP_KINDS.get(protocol)


class HeldConnect:
    """Holds the call and a copy of its socket. `sockets` is the path for inside_sockets.py."""

    def __init__(
        self, call: syscalls.StoppedCall, descriptor: int, kind: bytes, sockets: str | None
    ) -> None:
        self._call, self._sockets = call, sockets
        self._client = self._take(descriptor, kind)
        self.name = f"socket:[{os.fstat(self._client.fileno()).st_ino}]"
        self.is_blocking = os.get_blocking(self._client.fileno())
        # Once it has been answered: the error, or 0.
        self.outcome: int | None = None
        # What a further `connect` on this socket fails with. 0 once it is no longer ours.
        self.repeated = errno.EALREADY
        self._ignoring: socket.socket | None = None
        self._client_address = "", 0

    def _take(self, descriptor: int, kind: bytes) -> socket.socket:
        with contextlib.suppress(PermissionError):
            copy = socket.socket(fileno=self._call.copy_of(descriptor))
            # Another thread may have put a socket of another kind in its place.
            if copy.proto != socket.IPPROTO_TCP or copy.type != socket.SOCK_STREAM:
                raise OSError(errno.EBADF, "it is no TCP socket")
            return copy
        # Docker refuses that. A new socket takes its place, and the old one's options are lost.
        made = inside_sockets.new_socket(self._sockets, kind)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._call.replace_alike(descriptor, made.fileno())
        return made

    def answer(self, number: int) -> None:
        """Lets the caller go on, with this error or with none. Only the first answer counts."""
        if self.outcome is None:
            self.outcome = number
            # Our copy would keep the socket open after the caller has closed it.
            self._client.close()
            self._call.answer(number)

    def give_up(self, number: int) -> None:
        """A caller that has gone on meanwhile is refused."""
        self.repeated = 0
        self.answer(number)
        if self._ignoring:
            self._ignoring.close()

    def is_interrupted(self) -> bool:
        """Whether a signal waits that would have ended a real `connect`."""
        with open(f"/proc/{self._call.thread}/status") as status:
            masks = dict(line.split() for line in status if line.startswith(("Sig", "ShdPnd")))
        waiting = int(masks["SigPnd:"], 16) | int(masks["ShdPnd:"], 16)
        return bool(waiting & ~int(masks["SigBlk:"], 16) & _INTERRUPTS)

    def try_own_server(self, address: str, port: int) -> int | None:
        """Connects as asked, in a network of the sandbox's own. None if nothing listens there."""
        number = self._connect(address, port)
        if number == errno.EINPROGRESS:
            waiting = select.poll()
            waiting.register(self._client, select.POLLOUT)
            if waiting.poll(_LOOPBACK_MS):
                number = self._connect(address, port)
        if number == 0 and inside_sockets.has_reached_itself(self._client):
            # An address of no family disconnects it.
            ctypes.CDLL(None).connect(self._client.fileno(), bytes(16), 16)
            return None
        return None if number in _NOBODY_THERE else number

    def leave_to_caller(self, number: int) -> None:
        """Ends our part in a connection to the sandbox's own server, which may be under way."""
        self.repeated = 0
        if number == errno.EINPROGRESS and self.is_blocking:
            self.outcome = 0
            self._client.close()
            self._call.proceed()
        self.answer(number)

    def keep_waiting(self, destination: str) -> None:
        """Leaves the socket connecting, until `accept` or `give_up`."""
        if self._ignoring:
            return
        ignoring = self._ignoring = inside_sockets.new_socket(self._sockets, inside_sockets.TCP)
        ignoring.bind((destination if destination.startswith("127.") else _RELAY_ADDRESS, 0))
        ignoring.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        ignoring.setsockopt(socket.IPPROTO_IP, _IP_MINTTL, _MOST_HOPS)
        ignoring.listen()
        if self._client.family == socket.AF_INET6:
            with contextlib.suppress(OSError):
                self._client.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # With this, Linux would put the connection off until the first bytes are sent.
        with contextlib.suppress(OSError):
            self._client.setsockopt(socket.IPPROTO_TCP, _TCP_FASTOPEN_CONNECT, 0)
        if (number := self._connect(*ignoring.getsockname())) != errno.EINPROGRESS:
            raise OSError(number or errno.EISCONN, "the socket is in use")
        address, port = self._client.getsockname()[:2]
        self._client_address = address.removeprefix("::ffff:"), port

    def accept(self, destination: str) -> socket.socket:
        """Completes the connection, and gives its other end."""
        self.keep_waiting(destination)
        self.repeated = errno.EISCONN
        assert self._ignoring
        inner = inside_sockets.new_socket(self._sockets, inside_sockets.TCP)
        inner.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        inner.bind(self._ignoring.getsockname())
        inner.connect(self._client_address)
        self._ignoring.close()
        self.answer(0)
        return inner

    def _connect(self, address: str, port: int) -> int:
        if self._client.family == socket.AF_INET6 and ":" not in address:
            address = f"::ffff:{address}"
        # The caller shares this flag, but is stopped.
        os.set_blocking(self._client.fileno(), False)
        try:
            return self._client.connect_ex((address, port))
        finally:
            os.set_blocking(self._client.fileno(), self.is_blocking)
