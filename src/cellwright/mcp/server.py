"""The MCP server: tools and resources, for whichever caller a request comes from.

It is the SDK's plain server. A framework above that would double the work that `Call` does.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler

from cellwright import __version__
from cellwright.core.access.caller import Caller
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.mcp import elicitation, resources
from cellwright.mcp.calls import Call, Request, Session, ToolSpec
from cellwright.mcp.instructions import instructions
from cellwright.mcp.spooling import SpoolingWriter
from cellwright.mcp.tools import cells, colab, files, workspaces
from cellwright.replies.reply import Answer
from cellwright.settings import Settings
from cellwright.text import shorten

TOOLSETS = {"notebook": cells.TOOLS + workspaces.TOOLS, "files": files.TOOLS, "colab": colab.TOOLS}

# The subject, the tool, the reply's facts and the seconds that it took.
Observer = Callable[[str, str, dict[str, Any], float], None]


def as_listed(spec: ToolSpec) -> types.Tool:
    if spec.effect == "reads" and not spec.resumes_parked:
        hints = types.ToolAnnotations(read_only_hint=True)
    else:
        hints = types.ToolAnnotations(destructive_hint=spec.effect not in ("asks", "adds"))
    hints.open_world_hint = None if spec.may_use_network else False
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.schema, annotations=hints
    )


def _as_result(answer: Answer) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=answer["text"])]
    content += [types.ImageContent(mime_type=kind, data=data) for kind, data in answer["images"]]
    meta = {"cellwright": answer["meta"]}
    return types.CallToolResult(content=content, _meta=meta, is_error=answer["is_error"])


def _always(result: types.Result) -> Any:
    async def answer(request: Request, params: object) -> types.Result:
        return result.model_copy()

    return answer


async def _no_such_prompt(request: Request, params: types.GetPromptRequestParams) -> Any:
    raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {shorten(params.name, 200)!r}")


class McpServer(Server[Any]):
    """The SDK's server with our handlers. `session_of` finds a request's session."""

    def __init__(
        self,
        settings: Settings,
        session_of: Callable[[Request], Session],
        has_many_chats: bool = False,
        observer: Observer | None = None,
    ) -> None:
        chosen = [tools for name, tools in TOOLSETS.items() if name in settings.toolsets]
        self._tools = {spec.name: spec for tools in chosen for spec in tools}
        self._session_of, self._observer = session_of, observer
        self.listeners = ListenHandler(InMemorySubscriptionBus())
        templates = types.ListResourceTemplatesResult(resource_templates=resources.TEMPLATES)
        super().__init__(
            "cellwright",
            version=__version__,
            instructions=instructions(settings, has_many_chats),
            get_tool_input_schema=self._schema_of,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=_always(types.ListResourcesResult(resources=resources.FIXED)),
            on_list_resource_templates=_always(templates),
            on_read_resource=self._read_resource,
            # We have no prompts, log messages or changing lists, but clients ask all the same.
            on_list_prompts=_always(types.ListPromptsResult(prompts=[])),
            on_get_prompt=_no_such_prompt,
            on_subscriptions_listen=self.listeners,
        )
        accept = _always(types.EmptyResult())
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, accept)
        # The default middleware is OpenTelemetry's, which prepares a span for each message.
        self.middleware.clear()

    def _schema_of(self, name: str) -> dict[str, Any] | None:
        return self._tools[name].schema if name in self._tools else None

    def _granted(self, request: Request) -> list[ToolSpec]:
        """The tools to list. Others stay callable, so the core refuses and logs them."""
        is_granted = self._session_of(request).caller.policy.is_granted
        specs = self._tools.values()
        return [spec for spec in specs if not spec.needs or any(map(is_granted, spec.needs))]

    async def _list_tools(self, request: Request, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(as_listed, self._granted(request))))

    async def _call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in self._tools:
            offered = ", ".join(spec.name for spec in self._granted(request))
            unknown = f"Unknown tool: {shorten(params.name, 200)!r}. The tools are: {offered}."
            raise MCPError(types.INVALID_PARAMS, unknown)
        session, started = self._session_of(request), time.monotonic()

        def note(answer: Answer) -> None:
            if self._observer:
                seconds = time.monotonic() - started
                self._observer(session.caller.subject, params.name, answer["meta"], seconds)

        call = Call(session, request, params.input_responses or {})
        answer = await call.perform(self._tools[params.name], params.arguments or {}, note)
        return elicitation.as_result(answer) or _as_result(answer)

    async def _read_resource(
        self, request: Request, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        session = self._session_of(request)
        return await resources.read(
            session.core, session.caller, params.uri, request.protocol_version
        )


class _SocketFile:
    """Wraps a socket in the few text-file methods that the SDK's stdio transport uses."""

    def __init__(self, reader: asyncio.StreamReader, writer: SpoolingWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        await self._writer.write(text.encode())

    async def flush(self) -> None:
        """Does not wait, since the replies behind this one would wait in memory."""


async def serve(
    core: WorkspaceManager,
    caller: Caller,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    session = Session(core, caller)
    server = McpServer(caller.settings, lambda _: session)
    file = cast(Any, _SocketFile(reader, SpoolingWriter(writer, core.home)))
    async with stdio_server(file, file) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
