"""A workspace's own layer of packages."""

from typing import TYPE_CHECKING

from cellwright.workspaces.jobs import Job

if TYPE_CHECKING:
    from cellwright.workspaces.workspace import Workspace


class Packages:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace

    async def restore(self, job: Job) -> None:
        """Put the locked packages on a machine that lacks them."""
