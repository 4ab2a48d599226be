"""The only way out of a closed sandbox: an HTTP proxy that asks the egress policy each time."""

import asyncio
import ipaddress
import re
import socket
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import h11

from cellwright.runtimes.api.sandbox import Sandbox

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 15
# Each takes two of the daemon's descriptors.
_MOST_CONNECTIONS = 128
_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_NOT_PASSED_ON = (b"host", *_HOP_BY_HOP)
# Mapped, compatible and NAT64 addresses, which end in the IPv4 address that they lead to.
_CARRYING_IPV4 = [
    ipaddress.IPv6Network(f"{start}/96") for start in ("::ffff:0:0", "::", "64:ff9b::")
]


class _Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason


class Proxy:
    """Serves one process tree, on a Unix socket in its run folder."""

    def __init__(self, path: Path, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._connections: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(_MOST_CONNECTIONS)
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        listener.listen(512)
        listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(listener))
        self._accepting.add_done_callback(lambda _: listener.close())

    def close(self) -> None:
        for task in (self._accepting, *self._connections):
            task.cancel()

    async def _accept(self, listener: socket.socket) -> None:
        while await self._slots.acquire():
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                # Out of descriptors, until some connection ends.
                self._slots.release()
                await asyncio.sleep(1)
                continue
            task = asyncio.create_task(self._serve(client))
            self._connections.add(task)
            task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._connections.remove(task)
        self._slots.release()

    async def _serve(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        with closing(writer), suppress(OSError, EOFError):
            try:
                await self._forward(reader, writer)
            except _Refused as refused:
                writer.write(_response(refused))
                writer.write_eof()
                # Closing on an unread body would reset the connection, and lose the answer.
                async with asyncio.timeout(_HEAD_SECONDS):
                    while await reader.read(1 << 16):
                        pass

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                request = _parse(await reader.readuntil(b"\r\n\r\n"))
            host, port, onward = _route(request)
        except (ValueError, h11.ProtocolError, asyncio.LimitOverrunError):
            raise _Refused(400, "Send CONNECT host:port, or a whole http:// URL.") from None
        policy = self._sandbox.egress_policy
        if reason := policy.refusal_of(host, port):
            if _is_for_an_index(request):
                policy.note_refused_index()
            raise _Refused(403, reason)
        remote_reader, remote_writer = await self._connect(host, port)
        with closing(remote_writer):
            if onward:
                remote_writer.write(onward)
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            upload = asyncio.create_task(_copy(reader, remote_writer))
            try:
                await _copy(remote_reader, writer)
                await asyncio.wait([upload], timeout=_HEAD_SECONDS)
            finally:
                upload.cancel()

    async def _connect(self, host: str, port: int) -> _Streams:
        """Connects to the very address that was checked, as a second look-up could give another."""
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )
        except OSError as error:
            raise _Refused(502, f"{host} cannot be found: {error.strerror}.") from error
        addresses = dict.fromkeys(str(entry[4][0]) for entry in found)
        policy = self._sandbox.egress_policy
        failures = []
        for address in sorted(addresses, key=lambda a: (bool(private_form(a)), ":" in a)):
            private = private_form(address)
            if private and (reason := policy.refusal_of_address(host, port, private)):
                failures.append(_Refused(403, reason))
                continue
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
            except OSError as error:
                cause = str(error) or "no answer"
                failures.append(_Refused(502, f"{host}:{port} cannot be reached: {cause}."))
        raise failures[0]


def private_form(address: str) -> str | None:
    """Where the address really leads, unless that is the public internet."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if int(ip) > 1 and any(ip in network for network in _CARRYING_IPV4):
            ip = ipaddress.IPv4Address(ip.packed[-4:])
        elif ip.sixtofour:
            ip = ip.sixtofour
        elif ip.is_site_local:
            return str(ip)
    return None if ip.is_global and not (ip.is_multicast or ip.is_reserved) else str(ip)


def _parse(head: bytes) -> h11.Request:
    parser = h11.Connection(h11.SERVER, max_incomplete_event_size=len(head))
    parser.receive_data(head)
    request = parser.next_event()
    if not isinstance(request, h11.Request):
        raise ValueError("not a request")
    return request


def _route(request: h11.Request) -> tuple[str, int, bytes | None]:
    """The host, the port and, unless it is a tunnel, the head to send there."""
    is_tunnel = request.method == b"CONNECT"
    url = urlsplit(("//" if is_tunnel else "") + request.target.decode("ascii"))
    host = (url.hostname or "").removesuffix(".")
    if not _NAME.fullmatch(host):
        host = str(ipaddress.IPv6Address(host.replace("%", "/")))
    if is_tunnel and url.port:
        return host, url.port, None
    if url.scheme != "http" or url.port == 0:
        raise ValueError("not for a proxy")
    headers = [
        # The client's own Host could name another site on the same server.
        (b"Host", url.netloc.rpartition("@")[2].encode()),
        *(item for item in request.headers.raw_items() if item[0].lower() not in _NOT_PASSED_ON),
        # The client's next request may be for another host, and needs a decision of its own.
        (b"Connection", b"close"),
    ]
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    onward = h11.Request(method=request.method, target=target, headers=headers)
    return host, url.port or 80, h11.Connection(h11.CLIENT).send(onward)


def _is_for_an_index(request: h11.Request) -> bool:
    client = dict(request.headers).get(b"user-agent", b"")
    return b"/simple/" in request.target or client.startswith((b"pip/", b"uv/"))


def _response(refused: _Refused) -> bytes:
    """The HTTP error. Its status line has the reason too, as a tunnel's client shows only that."""
    body = f"{refused.reason}\n".encode()
    line = re.sub(r"[^ -~]", " ", refused.reason)
    head = f"HTTP/1.1 {refused.status} {line}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Content-Type: text/plain\r\nConnection: close\r\n\r\n".encode() + body


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while block := await source.read(1 << 18):
            sink.write(block)
            await sink.drain()
    with suppress(OSError):
        sink.write_eof()
