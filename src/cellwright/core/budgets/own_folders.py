"""A local workspace's TMPDIR and HOME, which count towards its disk budget and can be emptied."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path, PurePosixPath

from cellwright.folder import Folder
from cellwright.runtimes.api.files import CACHE_STAGING
from cellwright.text import size

TEMPORARY = "$TMPDIR"
# Each as a caller names it, with its name in the workspace's state folder.
OWN_FOLDERS = {TEMPORARY: "tmp", "$HOME": "home"}
# Cached results on their way to the store, and the folder for multiprocessing's sockets.
_IN_USE = CACHE_STAGING, "pymp-"
_WORTH_NAMING = 0.1


def find_own(state_folder: Path, path: str) -> tuple[Folder, str] | None:
    """The folder that this path is in, and the path below it, if it is in one of the two."""
    given = PurePosixPath(path)
    for variable, name in OWN_FOLDERS.items():
        for top in (variable, state_folder / name):
            # "./$HOME" is a file of that name.
            if path.startswith(str(top)) and given.is_relative_to(top):
                return Folder(state_folder / name, variable), str(given.relative_to(top))
    return None


def remove_own(folder: Folder, path: str) -> None:
    """Removes a file, or empties the whole folder. No link is followed, as code may be running."""
    if path != ".":
        folder.remove(path)
        return
    with suppress(FileNotFoundError, NotADirectoryError), folder.opened_folder(".") as top:
        for *_, below in os.fwalk(dir_fd=top):
            os.fchmod(below, 0o700)
        for name in (name for name in os.listdir(top) if not name.startswith(_IN_USE)):
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(os.lstat(name, dir_fd=top).st_mode):
                    shutil.rmtree(name, ignore_errors=True, dir_fd=top)
                else:
                    os.unlink(name, dir_fd=top)


def how_to_free(total: int, own: dict[str, int]) -> str:
    """Advice for a disk budget that is used up. `own` has the bytes in each of the two folders."""
    advice = ["remove_file frees it."] if sum(own.values()) <= total * (1 - _WORTH_NAMING) else []
    for variable, held in own.items():
        if held > total * _WORTH_NAMING:
            call = f'remove_file(path="{variable}") empties it'
            also = ', as does control_kernel(action="restart")' if variable == TEMPORARY else ""
            advice.append(f"{variable} holds {size(held)}: {call}{also}.")
    return " ".join(advice)
