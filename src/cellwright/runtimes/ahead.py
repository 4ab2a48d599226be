"""Further seams, for a kernel that is started before any workspace asks for it."""

from typing import Protocol, runtime_checkable

from cellwright.runtimes.seams import Launch


@runtime_checkable
class EagerProvider(Protocol):
    """Its machines cost nothing and need no settings. Its kernels' processes can be tied."""

    def can_start_at_once(self, launch: Launch) -> bool:
        """Nothing has to be fetched or built first."""


@runtime_checkable
class TiedProcess(Protocol):
    def tie(self) -> None:
        """From now on it ends with this daemon, and does not wait for another."""

    def untie(self) -> None: ...
