"""A provider: the entry point of a runtime, which makes its machines."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from cellwright.folder import Folder
from cellwright.runtimes.api.launch import Confinement, Handle
from cellwright.runtimes.api.machine import Machine
from cellwright.settings import Settings


@dataclass(frozen=True)
class MachineRequest:
    runtime: str
    # A folder under our home that belongs to this workspace alone.
    state_folder: Path
    # The root, if the workspace works in place.
    in_place: Folder | None
    # Those of the caller who asks. An adoption has no caller, and only the handle to go by.
    settings: Settings | None = None
    account: str | None = None
    # Where a team's members have their roots, which a sandbox must not show to each other.
    members_folder: Path | None = None


class Provider(Protocol):
    """Built with our home folder. Third parties register one under `cellwright.providers`.

    Neither method may wait for a network or cost anything: a FarMachine does so in `bring_up`.
    """

    async def acquire(self, request: MachineRequest) -> Machine: ...

    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine: ...


@dataclass(frozen=True)
class ProjectSupport:
    # A watcher takes its rules from the state folder's `changes`, and keeps versions there.
    is_watched: bool
    has_sandbox: bool
    # The sandbox can hide a single file.
    can_mask: bool


@runtime_checkable
class ProjectProvider(Provider, Protocol):
    """Its machines can work in the root itself."""

    async def project_support(self, confinement: Confinement) -> ProjectSupport: ...
