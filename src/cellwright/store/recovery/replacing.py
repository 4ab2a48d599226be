"""Puts other files in the place of a home's, and keeps those that were there."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cellwright.folder import remove_tree
from cellwright.guest.syncing import make_folders, sync_path, sync_paths
from cellwright.store.unclaimed import disown_store

REPLACED = "replaced"
STORE = "store.db"


@contextmanager
def staging(home: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=".staging-", dir=home))
    try:
        yield folder
    finally:
        remove_tree(folder)


def replace_from(staged: Path, home: Path, also: list[str]) -> Path:
    """Moves what is in `staged` into the home. Gives the folder where the old files are now.

    The store leaves first and arrives last, so that none ever meets a half-replaced home.
    """
    # Code may have left a file that not even its owner can read.
    plain = (path for path in (staged, *staged.rglob("*")) if not path.is_symlink())
    sync_paths([str(path) for path in plain if os.access(path, os.R_OK)])
    make_folders(home / REPLACED, 0o700)
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M-"), dir=home / REPLACED))
    arriving = sorted(os.listdir(staged), key=lambda name: name == STORE)
    for name in dict.fromkeys([STORE, f"{STORE}-wal", f"{STORE}-shm", *arriving, *also]):
        if os.path.lexists(home / name):
            (aside / name).parent.mkdir(exist_ok=True)
            (home / name).rename(aside / name)
    sync_paths({str(aside.parent), *(str((aside / name).parent) for name in (STORE, *also))})
    disown_store(home)
    for name in arriving:
        (staged / name).rename(home / name)
    sync_path(home)
    return aside
