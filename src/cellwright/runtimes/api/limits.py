"""Further seams, for machines whose limits are set once, when they are made."""

from collections.abc import Callable, Iterable
from typing import Protocol, runtime_checkable

from cellwright.runtimes.api.launch import Handle


@runtime_checkable
class ExpiringMachine(Protocol):
    """A far machine that its provider ends at a set time, with or without a daemon."""

    def hold_at_most(self, seconds: float | None) -> None:
        """For the next `bring_up`: the longest that the budget could pay for."""

    @property
    def leave_by(self) -> float | None:
        """When it has to be put away, so that its files are home before its end."""


@runtime_checkable
class CappedProcess(Protocol):
    @property
    def memory_cap(self) -> str:
        """The limit at which it is killed, in words such as "its pod's limit of 2 GB"."""


@runtime_checkable
class TidyingProvider(Protocol):
    """Called when a daemon starts, if the provider has a folder `runtimes/NAME` in the home."""

    async def remove_orphans(self, claimed: Callable[[], Iterable[Handle]]) -> None:
        """`claimed` gives the handles of all workspaces' machines, as they are just then."""
