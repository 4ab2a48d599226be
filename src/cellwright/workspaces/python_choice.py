"""Chooses the interpreter of a workspace's local kernels."""

from typing import TYPE_CHECKING

from cellwright.store.records import Manifest
from cellwright.workspaces.caller import Caller

if TYPE_CHECKING:
    from cellwright.workspaces.workspace import Workspace


def python_for(caller: Caller, manifest: Manifest) -> str | None:
    """None for the base environment."""
    return manifest.python or caller.settings.python


async def take_named(caller: Caller, workspace: "Workspace", named: str) -> None:
    """For open_workspace(python=)."""
    workspace.manifest.python = named
