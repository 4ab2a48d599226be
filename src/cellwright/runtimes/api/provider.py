"""A provider: the entry point of a runtime, which makes its machines."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from cellwright.folder import Folder
from cellwright.runtimes.api.interface import Interface
from cellwright.runtimes.api.launch import Confinement, Handle, Launch
from cellwright.runtimes.api.machine import Machine
from cellwright.settings import Settings


@dataclass(frozen=True)
class MachineRequest:
    """The workspace that a machine is wanted for."""

    # As the caller wrote it, with any options: `colab:T4`.
    runtime: str
    # A folder under our home that belongs to this workspace alone.
    state_folder: Path
    # The root, if the workspace works in place.
    in_place: Folder | None
    # The caller's settings. An adoption has no caller, and only the handle to go by.
    settings: Settings | None = None
    account: str | None = None
    # Where a team's members have their roots, which a sandbox must not show to each other.
    members_folder: Path | None = None


@dataclass(frozen=True)
class ProjectSupport:
    """How well a provider can guard the project while code works in it."""

    # A watcher takes its rules from the state folder's `changes`, and keeps versions there.
    is_watched: bool
    has_sandbox: bool
    # The sandbox can hide a single file.
    can_mask: bool


class Provider(Interface):
    """Makes the machines of one runtime. A plugin registers one under `cellwright.providers`.

    Neither `acquire` nor `adopt` may wait for a network or cost anything: that is for
    `RemoteMachine.bring_up`.
    """

    # Set if its machines can work in the project, guarded and with undo.
    project_support: Callable[[Confinement], Awaitable[ProjectSupport]] | None = None
    # Its machines work in the root itself, unguarded, and nowhere else.
    is_always_in_place = False

    def __init__(self, home: Path) -> None:
        self.home = home

    @abstractmethod
    async def acquire(self, request: MachineRequest) -> Machine:
        """A machine for a workspace that has none."""

    @abstractmethod
    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine:
        """The machine that had this handle under an earlier daemon."""

    def secrets(self, settings: Settings) -> Iterable[str]:
        """The credentials that it keeps for this caller, which the gate finds in any output."""
        return ()

    def spare_kernel_key(self, launch: Launch) -> object:
        """None, unless a kernel may be started before any workspace asks for it.

        That has to cost nothing and need no settings, and its process needs `end_with_daemon`.
        The spare is used only while the key stays equal.
        """
        return None

    def notebook_in(self, runtime: str) -> str | None:
        """The runtime's name as its machine spells it, if that says which notebook to open."""
        return None

    async def remove_orphans(self, claimed: Callable[[], Iterable[Handle]]) -> None:
        """Called when a daemon starts, if the provider has a folder `runtimes/NAME` in the home.

        `claimed` gives the handles of all workspaces' machines, as they are just then.
        """
