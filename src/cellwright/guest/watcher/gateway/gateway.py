"""Takes each `connect` of a closed sandbox, and relays it to wherever the daemon connects.

It decides nothing. It lives in the watcher, so connections go on while there is no daemon.
"""

from __future__ import annotations

import contextlib
import errno
import os
import queue
import re
import resource
import socket
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from cellwright.guest.constants import MOST_CONNECTIONS, PROXY_PORT
from cellwright.guest.watcher.gateway import inside_sockets, resolver
from cellwright.guest.watcher.gateway.daemon_link import DaemonLink, Request
from cellwright.guest.watcher.gateway.held_connect import HeldConnect, tcp_kind_of
from cellwright.guest.watcher.syscalls import StoppedCall

_DATABASE_SOCKET = re.compile(
    r"[\w./-]*(\.s\.PGSQL\.\d+|(mysql|maria|redis|valkey|mongo)[\w./-]*\.sock)"
)
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SIGNAL_SECONDS = 0.1
_LAST_BYTES_SECONDS = 10


class SandboxGateway:
    """`options` come from runtimes/local/launch_plan.py. `process` is one in the sandbox."""

    def __init__(self, options: dict[str, Any], process: int) -> None:
        # None if the sandbox shares our network, and so can have no servers.
        self._sockets: str | None = options["sockets"]
        self._process = process
        self._link = DaemonLink(options["link"])
        self._resolver = resolver.Resolver(self._tell_of_lookup)
        self._room = threading.Semaphore(MOST_CONNECTIONS)
        # By their sockets' names in /proc.
        self._held: weakref.WeakValueDictionary[str, HeldConnect] = weakref.WeakValueDictionary()
        # Connections must not take the descriptors that watching files needs.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        if self._sockets:
            threading.Thread(target=self._answer_datagrams, daemon=True).start()

    def close(self) -> None:
        """Passes on what the sandbox sent just before its end, as Linux would have."""
        self._link.finish_sending(_LAST_BYTES_SECONDS)

    def _tell_of_lookup(self, name: str, is_for_address: bool) -> None:
        self._link.tell("lookup", name=name, is_for_address=is_for_address)

    def _answer_datagrams(self) -> None:
        """For resolvers that ignore `use-vc`. As the sandbox's owner, we may take a low port."""
        with contextlib.suppress(OSError):
            server = inside_sockets.new_socket(self._sockets, inside_sockets.UDP)
            server.bind((resolver.ADDRESS, resolver.PORT))
            self._resolver.serve_datagrams(server)

    @contextlib.contextmanager
    def connecting(self, call: StoppedCall, descriptor: int, place: bytes) -> Iterator[None]:
        """Answers the call, if only later. Inside, the caller has its final socket, and waits."""
        held, destination = None, _destination_in(place)
        kind = tcp_kind_of(call.thread, descriptor) if destination else None
        earlier = kind and self._held.get(os.readlink(f"/proc/{call.thread}/fd/{descriptor}"))
        number = earlier.repeated if earlier else 0
        is_own_proxy = self._sockets and destination == ("127.0.0.1", PROXY_PORT)
        if kind and not (number or is_own_proxy):
            held = HeldConnect(call, descriptor, kind, self._sockets)
        yield
        if held:
            self._held[held.name] = held
            threading.Thread(target=self._serve, args=(held, destination), daemon=True).start()
            return
        self.explain_unix_socket(call.thread, place)
        if self._sockets:
            call.proceed()
        else:
            # Never let through in our own network, as the caller could still change its arguments.
            call.answer(number or errno.EOPNOTSUPP)

    def explain_unix_socket(self, thread: int, place: bytes) -> None:
        path = os.fsdecode(place[2:].partition(b"\0")[0])
        if _family_of(place) == socket.AF_UNIX and _DATABASE_SOCKET.fullmatch(path):
            start = "root" if path.startswith("/") else "cwd"
            if not (self._sockets and os.path.lexists(f"/proc/{thread}/{start}/{path}")):
                self._link.tell("unix", path=path)

    def _serve(self, held: HeldConnect, destination: tuple[str, int]) -> None:
        number = errno.EIO
        try:
            if self._reaches_own_server(held, *destination):
                return
            if not self._room.acquire(blocking=False):
                self._link.tell("full")
                raise OSError(errno.EMFILE, "there are too many connections")
            try:
                self._lead_out(held, *destination)
            finally:
                self._room.release()
        except OSError as error:
            number = error.errno or number
        finally:
            held.give_up(number)

    def _reaches_own_server(self, held: HeldConnect, address: str, port: int) -> bool:
        is_loopback = address == "::1" or address.startswith("127.")
        if not (self._sockets and is_loopback) or port == resolver.PORT:
            return False
        if (number := held.try_own_server(address, port)) is None:
            return False
        self._link.tell("served", port=port)
        held.leave_to_caller(number)
        return True

    def _lead_out(self, held: HeldConnect, address: str, port: int) -> None:
        if (address, port) == (resolver.ADDRESS, resolver.PORT):
            with held.accept(address) as inner:
                self._resolver.serve_stream(inner)
        elif (address, port) == ("127.0.0.1", PROXY_PORT):
            with held.accept(address) as inner:
                self._link.tell("proxy", inner)
        else:
            host = self._resolver.name_at(address) or address
            inside = self._process if self._sockets else None
            with self._link.asking(host=host, port=port, process=inside) as request:
                self._await_connection(held, address, request)
                assert request.relay
                with held.accept(address) as inner:
                    request.relay.run(inner)

    def _await_connection(self, held: HeldConnect, address: str, request: Request) -> None:
        """A caller that does not block, or is interrupted, goes on with its socket connecting."""
        while True:
            try:
                answer = request.answers.get(timeout=_SIGNAL_SECONDS)
            except queue.Empty:
                if held.outcome is None and held.is_interrupted():
                    held.keep_waiting(address)
                    held.answer(errno.EINTR)
                continue
            if answer["kind"] != "connecting":
                break
            if held.outcome is None and not held.is_blocking:
                held.keep_waiting(address)
                held.answer(errno.EINPROGRESS)
        if answer["kind"] == "failed" or not request.relay:
            raise OSError(answer.get("errno", errno.EMFILE), "the daemon has no connection")


def _family_of(place: bytes) -> int:
    return int.from_bytes(place[:2], "little")


def _destination_in(place: bytes) -> tuple[str, int] | None:
    """The address and port of a `sockaddr_in` or a `sockaddr_in6`."""
    family, port = _family_of(place), int.from_bytes(place[2:4], "big")
    if family == socket.AF_INET and len(place) >= 16:
        address = socket.inet_ntoa(place[4:8])
    elif family == socket.AF_INET6 and len(place) >= 24:
        address = socket.inet_ntop(socket.AF_INET6, place[8:24])
        address = address.removeprefix("::ffff:") if "." in address else address
    else:
        return None
    return (_ANY_ADDRESS.get(address, address), port) if port else None
