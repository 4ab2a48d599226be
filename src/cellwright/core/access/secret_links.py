"""Finds the files behind links that are named as secret ones, such as .env -> config/dev.conf."""

import os
import time
from contextlib import suppress
from functools import lru_cache

from cellwright.guest.file_rules import FileRules
from cellwright.runtimes.support.files import walk

_FRESH_SECONDS = 2


def linked_secrets(root: str, rules: FileRules) -> tuple[str, ...]:
    """The real paths behind links with secret names. They may lie outside the root."""
    with suppress(OSError):
        moment = os.stat(root).st_ctime_ns, time.monotonic() // _FRESH_SECONDS
        return _search(root, rules, moment)
    return ()


@lru_cache(maxsize=16)
def _search(root: str, rules: FileRules, moment: object) -> tuple[str, ...]:
    found, folders = set[str](), [""]
    for path, kind in walk(root, folders):
        if kind == "link" and rules.is_secret(path):
            found.add(os.path.realpath(f"{root}/{path}"))
        elif kind == "folder" and os.path.basename(path) not in (".git", ".venv", "node_modules"):
            folders.append(f"{path}/")
    return tuple(sorted(found))
