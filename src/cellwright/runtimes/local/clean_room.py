"""A local clean room: a second machine, whose state lies in a folder of the workspace's."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cellwright.folder import Folder, remove_tree
from cellwright.runtimes.api.kernel import Kernel
from cellwright.runtimes.api.launch import Launch, Progress
from cellwright.runtimes.api.machine import CleanRoom, Machine
from cellwright.runtimes.api.sandbox import EgressPolicy, Guarantee
from cellwright.runtimes.preload import builds
from cellwright.runtimes.support.files import ScratchFiles
from cellwright.runtimes.worker.clean_room import have_one_order, place_library

CLEAN_FOLDER = "clean-room"
_FOLDERS = ("files", "home", "tmp")


class LocalCleanRoom(CleanRoom):
    """Runs its kernel with the network closed, and ends it with the daemon."""

    def __init__(self, machine: Machine, state: Path, working_folder: str) -> None:
        self._machine = machine
        self._folder = state / CLEAN_FOLDER
        self.files = ScratchFiles(Folder(self._folder / "files", "the clean run's folder"))
        self.packages = machine.packages
        self.path = str(self._folder)
        self.workspace_paths = {
            **{name: str(state / name) for name in _FOLDERS},
            "files": working_folder,
        }

    async def empty(self) -> None:
        for name in _FOLDERS:
            await asyncio.to_thread(remove_tree, self._folder / name)
        (self._folder / "files").mkdir(parents=True)

    async def add_library(self, launch: Launch) -> Mapping[str, str]:
        return await asyncio.to_thread(place_library, self._folder, builds(), launch.environment)

    async def lists_alike(self, folders: Sequence[str]) -> bool:
        tops = self._folder / "files", Path(self.workspace_paths["files"])
        return await asyncio.to_thread(have_one_order, *tops, folders)

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel:
        closed = replace(launch.confinement, open_network=False)
        variables = {**launch.environment, **launch.preload}
        launch = replace(launch, orphan_timeout=0, confinement=closed, environment=variables)
        launch = replace(launch, is_offline=self.egress_policy is None)
        assert self._machine.sandbox
        self._machine.sandbox.egress_policy = self.egress_policy or EgressPolicy()
        await self._machine.sandbox.confine(launch, progress)
        given = self._machine.guarantees
        self.is_isolated = (
            given[Guarantee.FILE_ISOLATION] == given[Guarantee.NETWORK_ISOLATION] == "enforced"
        )
        return await self._machine.start_kernel(launch, progress)

    async def remove(self) -> None:
        await asyncio.to_thread(remove_tree, self._folder)
