"""The loopback websocket that a tab connects to. On it, the tab is the MCP server."""

import asyncio
import itertools
import json
import logging
import secrets
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qs

from pydantic import BaseModel, Field, ValidationError
from websockets import CloseCode, ConnectionClosed, Origin, Request, Response, Subprotocol
from websockets.asyncio.server import ServerConnection, serve

from cellwright import __version__, limits
from cellwright.errors import Refusal
from cellwright.runtimes.colab_tab.address import ORIGINS
from cellwright.tasks import in_background
from cellwright.text import printable, shorten, some

# Each tool that we call, with the arguments that we give it.
_TOOLS = {
    "get_cells": {"cellIndexStart", "cellIndexEnd", "includeOutputs"},
    "add_code_cell": {"cellIndex", "language", "code"},
    "add_text_cell": {"cellIndex", "content"},
    "update_cell": {"cellId", "content"},
    "move_cell": {"cellId", "cellIndex"},
    "delete_cell": {"cellId"},
    "run_code_cell": {"cellId"},
}
_GREETING = {
    "protocolVersion": "2024-11-05",
    "capabilities": {},
    "clientInfo": {"name": "cellwright", "version": __version__},
}
# A page may register its tools after it has connected.
_LATE_TOOLS_SECONDS = 2
_GREETING_SECONDS = 60
# The library would log each refused stranger with a traceback, and paths with the token.
_silent = logging.Logger(__name__, logging.CRITICAL + 1)


class TabNotConnected(Refusal):
    """The tab is gone. A request that was under way may or may not have been carried out."""

    def __init__(self) -> None:
        super().__init__(
            "runtime_unavailable", "The Colab tab is not connected. Try again once it is."
        )


class TabFailed(Refusal):
    """The tab answered with an error, or with something that cannot be read."""

    def __init__(self, what: str, cause: str) -> None:
        cause = printable(shorten(cause, 300)).rstrip(".")
        text = f"The Colab tab failed at {what}: {cause}. Have the person look at it, or reload it."
        super().__init__("runtime_unavailable", text)


class _Schema(BaseModel):
    properties: dict[str, Any] = {}
    required: set[str] = set()


class _Tool(BaseModel):
    name: str
    takes: _Schema = Field(alias="inputSchema")


class _Listing(BaseModel):
    tools: list[_Tool]


class _Session:
    """JSON-RPC on one connection."""

    def __init__(self, connection: ServerConnection) -> None:
        self.connection = connection
        self.tools_changed = asyncio.Event()
        self._numbers = itertools.count(1)
        self._pending: dict[int, asyncio.Future[dict[str, Any] | None]] = {}

    async def send(self, **message: object) -> None:
        try:
            await self.connection.send(json.dumps({"jsonrpc": "2.0", **message}))
        except ConnectionClosed:
            raise TabNotConnected from None

    async def request(self, method: str, params: Mapping[str, object]) -> dict[str, Any]:
        number = next(self._numbers)
        answer = self._pending[number] = asyncio.Future()
        try:
            await self.send(id=number, method=method, params=params)
            message = await answer
        finally:
            del self._pending[number]
        if message is None:
            raise TabNotConnected
        if not isinstance(result := message.get("result"), dict):
            raise TabFailed(str(params.get("name", method)), json.dumps(message.get("error")))
        return result

    async def listen(self) -> None:
        try:
            with suppress(ConnectionClosed, TabNotConnected):
                async for frame in self.connection:
                    with suppress(ValueError, TypeError, AttributeError, RecursionError):
                        await self._receive(json.loads(frame))
        finally:
            for answer in self._pending.values():
                if not answer.done():
                    answer.set_result(None)

    async def _receive(self, message: dict[str, Any]) -> None:
        method, number = message.get("method"), message.get("id")
        if method == "notifications/tools/list_changed":
            self.tools_changed.set()
        elif number is None:
            return
        elif method == "ping":
            await self.send(id=number, result={})
        elif method:
            await self.send(id=number, error={"code": -32601, "message": "Method not found"})
        elif (answer := self._pending.get(number)) and not answer.done():
            answer.set_result(message)


