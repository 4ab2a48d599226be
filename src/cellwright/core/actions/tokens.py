"""Minting, listing, revoking and looking up the tokens of `cellwright token`."""

import time

from cellwright.core.access import tokens
from cellwright.core.access.caller import OPERATOR, PERSON
from cellwright.core.actions.command import Command
from cellwright.core.actions.subjects import Subjects
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.errors import Refusal
from cellwright.store.records import Token
from cellwright.text import shorten


def mint_token(
    command: Command,
    workspace: str,
    subject: str | None,
    capabilities: list[str],
    seconds: float,
    server: Subjects | None,
) -> tuple[Token, str]:
    """Gives the token and its secret. `server` has the subjects of a running server."""
    manifest = command.find(workspace, subject)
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
    return tokens.mint(command.core.store, workspace, subject, root, capabilities, seconds)


def all_tokens(core: WorkspaceManager) -> list[Token]:
    return core.store.tokens.all()


def revoke_token(core: WorkspaceManager, id_or_secret: str) -> Token:
    store, named = core.store, id_or_secret.strip()
    by_id = (token for token in store.tokens.all() if token.id == named.lower())
    token = store.tokens.with_digest(tokens.secret_digest(named)) or next(by_id, None)
    if token is None:
        raise Refusal("not_found", "There is no such token. `cellwright token --list` has the ids.")
    token.revoked = token.revoked or time.time()
    with store.transaction():
        store.tokens.update(token)
        store.events.append(None, PERSON, "token.revoked", tokens.facts(token))
    return token


def valid_token(core: WorkspaceManager, secret: str) -> Token | None:
    token = core.store.tokens.with_digest(tokens.secret_digest(secret))
    return token if token and tokens.state(token) == "valid" else None


def valid_token_by_id(core: WorkspaceManager, token_id: str) -> Token | None:
    found = (token for token in all_tokens(core) if token.id == token_id)
    return next((token for token in found if tokens.state(token) == "valid"), None)
