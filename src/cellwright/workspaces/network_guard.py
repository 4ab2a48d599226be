"""Decides on each connection that a workspace's code asks for."""

from typing import TYPE_CHECKING

from cellwright.runtimes.seams import Machine

if TYPE_CHECKING:
    from cellwright.workspaces.workspace import Workspace


class NetworkGuard:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace

    def watch(self, machine: Machine) -> None:
        """Called for each machine that the workspace takes, before anything runs on it."""
