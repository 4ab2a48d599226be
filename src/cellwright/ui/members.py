"""What the pages need from `cellwright serve`, which lets in more people than its operator."""

from typing import Protocol

from cellwright.core.actions.browser import Membership


class LoginProvider(Protocol):
    """An OAuth provider, as a browser meets it."""

    def browser_url(self, state: str, verifier: str) -> str: ...

    async def names_behind(self, code: str, verifier: str) -> list[str] | None:
        """None if the provider refuses the code, or does not answer."""


class Members(Membership, Protocol):
    """The ways in which a server's members sign in to its pages."""

    base_url: str
    # A stranger gets the same 404 whatever they ask for.
    is_hidden: bool
    takes_tokens: bool
    provider: LoginProvider | None
    callback_path: str | None

    def holder_of(self, token: str) -> tuple[str, str] | None:
        """The subject of one of the server's own tokens, and the seal for their sign-in."""

    def subject_among(self, names: list[str]) -> str | None: ...
