"""Whom `cellwright serve` lets in, and the root, tenant and policy that each of them gets."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cellwright.core.access import tokens, workspace_names
from cellwright.core.access.browser_sessions import SIGN_IN_SECONDS, SessionCookie
from cellwright.core.access.caller import OPERATOR, Caller
from cellwright.core.access.policy_file import load_policy
from cellwright.core.access.project_root import member_root
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.guest.syncing import make_folders
from cellwright.settings import Settings, invalid
from cellwright.store.browser_sessions import BrowserSignIn
from cellwright.store.records import Token

# The provider is asked only at sign-in, so revoked access lasts at most this long.
_OAUTH_SESSION_SECONDS = 12 * 3600
# The subject and its session, or None twice for someone who is not let in.
_SignIn = tuple[str | None, SessionCookie | None]


@dataclass(frozen=True)
class Identity:
    """The subject and client that a credential belongs to."""

    subject: str
    # Which of the subject's clients, as far as the credential says.
    client: str = ""
    minted: Token | None = None

    @property
    def connection(self) -> str:
        """A connection id that survives a restart, since read positions are stored under it."""
        return hashlib.sha256(json.dumps([self.subject, self.client]).encode()).hexdigest()[:32]


def _domain(subject: str) -> str:
    """An address's domain, with its @. Empty for a login or a plain name."""
    return "".join(subject.rpartition("@")[1:]) if "@" in subject else ""


def _name_of_unnamed(secret: str) -> str:
    return f"token-{hashlib.sha256(secret.encode()).hexdigest()[:8]}"


def _seal(secret: str) -> str:
    return tokens.secret_digest(f"pages {secret}")


class Subjects:
    """A server's list of allowed identities, and the caller that each becomes."""

    def __init__(
        self,
        settings: Settings,
        server_tokens: Mapping[str, str | None],
        identities: Sequence[str],
        policy_names: Mapping[str, str],
        only_workspace: str | None,
    ) -> None:
        self.settings, self._only_workspace = settings, only_workspace
        self._policy_names, self._has_oauth = policy_names, bool(identities)
        self.by_secret = {
            secret: name or (OPERATOR if len(server_tokens) == 1 else _name_of_unnamed(secret))
            for secret, name in server_tokens.items()
        }
        self._by_seal = {_seal(secret): name for secret, name in self.by_secret.items()}
        self._allowed = {*identities, *self.by_secret.values()}
        self.is_team = len(self._allowed) > 1 or any(a.startswith("@") for a in self._allowed)
        # The subject of a minted token, unless the person names one.
        self.default_subject = OPERATOR if self.is_team else min(self._allowed, default=OPERATOR)
        names = {settings.policy, *policy_names.values()}
        self._policies = {name: load_policy(name) for name in names}
        for who in policy_names:
            # A typo would leave someone under the default policy, which may be looser.
            if not (self.admits(who) or who in map(_domain, self._allowed)):
                raise invalid(
                    "identity-policy",
                    f"{who} is not let in. Write it as in allowed-identity, or as a token's name.",
                )
        if only_workspace:
            workspace_names.check_name(only_workspace)

    def admits(self, subject: str) -> bool:
        return subject in self._allowed or _domain(subject) in self._allowed

    def subject_among(self, names: Sequence[str]) -> str | None:
        """The first verified name that is listed, or else the first whose domain is."""
        # Outside ASCII, lower case would turn some look-alikes into another's address.
        names = [n.lower() for n in names if n.isascii() and n.isprintable() and n[:1] != "@"]
        listed = (name for name in names if name in self._allowed)
        return next(listed, None) or next(filter(self.admits, names), None)

    def sign_in_by_token(self, core: WorkspaceManager, secret: str) -> _SignIn:
        """Starts a browser session for the holder of one of the server's tokens."""
        # A minted token cannot sign a browser in, as it is meant to be handed to an agent.
        if (subject := self._by_seal.get(seal := _seal(secret))) is None:
            return None, None
        return subject, core.browser_sessions.admit(subject, SIGN_IN_SECONDS, seal)

    def sign_in_by_names(self, core: WorkspaceManager, names: Sequence[str]) -> _SignIn:
        """Starts a browser session for someone whom an OAuth provider vouches for."""
        if (subject := self.subject_among(names)) is None:
            return None, None
        return subject, core.browser_sessions.admit(subject, _OAUTH_SESSION_SECONDS)

    def still_admits(self, sign_in: BrowserSignIn) -> bool:
        """Whether a browser's sign-in holds under the current tokens, list and auth mode."""
        if sign_in.seal:
            return self._by_seal.get(sign_in.seal) == sign_in.subject
        return self._has_oauth and self.admits(sign_in.subject)

    def caller(self, core: WorkspaceManager, identity: Identity) -> Caller:
        subject, minted, settings = identity.subject, identity.minted, self.settings
        policies = self._policy_names
        name = policies.get(subject) or policies.get(_domain(subject)) or settings.policy
        settings, policy = replace(settings, policy=name), self._policies[name]
        if self.is_team and subject != OPERATOR:
            root = member_root(settings.root, subject)
            make_folders(root, 0o700)
            settings = replace(settings, root=root, team_root=str(settings.root))
            policy = policy.model_copy(update={"keeps_apart": True})
        only = self._only_workspace
        if minted:
            settings = replace(settings, root=Path(minted.root or settings.root))
            policy, only = tokens.narrowed(policy, minted), minted.workspace
        return replace(
            core.connect(identity.connection, settings, policy=policy),
            subject=subject,
            tenant=_domain(subject)[1:] or OPERATOR,
            only_workspace=only,
            token=minted.id if minted else None,
            has_many_chats=not only,
            is_withheld=partial(
                core.index.is_anothers_work,
                subject,
                minted.workspace if minted else None,
                self.is_team or bool(minted),
            ),
        )
