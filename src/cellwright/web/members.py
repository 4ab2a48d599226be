"""Who may sign in to the pages of a server, by the same credentials as its MCP clients."""

from cellwright.core.access.caller import Caller
from cellwright.core.access.tokens import secret_digest
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.store.browser_sessions import BrowserSignIn
from cellwright.ui.members import LoginProvider
from cellwright.web.logs import log_event
from cellwright.web.options import Options
from cellwright.web.subjects import Identity, Subjects


def _token_digest(token: str) -> str:
    return secret_digest(f"pages {token}")


class ServerMembers:
    """A server's tokens and OAuth provider, as the login page uses them."""

    def __init__(
        self,
        core: WorkspaceManager,
        options: Options,
        subjects: Subjects,
        base_url: str,
        sign_in: LoginProvider | None,
    ) -> None:
        self._core = core
        self._subjects = subjects
        # A minted token is not among them: it is made to be handed to an agent.
        self._by_digest = {
            _token_digest(secret): name for secret, name in subjects.by_secret.items()
        }
        self.base_url = base_url
        self.is_hidden = options.auth == "path"
        self.takes_tokens = bool(self._by_digest)
        self.provider = sign_in
        self.callback_path = options.oauth.redirect_path if options.oauth else None

    def holder_of(self, token: str) -> tuple[str, str] | None:
        digest = _token_digest(token)
        subject = self._by_digest.get(digest)
        log_event("signed_in" if subject else "sign_in_refused", subject=subject, to="pages")
        return (subject, digest) if subject else None

    def subject_among(self, names: list[str]) -> str | None:
        subject = self._subjects.subject_among(names)
        event = "signed_in" if subject else "sign_in_refused"
        log_event(event, subject=subject, names=names, to="pages")
        return subject

    def still_admits(self, sign_in: BrowserSignIn) -> bool:
        """The tokens, the list or the mode may have changed since."""
        if sign_in.seal:
            return self._by_digest.get(sign_in.seal) == sign_in.subject
        return self.provider is not None and self._subjects.admits(sign_in.subject)

    def caller(self, subject: str) -> Caller:
        return self._subjects.caller(self._core, Identity(subject))
