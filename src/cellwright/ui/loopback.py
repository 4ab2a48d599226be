"""Serves the pages on a daemon's loopback port."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cellwright.daemon.listener import Daemon
from cellwright.ui.application import Pages, reject

_NAMES = ("127.0.0.1", "localhost", "[::1]")
_MISDIRECTED = PlainTextResponse("These pages go by 127.0.0.1 or localhost.\n", 421)


class HttpServer(uvicorn.Server):
    """uvicorn with our settings, inside the daemon's own event loop."""

    def __init__(self, application: ASGIApp, **options: Any) -> None:
        super().__init__(
            uvicorn.Config(
                application,
                interface="asgi3",
                lifespan="off",
                ws="websockets-sansio",
                # A tab that reconnects sends its whole notebook.
                ws_max_size=256 * 1024 * 1024,
                ws_per_message_deflate=False,
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                **options,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the daemon, which has notebooks to save before it exits."""
        yield


def _is_our_host(scope: Scope) -> bool:
    """Whether Host is a loopback name. Any port passes, as one that ssh forwards may differ."""
    host = dict(scope["headers"]).get(b"host", b"").decode("latin-1").lower()
    name, _, port = host.rpartition(":")
    return (name if port.isdecimal() else host) in _NAMES


async def serve(daemon: Daemon, listener: socket.socket) -> None:
    await daemon.ready.wait()
    pages = Pages(daemon)

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        answering = pages if _is_our_host(scope) else reject(scope, _MISDIRECTED)
        await answering(scope, receive, send)

    await HttpServer(application).serve([listener])
