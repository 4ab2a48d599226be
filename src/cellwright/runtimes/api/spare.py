"""Further seams, for a kernel that is started before any workspace asks for it."""

from typing import Protocol, runtime_checkable

from cellwright.runtimes.api.launch import Launch


@runtime_checkable
class EagerProvider(Protocol):
    """Its machines cost nothing and need no settings. Its kernels' processes can be tied."""

    def readiness(self, launch: Launch) -> object:
        """None if something has to be fetched or built first. It changes with the interpreter."""


@runtime_checkable
class TiedProcess(Protocol):
    def tie(self) -> None:
        """From now on it ends with this daemon, and does not wait for another."""

    def untie(self) -> None: ...
