"""The loopback port of the pages. Nothing is loaded for them until a browser connects."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress

from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.errors import Refusal
from cellwright.tasks import in_background

_log = logging.getLogger(__name__)
_HOST = "127.0.0.1"

Serve = Callable[[socket.socket], Coroutine[None, None, None]]


class UiPort:
    """Listens on the port that the last daemon had, and starts the web server on demand."""

    def __init__(self, core: WorkspaceManager, serve: Serve) -> None:
        self._core = core
        self._serve = serve
        self._record = core.home / "pages.port"
        self._listener: socket.socket | None = None

    def start(self) -> None:
        """Listens at once if a browser is signed in, so that its open tabs can reconnect."""
        self._core.pages_url = self.url
        if self._core.browser_sessions.exist:
            self.url()

    def url(self) -> str | None:
        try:
            self._listener = self._listener or self._listen()
        except (OSError, Refusal) as error:
            _log.warning("The pages cannot be served: %s", error)
            return None
        return f"http://{_HOST}:{self._listener.getsockname()[1]}"

    def _listen(self) -> socket.socket:
        listener = None
        with suppress(FileNotFoundError, ValueError, OverflowError):
            port = int(self._record.read_text())
            try:
                listener = socket.create_server((_HOST, port))
            except OSError:
                # Another program has the port, and gets open tabs' cookies, so revoke them.
                self._core.browser_sessions.end_all()
        if listener is None:
            listener = socket.create_server((_HOST, 0))
            self._record.write_text(f"{listener.getsockname()[1]}\n")
        # Connections inherit it. Without it, each reply's body waits 40 ms behind its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        asyncio.get_running_loop().add_reader(listener, self._wake, listener)
        return listener

    def _wake(self, listener: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(listener)
        in_background(self._serve(listener))
