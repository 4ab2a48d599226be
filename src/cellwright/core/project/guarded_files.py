"""The project's files as the file tools read them."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.guest.file_rules import is_git_configuration, without_passwords
from cellwright.runtimes.api.launch import FilePolicy
from cellwright.runtimes.support.files import FolderFiles


class GuardedFiles(FolderFiles):
    """The project without its secret files, and with the linked folders that are approved."""

    def __init__(self, root: Folder, access: FilePolicy) -> None:
        super().__init__(root)
        self._access = access

    def place_of(self, path: str) -> tuple[Folder, str]:
        try:
            return super().place_of(path)
        except Refusal as refusal:
            for top in map(Path, self._access.folders if refusal.code == "outside_root" else ()):
                if (real := Path(os.path.realpath(self._folder.top / path))).is_relative_to(top):
                    folder = Folder(top if top.is_dir() else top.parent, str(top))
                    return folder, folder.locate(str(real))
            raise

    def shows_as_it_is(self, inner: str) -> bool:
        return not (self._access.rules.is_secret(inner) or is_git_configuration(inner))

    async def find(self, path: str) -> Entry | None:
        folder, inner = self.place_of(path)
        entry = folder.find(inner)
        is_linked = entry and folder is not self._folder
        return replace(entry, path=str(PurePosixPath(path))) if entry and is_linked else entry

    async def entries(self, path: str) -> list[Entry]:
        folder, inner = self.place_of(path)
        found = await FolderFiles(folder).entries(inner)
        if folder is self._folder:
            return found
        return [replace(one, path=os.path.join(path, os.path.basename(one.path))) for one in found]

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        folder, inner = self.place_of(path)
        is_allowed = str(folder.top / inner) in self._access.secrets
        if self._access.rules.is_secret(inner) and not is_allowed:
            raise Refusal("denied", f"{path} is a secret file. read_file asks a person for it.")
        async with aclosing(FolderFiles(folder).read(inner)) as chunks:
            if is_git_configuration(inner) and not is_allowed:
                yield without_passwords(b"".join([chunk async for chunk in chunks]))
            async for chunk in chunks:
                yield chunk
