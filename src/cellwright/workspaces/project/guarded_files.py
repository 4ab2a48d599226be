"""The project's files as the file tools read them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.guest.file_rules import is_git_configuration, without_passwords
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.runtimes.seams import FileAccess


class GuardedFiles(FolderFiles):
    def __init__(self, root: Folder, access: FileAccess) -> None:
        super().__init__(root)
        self._access = access

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        located = self._folder.locate(path)
        is_allowed = str(self._folder.top / located) in self._access.secrets
        if self._access.rules.is_secret(located) and not is_allowed:
            raise Refusal("denied", f"{located} is a secret file. read_file asks a person for it.")
        async with aclosing(super().read(located)) as chunks:
            if is_git_configuration(located) and not is_allowed:
                yield without_passwords(b"".join([chunk async for chunk in chunks]))
            async for chunk in chunks:
                yield chunk
