"""Carries out one command of the person's. Each line sent back is an item, progress or the end."""

import asyncio
import json
import os
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from cellwright.control import artifacts, open_command, take_over
from cellwright.control.check_colab import check_colab
from cellwright.control.connection import CommandConnection
from cellwright.control.progress import close_and_wait
from cellwright.control.undo import undo
from cellwright.core.access.caller import OPERATOR, Caller
from cellwright.core.actions import colab, tokens
from cellwright.core.actions.run_notebook.project_root import find_project
from cellwright.core.actions.run_notebook.run import run_notebook
from cellwright.core.actions.verify import verify_bundle, verify_notebook
from cellwright.daemon.listener import Daemon
from cellwright.errors import Refusal
from cellwright.replies.news import log_line
from cellwright.replies.status import manifest_facts
from cellwright.text import some, timestamp


async def _list(exchange: CommandConnection) -> None:
    for manifest in exchange.core.owned(exchange.caller, any_root=True):
        await exchange.send(item=manifest_facts(manifest))


async def _log(
    exchange: CommandConnection,
    workspace: str | None,
    event_type: str | None,
    last: int,
    actor: str | None = None,
    since: float = 0,
    subject: str | None = None,
) -> None:
    core = exchange.core
    workspace_id = exchange.named(workspace, subject).id if workspace else None
    most = -1 if subject else last
    chosen = []
    for event in core.store.events.matching(workspace_id, event_type, actor, since, most):
        manifest = core.manifests.get(event.workspace or "")
        whose = manifest.subject if manifest else event.data.get("subject") or OPERATOR
        if not subject or whose == subject.lower():
            chosen.append((event, manifest and manifest.name, whose))
    for event, name, whose in deque(chosen, last if last >= 0 else None):
        facts = {**vars(event), "workspace": name, "subject": whose, "time": timestamp(event.time)}
        place = f"{whose}/" * (whose != OPERATOR) + (name or "-")
        await exchange.send(item=facts, line=f"{place} {log_line(event, width=80)}")


async def _close(
    exchange: CommandConnection,
    workspace: str | None,
    release: str | None = None,
    subject: str | None = None,
) -> None:
    core = exchange.core
    found = await core.load(exchange.named(workspace, subject)) if workspace else None
    if release:
        found = await colab.release_runtime(core, exchange.caller, release, found)
    if found:
        await close_and_wait(exchange, found)
        await exchange.send(item=manifest_facts(found.manifest))
    else:
        await exchange.send(line=f"Released {release}.")


async def _approve(
    exchange: CommandConnection,
    approval: str | None,
    deny: bool,
    answer: str | None,
    always: bool = False,
) -> None:
    core = exchange.core
    settled = approval and core.approvals.settle(
        exchange.caller, approval, not deny, answer, always
    )
    for item in [settled] if settled else core.approvals.pending():
        manifest = core.manifests.get(item.workspace or "")
        facts = {
            "id": item.id,
            "kind": item.kind,
            "state": item.state,
            "workspace": manifest and manifest.name,
            "subject": manifest.subject if manifest else item.subject,
            "asked_by": item.actor,
            "asked_at": timestamp(item.created),
            "summary": item.summary,
            "details": item.details,
            "answer": item.answer,
        }
        await exchange.send(item=facts)


async def _shutdown(exchange: CommandConnection) -> None:
    workspaces = exchange.core.unsettled()
    await asyncio.gather(*(close_and_wait(exchange, workspace) for workspace in workspaces))
    if costly := [workspace.name for workspace in workspaces if workspace.machine.is_paid_for]:
        raise Refusal(
            "runtime_unavailable",
            f"The daemon stays up until the machine of {some(costly)} is released. To stop it "
            f"all the same, end process {os.getpid()}; the next daemon goes on trying.",
        )
    await exchange.send(item=[workspace.name for workspace in workspaces])
    await exchange.send(done=True)
    await _stop(exchange)


async def _make_way(exchange: CommandConnection) -> None:
    """For `serve`, which adopts the kernels."""
    if exchange.daemon.server or exchange.core.is_busy:
        problem = "is served already" if exchange.daemon.server else "has runs under way"
        raise Refusal(
            "runtime_unavailable",
            f"{exchange.core.home} {problem}, in process {os.getpid()}. Give this server another "
            "--home, or stop that one with `cellwright shutdown`.",
        )
    await exchange.send(done=True)
    await _stop(exchange)


async def _stop(exchange: CommandConnection) -> None:
    exchange.daemon.stop()
    # The connection stays open until the process is gone, which is what the command waits for.
    await asyncio.Future()


_COMMANDS: dict[str, Callable[..., Awaitable[Any]]] = {
    "list": _list,
    "log": _log,
    "close": _close,
    "undo": undo,
    "approve": _approve,
    "open": open_command.link,
    "sign_out": open_command.sign_out,
    "take_over": take_over.take_over,
    "hand_back": take_over.hand_back,
    "find_project": find_project,
    "run": run_notebook,
    "verify_notebook": verify_notebook,
    "verify_bundle": verify_bundle,
    "check_colab": check_colab,
    "mint_token": tokens.mint,
    "list_tokens": tokens.list_all,
    "revoke_token": tokens.revoke,
    "shutdown": _shutdown,
    **artifacts.COMMANDS,
    "make_way": _make_way,
}


async def serve_command(
    daemon: Daemon, caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    if line := await reader.readline():
        request = json.loads(line)
        exchange = CommandConnection(daemon, caller, reader, writer)
        await _COMMANDS[request["command"]](exchange, **request["arguments"])
        await exchange.send(done=True)
