"""Forwards HTTP clients' requests from the sandbox's loopback to the daemon's proxy.

It decides nothing, as code in the sandbox could replace it. A request for a server on the sandbox's
own loopback goes straight there; NO_PROXY would do that too, but would cut off the host's.
"""

from __future__ import annotations

import contextlib
import socket
import threading
import time

_HEAD_BYTES = 65536
_LOOPBACK = {
    b"localhost": ("127.0.0.1", "::1"),
    b"127.0.0.1": ("127.0.0.1",),
    b"0.0.0.0": ("127.0.0.1",),
    b"[::1]": ("::1",),
}
_NO_DAEMON = b"HTTP/1.1 503 Cellwright's daemon is not running\r\nContent-Length: 0\r\n\r\n"


def serve(listener: socket.socket, proxy: str) -> None:
    while True:
        try:
            client = listener.accept()[0]
            threading.Thread(target=_forward, args=(client, proxy), daemon=True).start()
        except (OSError, RuntimeError):
            # Out of descriptors or threads, until some connection ends.
            time.sleep(0.1)


def _forward(client: socket.socket, proxy: str) -> None:
    with client, contextlib.suppress(OSError, ValueError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        received = b""
        while b"\r\n\r\n" not in received and len(received) < _HEAD_BYTES:
            if not (block := client.recv(_HEAD_BYTES)):
                return
            received += block
        method, target, rest = received.split(b" ", 2)
        authority, _, path = target.removeprefix(b"http://").partition(b"/")
        server = _own_server(authority, client.getsockname()[1])
        if server is None:
            server = socket.socket(socket.AF_UNIX)
            if server.connect_ex(proxy):
                server.close()
                client.sendall(_NO_DAEMON)
                return
        elif method == b"CONNECT":
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            received = received.partition(b"\r\n\r\n")[2]
        else:
            received = b"%s /%s %s" % (method, path, _closing(rest))
        with server:
            server.sendall(received)
            upload = threading.Thread(target=_copy, args=(client, server), daemon=True)
            upload.start()
            _copy(server, client)
            upload.join()


def _closing(request: bytes) -> bytes:
    """Adds `Connection: close`, so that a request for another host cannot reuse the connection."""
    head, _, body = request.partition(b"\r\n\r\n")
    kept = [line for line in head.split(b"\r\n") if not line.lower().startswith(b"connection:")]
    return b"\r\n".join([*kept, b"Connection: close", b"", body])


def _own_server(authority: bytes, own_port: int) -> socket.socket | None:
    host, _, port = (authority + b":80" if authority in _LOOPBACK else authority).rpartition(b":")
    if port.isdigit() and int(port) < 65536 and int(port) != own_port:
        for address in _LOOPBACK.get(host.lower(), ()):
            with contextlib.suppress(OSError):
                return socket.create_connection((address, int(port)))
    return None


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while block := source.recv(1 << 18):
            sink.sendall(block)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
