"""Carries out one command of the person's. Each line sent back is an item, progress or the end."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from typing import Any

from cellwright.control import artifacts, notebooks, secrets
from cellwright.control.check_colab import check_colab
from cellwright.control.connection import CommandConnection
from cellwright.core.access import tokens
from cellwright.core.access.browser_sessions import LINK_SECONDS
from cellwright.core.access.caller import OPERATOR, Caller
from cellwright.core.access.host_grants import hosts_of
from cellwright.core.actions import colab, takeover
from cellwright.core.actions.approvals import pending_requests, revoke, settle, standing_approvals
from cellwright.core.actions.colab import RuntimeRelease
from cellwright.core.actions.events import operator_log
from cellwright.core.actions.pages import browser
from cellwright.core.actions.runs import Activity
from cellwright.core.actions.tokens import all_tokens, mint_token, revoke_token
from cellwright.core.actions.undo import undo_for_command
from cellwright.core.actions.workspaces import close_all, relocate
from cellwright.daemon.listener import Daemon
from cellwright.errors import Refusal
from cellwright.replies.news import log_line
from cellwright.replies.status import manifest_facts
from cellwright.store.records import Approval
from cellwright.text import some, timestamp


async def _list(command: CommandConnection) -> None:
    for manifest in command.core.index.owned(command.caller, any_root=True):
        await command.send(item=manifest_facts(manifest))


async def _log(command: CommandConnection, **given: Any) -> None:
    for event, name, whose in operator_log(command, **given):
        facts = {**vars(event), "workspace": name, "subject": whose, "time": timestamp(event.time)}
        place = ("" if whose == OPERATOR else f"{whose}/") + (name or "-")
        await command.send(item=facts, line=f"{place} {log_line(event, width=80)}")


async def _close(
    command: CommandConnection,
    workspace: str | None,
    release: str | None = None,
    subject: str | None = None,
) -> None:
    core = command.core
    found = await core.load(command.named(workspace, subject)) if workspace else None
    target = await colab.release_runtime(core, command.caller, release, found) if release else found
    if isinstance(target, RuntimeRelease):
        while not await target.wait(1):
            await command.send(progress=target.phase)
        await command.say(f"Released {release}.")
    elif target:
        await command.close(target)
        await command.send(item=manifest_facts(target.manifest))


async def _relocate(command: CommandConnection, old: str) -> None:
    names = await relocate(command, old)
    work = f"workspaces ({some(names)}), secrets" if names else "secrets"
    await command.say(
        f"The {work} and approvals of {old} now belong to {command.caller.settings.root}."
    )


async def _undo(
    command: CommandConnection, run: str | None, workspace: str | None, subject: str | None
) -> None:
    manifest, undoing = await undo_for_command(command, run, workspace, subject)
    for line in undoing.notes:
        await command.say(line)
    again = f"cellwright undo {undoing.id} --workspace {manifest.name}"
    await command.say(f"`{again}` takes this back.")


async def _approve(
    command: CommandConnection,
    approval: str | None,
    deny: bool,
    answer: str | None,
    always: bool = False,
) -> None:
    core, caller = command.core, command.caller
    settled = approval and settle(core, caller, approval, not deny, answer, always)
    await _send_approvals(command, [settled] if settled else pending_requests(core, caller))


async def _granted(command: CommandConnection) -> None:
    await _send_approvals(command, standing_approvals(command.core, command.caller))


async def _revoke(command: CommandConnection, approval: str) -> None:
    await _send_approvals(command, [revoke(command.core, command.caller, approval)])


async def _send_approvals(command: CommandConnection, approvals: list[Approval]) -> None:
    for item in approvals:
        manifest = command.core.index.manifests.get(item.workspace or "")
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
            "always": item.is_standing,
            "settled_at": item.settled and timestamp(item.settled),
            **({"hosts": list(map(str, hosts_of(item)))} if item.kind == "host" else {}),
        }
        await command.send(item=facts)


async def _open(command: CommandConnection, workspace: str | None, subject: str | None) -> None:
    url = browser.login_link(command, workspace, subject)
    await command.send(item={"url": url, "seconds": LINK_SECONDS})


async def _sign_out(command: CommandConnection) -> None:
    await command.send(item=command.core.browser_sessions.end_all())


async def _take_over(
    command: CommandConnection, workspace: str | None, subject: str | None
) -> None:
    found = await command.named_or_only(workspace, subject, "open", lambda m: m.status.is_open)
    takeover.take_over(command.caller, found)
    name = found.name
    await command.say(f"{name} is yours. The agent waits until `cellwright hand-back {name}`.")
    if going := [job.run.id for job in Activity.of(found).jobs if not job.stop.done()]:
        await command.say(f"What is running goes on: {some(going)}.")


async def _hand_back(
    command: CommandConnection, workspace: str | None, subject: str | None, note: str | None
) -> None:
    found = await command.named_or_only(workspace, subject, "taken over", lambda m: m.taken_over)
    done = "is handed back" if found.manifest.taken_over else "was not taken over"
    takeover.hand_back(command.caller, found, note)
    await command.say(f"{found.name} {done}.")


async def _mint_token(command: CommandConnection, **given: Any) -> None:
    server = command.daemon.server
    token, secret = mint_token(command, server=server.subjects if server else None, **given)
    await command.send(item={**tokens.facts(token), "token": secret})


async def _list_tokens(command: CommandConnection) -> None:
    for token in all_tokens(command.core):
        await command.send(item=tokens.facts(token))


async def _revoke_token(command: CommandConnection, token: str) -> None:
    await command.send(item=tokens.facts(revoke_token(command.core, token)))


async def _shutdown(command: CommandConnection) -> None:
    await command.send(item=await close_all(command))
    await _stop_daemon(command)


async def _make_way(command: CommandConnection) -> None:
    """Stops this daemon, if it is idle, so that `serve` can take over and adopt the kernels."""
    if command.daemon.server or command.core.is_busy:
        problem = "is served already" if command.daemon.server else "has runs under way"
        raise Refusal(
            "runtime_unavailable",
            f"{command.core.home} {problem}, in process {os.getpid()}. Give this server another "
            "--home, or stop that one with `cellwright shutdown`.",
        )
    await _stop_daemon(command)


async def _stop_daemon(command: CommandConnection) -> None:
    await command.send(done=True)
    command.daemon.stop()
    # The connection stays open until the process is gone, which is what the command waits for.
    await asyncio.Future()


_COMMANDS: dict[str, Callable[..., Awaitable[Any]]] = {
    "list": _list,
    "log": _log,
    "close": _close,
    "undo": _undo,
    "relocate": _relocate,
    "approve": _approve,
    "granted": _granted,
    "revoke": _revoke,
    "open": _open,
    "sign_out": _sign_out,
    "take_over": _take_over,
    "hand_back": _hand_back,
    "check_colab": check_colab,
    "mint_token": _mint_token,
    "list_tokens": _list_tokens,
    "revoke_token": _revoke_token,
    "shutdown": _shutdown,
    "make_way": _make_way,
    **notebooks.COMMANDS,
    **artifacts.COMMANDS,
    **secrets.COMMANDS,
}


async def serve_command(
    daemon: Daemon, caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    if line := await reader.readline():
        request = json.loads(line)
        command = CommandConnection(daemon.core, caller, daemon, reader, writer)
        await _COMMANDS[request["command"]](command, **request["arguments"])
        await command.send(done=True)
