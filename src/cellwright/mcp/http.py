"""The MCP endpoint over Streamable HTTP. It keeps no MCP session: a credential finds the caller."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.signed_links import Links
from cellwright.core.actions.workspaces import start_spare_kernel
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.mcp.calls import Request, Session
from cellwright.mcp.server import McpServer, Observer
from cellwright.mcp.spooling import serve_spooled
from cellwright.settings import Settings

_PATH = "/mcp"
_SESSION = "cellwright.session"
# Read positions are in the store, so a forgotten caller only sees some output twice.
_REMEMBERED_CALLERS = 2000
_CANCELLATION_BYTES = 10 * limits.KB


class Endpoint:
    """The MCP server over HTTP, with a session for each recent caller."""

    def __init__(
        self, core: WorkspaceManager, settings: Settings, has_many_chats: bool, observer: Observer
    ) -> None:
        self._core = core
        self._sessions: dict[str, Session] = {}
        self._stopping = asyncio.Event()
        self._server = McpServer(settings, _session_of, has_many_chats, observer)
        # The transport checks no Host or Origin: web/app.py does, for a tunnel's name too.
        self._transport = StreamableHTTPSessionManager(
            self._server, stateless=True, max_request_body_size=limits.REQUEST_BYTES
        )

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._transport.run()

    def answer_at_once(self) -> None:
        """Makes waiting calls answer `running` now, so that the server can stop."""
        self._stopping.set()
        self._server.listeners.close()

    def serving(self, connection: str, new_caller: Callable[[], Caller], links: Links) -> ASGIApp:
        session = self._sessions.pop(connection, None)
        if session is None:
            session = Session(self._core, new_caller(), stopping=self._stopping)
            start_spare_kernel(self._core, session.caller)
        self._sessions[connection] = session
        if len(self._sessions) > _REMEMBERED_CALLERS:
            del self._sessions[next(iter(self._sessions))]

        # Only the links are this request's own. The rest is shared by the connection.
        this_one = replace(session, caller=replace(session.caller, links=links))

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            async def receive_and_check() -> Message:
                message = await receive()
                if (cancelled := _cancelled_id(message.get("body", b""))) is not None:
                    this_one.abandon(cancelled)
                return message

            # The path may hold a token, which the libraries below have no need to see.
            inner = {**scope, "path": _PATH, "raw_path": _PATH.encode(), _SESSION: this_one}
            app = self._transport.handle_request
            await serve_spooled(app, self._core.home, inner, receive_and_check, send)

        return serve


def _session_of(request: Request) -> Session:
    assert request.request
    session: Session = request.request.scope[_SESSION]
    return session


def _cancelled_id(body: bytes) -> str | None:
    """The id that a cancellation names. Before 2026-07-28, that is a request of its own.

    With no MCP session, the SDK cannot tell whose call is meant, and does nothing.
    """
    if len(body) <= _CANCELLATION_BYTES and b"cancelled" in body:
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            if (message := json.loads(body))["method"] == "notifications/cancelled":
                return str(message["params"]["requestId"])
    return None
