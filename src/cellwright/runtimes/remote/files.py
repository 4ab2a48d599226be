"""The files of a workspace on a remote machine."""

from types import NoneType
from typing import cast

from cellwright.folder import Entry
from cellwright.runtimes.api.files import Files
from cellwright.runtimes.remote.rpc import Rpc


class RemoteFiles(Files):
    """The file operations that are plain RPC calls. A provider adds `read` and `write`."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc

    async def locate(self, path: str) -> str:
        return await self._rpc.call(str, "disk.locate", path)

    async def find(self, path: str) -> Entry | None:
        return await self._rpc.call(cast(type[Entry], Entry | None), "disk.find", path)

    async def entries(self, path: str) -> list[Entry]:
        return await self._rpc.call(list[Entry], "disk.entries", path)

    async def remove(self, path: str) -> None:
        await (await self._rpc.current()).call(NoneType, "disk.remove", path)
