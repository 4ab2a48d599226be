"""An HTTPS proxy that is itself every emulated host. It never looks up a name or dials out."""

import asyncio
import re
import socket
import ssl

import trustme


def cut(transport):
    # Early releases of Python 3.11 fail to abort a TLS transport that is already closed.
    if transport and not transport.is_closing():
        transport.abort()


class Network:
    def __init__(self, folder, hosts):
        """A `*` in a host stands for one label."""
        names = "|".join(re.escape(host).replace(r"\*", "[a-z0-9-]+") for host in hosts)
        self._welcome = re.compile(f"CONNECT ({names}):443 ".encode())
        authority = trustme.CA()
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(*hosts).configure_cert(self._tls)
        bundle = str(folder / "authority.pem")
        authority.cert_pem.write_to_path(bundle)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self._greetings = set()

        address = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        proxies = {"HTTPS_PROXY": address, "HTTP_PROXY": address, "NO_PROXY": "127.0.0.1,localhost"}
        self.env = {
            **proxies,
            # An inherited lower-case variable would win.
            **{name.lower(): value for name, value in proxies.items()},
            "SSL_CERT_FILE": bundle,
            "REQUESTS_CA_BUNDLE": bundle,
            "WEBSOCKET_CLIENT_CA_BUNDLE": bundle,
        }

    async def serve(self, http_server):
        with self._listener:
            while True:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
                greeting = asyncio.create_task(self._greet(client, http_server))
                self._greetings.add(greeting)
                greeting.add_done_callback(self._greetings.discard)

    async def _greet(self, client, http_server):
        loop = asyncio.get_running_loop()
        with client:
            try:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                head = b""
                while b"\r\n\r\n" not in head and (more := await loop.sock_recv(client, 4096)):
                    head += more
                if not self._welcome.match(head):
                    refusal = b"HTTP/1.1 403 Not an emulated host\r\nContent-Length: 0\r\n\r\n"
                    await loop.sock_sendall(client, refusal)
                    return
                await loop.sock_sendall(client, b"HTTP/1.1 200 OK\r\n\r\n")
                await loop.connect_accepted_socket(http_server, client.dup(), ssl=self._tls)
            except OSError:
                pass  # The client left, or does not trust the certificate.
