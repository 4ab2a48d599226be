"""A clean room on a Jupyter server. No sandbox is there, so its kernel can only be watched."""

from collections.abc import Awaitable, Callable, Mapping
from types import NoneType

from cellwright.runtimes.api.files import Files
from cellwright.runtimes.api.kernel import Kernel
from cellwright.runtimes.api.launch import Launch, Progress
from cellwright.runtimes.api.machine import CleanRoom
from cellwright.runtimes.remote.packages import RemotePackages
from cellwright.runtimes.remote.rpc import Runners
from cellwright.runtimes.support.subfolder_files import FilesBelow

# Takes the folder to start in, and further variables.
StartKernel = Callable[[str, Mapping[str, str]], Awaitable[Kernel]]


class RemoteCleanRoom(CleanRoom):
    def __init__(
        self, steward: Runners, files: Files, start: StartKernel, place: str, working_folder: str
    ) -> None:
        self._steward = steward
        self._start = start
        self.place = place
        self.workspace_paths = {"files": working_folder, "tmp": "/tmp"}
        self.files = FilesBelow(files, f"{place}/files")
        self.packages = RemotePackages(steward, f"{place}/packages/current")

    async def empty(self) -> None:
        await self._steward.do(NoneType, "clean_room.empty")

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel:
        # Start-up scripts in the user's profile would be hidden state.
        variables = {"IPYTHONDIR": f"{self.place}/home/.ipython"}
        return await self._start(f"{self.place}/files/{launch.start_folder}", variables)

    async def remove(self) -> None:
        await self._steward.do(NoneType, "clean_room.remove")
