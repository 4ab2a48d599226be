"""What decides whether an interpreter may be used, and what a machine reports about one."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from cellwright.errors import Refusal


@dataclass(frozen=True)
class PythonTrust:
    """What is needed to tell whether an interpreter is safe to run."""

    # Code can write here, so nothing in it is run or believed outside the sandbox.
    root: Path | None = None
    # The setting `python`, which is a person's own choice.
    configured: str | None = None
    # The client's variables, which say where its user keeps Pythons.
    client: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    # Gives the environments and installations outside the root that a person has allowed by now.
    allowed: Callable[[], Collection[str]] = field(default=tuple, repr=False, compare=False)

    def for_thread(self) -> "PythonTrust":
        """A copy that any thread may use, since only the daemon's own thread can ask the store."""
        allowed = self.allowed()
        return replace(self, allowed=lambda: allowed)


class PythonNotAllowed(Refusal):
    """An interpreter outside the project needs a person's approval."""

    def __init__(self, place: Path) -> None:
        super().__init__(
            "denied", f"The Python in {place} lies outside the project, and no person allowed it."
        )
        self.place = str(place)


class BrokenPython(Refusal):
    """An interpreter cannot run. Its text has no next step, which depends on who chose it."""

    def __init__(self, cause: str) -> None:
        super().__init__("runtime_unavailable", cause)


@dataclass(frozen=True)
class PythonReport:
    """What a machine found out about an interpreter that may be used."""

    # Such as 3.12, if it can be told.
    version: str | None
    # Folders outside the root that its `.pth` files lead to, and that code is not shown.
    withheld: tuple[str, ...]
