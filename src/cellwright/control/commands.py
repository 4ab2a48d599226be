"""Carries out one command of the person's. Each line sent back is an item, progress or the end."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from cellwright.control.exchange import Exchange
from cellwright.control.run_notebook import run_notebook
from cellwright.daemon.listener import Daemon
from cellwright.errors import Refusal
from cellwright.replies.news import log_line
from cellwright.replies.status import manifest_facts
from cellwright.store.records import Manifest
from cellwright.text import shorten, some, timestamp
from cellwright.workspaces.caller import Caller


def _named(exchange: Exchange, name: str) -> Manifest:
    """A person may name a workspace of any root. Their own root comes first."""
    owned = exchange.core.owned(exchange.caller, any_root=True)
    found = [manifest for manifest in owned if manifest.name == name]
    here = [manifest for manifest in found if manifest.root == str(exchange.caller.settings.root)]
    if not found:
        raise Refusal(
            "not_found", f"There is no workspace {shorten(name, 80)!r}. See `cellwright list`."
        )
    if len(found) > 1 and not here:
        roots = some([manifest.root for manifest in found])
        raise Refusal("invalid_input", f"{name} exists under {roots}. Choose one with --root.")
    return (here or found)[0]


async def _list(exchange: Exchange) -> None:
    for manifest in exchange.core.owned(exchange.caller, any_root=True):
        await exchange.send(item=manifest_facts(manifest))


async def _log(
    exchange: Exchange, workspace: str | None, event_type: str | None, last: int
) -> None:
    core = exchange.core
    workspace_id = _named(exchange, workspace).id if workspace else None
    for event in list(core.store.events.last(workspace_id, event_type, last)):
        name = core.manifests[event.workspace].name
        facts = {**vars(event), "workspace": name, "time": timestamp(event.time)}
        await exchange.send(item=facts, line=f"{name} {log_line(event, width=80)}")


async def _close(exchange: Exchange, workspace: str) -> None:
    found = await exchange.core.load(_named(exchange, workspace))
    await exchange.core.close(exchange.caller, found)
    await exchange.send(item=manifest_facts(found.manifest))


async def _shutdown(exchange: Exchange) -> None:
    await exchange.send(item=await exchange.core.close_all(exchange.caller))
    await exchange.send(done=True)
    exchange.daemon.stop()
    # The connection stays open until the process is gone, which is what the command waits for.
    await asyncio.Future()


_COMMANDS: dict[str, Callable[..., Awaitable[Any]]] = {
    "list": _list,
    "log": _log,
    "close": _close,
    "run": run_notebook,
    "shutdown": _shutdown,
}


async def serve_command(
    daemon: Daemon, caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    if line := await reader.readline():
        request = json.loads(line)
        exchange = Exchange(daemon, caller, reader, writer)
        await _COMMANDS[request["command"]](exchange, **request["arguments"])
        await exchange.send(done=True)
