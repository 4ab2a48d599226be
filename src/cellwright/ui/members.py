"""What the pages need from `cellwright serve`, which lets in more people than its operator."""

from typing import Protocol

from cellwright.core.access.caller import Caller
from cellwright.store.browser_sessions import BrowserSignIn


class Provider(Protocol):
    """An OAuth provider, as a browser meets it."""

    def browser_url(self, state: str, verifier: str) -> str: ...

    async def names_behind(self, code: str, verifier: str) -> list[str] | None:
        """None if the provider refuses the code, or does not answer."""


class Members(Protocol):
    base_url: str
    # A stranger gets the same 404 whatever they ask for.
    is_hidden: bool
    takes_tokens: bool
    provider: Provider | None
    callback_path: str | None

    def holder_of(self, token: str) -> tuple[str, str] | None:
        """The subject of one of the server's own tokens, and the seal for their sign-in."""

    def subject_among(self, names: list[str]) -> str | None: ...

    def still_admits(self, sign_in: BrowserSignIn) -> bool: ...

    def caller(self, subject: str) -> Caller:
        """As an agent of theirs would be."""