class Bridge:
    """Lets in one tab that has the token, checks its tools, and calls them."""

    def __init__(self, token: str, port: int, on_change: Callable[[bool], None]) -> None:
        self.token = token
        self.port = port
        self.is_open = False
        self.connection_count = 0
        # Why the tab that is connected is of no use, and the tools of it that we do not know.
        self.problem: str | None = None
        self.other_tools: list[str] = []
        self._on_change = on_change
        self._session: _Session | None = None
        self._serving: asyncio.Task[None] | None = None
        self._changed: asyncio.Future[None] = asyncio.Future()

    def listen(self) -> None:
        """Starts listening, on the same port as before if it is free, so that old links work."""
        if self._serving is None:
            try:
                listener = socket.create_server(("127.0.0.1", self.port))
            except OSError:
                listener = socket.create_server(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
            self._serving = in_background(self._serve(listener))
            self._serving.add_done_callback(lambda _: listener.close())

    def disconnect(self) -> None:
        if self._serving:
            self._serving.cancel()
        self._serving, self._session, self.is_open, self.problem = None, None, False, None

    async def _serve(self, listener: socket.socket) -> None:
        async with serve(
            self._handle_connection,
            sock=listener,
            origins=list(map(Origin, ORIGINS)),
            subprotocols=[Subprotocol("mcp")],
            process_request=self._check_token,
            max_size=limits.NOTEBOOK_BYTES,
            compression=None,
            server_header=None,
            logger=_silent,
        ) as server:
            await server.serve_forever()

    def _check_token(self, connection: ServerConnection, request: Request) -> Response | None:
        given = parse_qs(request.path.partition("?")[2]).get("access_token", [])
        for header in request.headers.get_all("Authorization"):
            scheme, _, token = header.partition(" ")
            if scheme.lower() == "bearer":
                given.append(token)
        if not given:
            return connection.respond(HTTPStatus.UNAUTHORIZED, "A token is needed.\n")
        if not secrets.compare_digest(given[0].encode(errors="replace"), self.token.encode()):
            return connection.respond(HTTPStatus.FORBIDDEN, "The token is wrong.\n")
        return None

    async def _handle_connection(self, connection: ServerConnection) -> None:
        if self._session:
            await connection.close(CloseCode.TRY_AGAIN_LATER, "Another tab has this workspace")
            return
        session = self._session = _Session(connection)
        greeting = asyncio.create_task(self._greet(session))
        try:
            await session.listen()
        finally:
            greeting.cancel()
            if self._session is session:
                self._session = None
                self._set_state(is_open=False)

    async def _greet(self, session: _Session) -> None:
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                await session.request("initialize", _GREETING)
            await session.send(method="notifications/initialized")
            while True:
                session.tools_changed.clear()
                tools = _Listing.model_validate(await session.request("tools/list", {})).tools
                self.other_tools = [
                    _printable_name(tool.name) for tool in tools if tool.name not in _TOOLS
                ]
                if problem := _differences(tools, self.other_tools):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(session.tools_changed.wait(), _LATE_TOOLS_SECONDS)
                        continue
                self._set_state(is_open=not problem, problem=problem)
                await session.tools_changed.wait()
        except TabNotConnected:
            return
        except (TabFailed, ValidationError, TimeoutError):
            text = "The Colab tab has connected, but does not list its tools. Have it reloaded."
            self._set_state(is_open=False, problem=text)

    def _set_state(self, is_open: bool, problem: str | None = None) -> None:
        was_open, self.is_open, self.problem = self.is_open, is_open, problem
        self.connection_count += is_open and not was_open
        self._changed.set_result(None)
        self._changed = asyncio.Future()
        if is_open != was_open:
            self._on_change(is_open)

    async def opened(self) -> None:
        while not self.is_open:
            if self.problem:
                raise Refusal("runtime_unavailable", self.problem)
            await asyncio.wait([self._changed])

    async def call(self, tool: str, **arguments: object) -> Any:
        """The tool's result as JSON or, if it is none, as text."""
        if not (self.is_open and self._session):
            raise TabNotConnected
        result = await self._session.request("tools/call", {"name": tool, "arguments": arguments})
        try:
            text = "".join(block.get("text", "") for block in result.get("content", ()))
        except (TypeError, AttributeError):
            raise TabFailed(tool, "its answer is not MCP's") from None
        if result.get("isError"):
            raise TabFailed(tool, text)
        with suppress(ValueError, RecursionError):
            return result.get("structuredContent") or json.loads(text)
        return text


def _printable_name(name: str) -> str:
    return printable(shorten(name, 40))


def _differences(tools: list[_Tool], others: list[str]) -> str | None:
    offered = {tool.name: tool.takes for tool in tools}
    faults = [f"{name} is missing" for name in _TOOLS if name not in offered]
    for name, given in _TOOLS.items():
        if (takes := offered.get(name)) and not takes.required <= given <= set(takes.properties):
            names = [_printable_name(argument) for argument in takes.properties]
            faults.append(f"{name} takes {some(names) or 'nothing'}")
    if not faults:
        return None
    instead = f" It also has: {some(others)}." if others else ""
    return (
        f"The Colab tab offers other tools than Cellwright expects: {'; '.join(faults)}.{instead} "
        'Colab\'s page may have changed. Update Cellwright, or use runtime="colab".'
    )
