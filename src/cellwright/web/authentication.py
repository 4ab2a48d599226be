"""Turns the credential that a request carries into an identity."""

import hmac
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cellwright.core.access import tokens
from cellwright.core.access.caller import OPERATOR
from cellwright.core.access.signed_links import LinkPayload
from cellwright.core.actions.subjects import Identity, Subjects
from cellwright.core.actions.tokens import valid_token, valid_token_by_id
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.web.options import Options

if TYPE_CHECKING:
    from cellwright.mcp.oauth import SignIn


class IdentityNotAllowed(Exception):
    """Raised for a valid credential whose owner is not in allowed-identity."""


def _matches(offered: str, secret: str) -> bool:
    # Compare digests, so that the time taken does not reveal even the length.
    return hmac.compare_digest(tokens.secret_digest(offered), tokens.secret_digest(secret))


@dataclass
class Authenticator:
    """Checks a server's token, a minted token or an OAuth token."""

    _options: Options
    _subjects: Subjects
    _core: WorkspaceManager
    _sign_in: "SignIn | None"

    async def identify(self, offered: str) -> Identity | None:
        subjects = self._subjects
        if known := [name for key, name in subjects.by_secret.items() if _matches(offered, key)]:
            return Identity(known[0])
        if offered.startswith(tokens.PREFIX):
            minted = valid_token(self._core, offered)
            if minted and (minted.subject == OPERATOR or subjects.admits(minted.subject)):
                return Identity(minted.subject, minted.id, minted)
            return None
        if self._options.auth == "none":
            return Identity(OPERATOR)
        if self._sign_in and offered and (signed_in := await self._sign_in.verify(offered)):
            # On every request, as the list may have changed since they signed in.
            if subject := subjects.subject_among(signed_in.names):
                return Identity(subject, signed_in.client)
            raise IdentityNotAllowed
        return None

    def identify_link(self, link: LinkPayload) -> Identity | None:
        if link.token is None:
            return Identity(link.subject)
        minted = valid_token_by_id(self._core, link.token)
        return Identity(minted.subject, minted.id, minted) if minted else None

    async def may_read_metrics(self, offered: str) -> bool:
        if self._options.metrics_token and _matches(offered, self._options.metrics_token):
            return True
        identity = await self.identify(offered)
        return identity is not None and identity.minted is None
