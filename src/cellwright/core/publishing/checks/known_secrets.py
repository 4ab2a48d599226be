"""The secrets that we know by value, and so can find whatever they look like."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from cellwright.core.access.caller import Caller
from cellwright.core.workspaces.workspace import Workspace
from cellwright.runtimes.colab.accounts import Accounts

_SIGN_IN_FIELDS = ("token", "refresh_token", "client_secret", "private_key_id")
_SHORTEST = 4


def held_secrets(workspace: Workspace, caller: Caller) -> set[str]:
    settings = caller.settings
    held = {*workspace.held_secrets, *workspace.queue.listener.hidden}
    proxies = [url for name, url in settings.variables.items() if name.upper().endswith("_PROXY")]
    for url in (*settings.jupyter.values(), *proxies, caller.policy.packages.index_url or ""):
        with suppress(ValueError):
            held.update(_in_url(url))
    for account in Accounts(settings).all():
        # One that cannot be read is not one that we hold.
        with suppress(OSError, ValueError, AttributeError):
            sign_in = json.loads(Path(account.file).read_bytes())
            held.update(str(sign_in.get(name) or "") for name in _SIGN_IN_FIELDS)
    return {secret for secret in held if len(secret) >= _SHORTEST}


def _in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    # A token can stand in the place of the name.
    yield unquote(parts.password or parts.username or "")
    yield from parse_qs(parts.query.replace("+", "%2B")).get("token", [])
