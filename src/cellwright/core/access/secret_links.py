"""Finds the files behind links that are named as secret ones, such as .env -> config/dev.conf."""

import os
import time
from contextlib import suppress
from functools import lru_cache

from cellwright.guest.file_rules import FileRules

# A call must not take longer in a large project.
_MOST_ENTRIES = 3000
_FRESH_SECONDS = 2


def linked_secrets(root: str, rules: FileRules) -> tuple[str, ...]:
    """Their real paths, which may lie outside the root."""
    with suppress(OSError):
        moment = os.stat(root).st_ctime_ns, time.monotonic() // _FRESH_SECONDS
        return _search(root, rules, moment)
    return ()


@lru_cache(maxsize=16)
def _search(root: str, rules: FileRules, moment: object) -> tuple[str, ...]:
    found, pending, room = set[str](), [""], _MOST_ENTRIES
    for folder in pending:
        with suppress(OSError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if (room := room - 1) < 0:
                    return tuple(sorted(found))
                path = folder + entry.name
                if entry.is_symlink():
                    if rules.is_secret(path):
                        found.add(os.path.realpath(entry.path))
                elif entry.is_dir() and entry.name not in (".git", ".venv", "node_modules"):
                    pending.append(f"{path}/")
    return tuple(sorted(found))
