"""What a machine guarantees, and the sandbox with which it does so."""

from typing import Literal, Protocol

Enforcement = Literal["enforced", "watched", "sampled", "absent"]


class EgressPolicy(Protocol):
    """Asked about each connection that confined code wants to make."""

    def refusal_of(self, host: str, port: int) -> str | None:
        """Why not, in words for that code's user; None to let it through."""

    def refusal_of_address(self, host: str, port: int, address: str) -> str | None:
        """The same, when a host that was let through turns out to have a private address."""
