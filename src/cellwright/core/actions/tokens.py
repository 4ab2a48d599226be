"""What `cellwright token` asks of the daemon."""

from cellwright.control.connection import CommandConnection
from cellwright.core.access import tokens
from cellwright.core.access.caller import OPERATOR
from cellwright.errors import Refusal
from cellwright.text import shorten


async def mint(
    exchange: CommandConnection,
    workspace: str,
    subject: str | None,
    capabilities: list[str],
    seconds: float,
) -> None:
    manifest, server = exchange.find(workspace, subject), exchange.daemon.server
    default = server.default_subject if server else OPERATOR
    subject = manifest.subject if manifest else (subject or default).lower()
    if server and subject != OPERATOR and not server.admits(subject):
        raise Refusal(
            "denied",
            f"The server does not let {shorten(subject, 80)} in, so the token would not work. "
            "Name an allowed identity, or a token's name, with --subject.",
        )
    if manifest and manifest.in_place:
        raise Refusal(
            "denied",
            f"{manifest.name} works in the project itself, which no token may do. Name a new "
            "workspace, or one that was opened with in_place=false.",
        )
    # The operator's own workspaces may lie under any root.
    root = manifest.root if manifest and subject == OPERATOR else None
    store = exchange.core.store
    token, secret = tokens.mint(store, workspace, subject, root, capabilities, seconds)
    await exchange.send(item={**tokens.facts(token), "token": secret})


async def list_all(exchange: CommandConnection) -> None:
    for token in exchange.core.store.tokens.all():
        await exchange.send(item=tokens.facts(token))


async def revoke(exchange: CommandConnection, token: str) -> None:
    await exchange.send(item=tokens.facts(tokens.revoke(exchange.core.store, token)))
