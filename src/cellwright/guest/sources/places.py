"""Spells paths so that they mean the same in the workspace, in a clean room and on another machine.

A place is a path from the top of the folder, or starts with `~/` for the home or `%/` for the
temporary folder.
"""

from __future__ import annotations

import functools
import os
import tempfile

from cellwright.guest.kernel import workspace_folder

HOME, TEMPORARY = "~/", "%/"
# Each part of a path is a call that the watcher stops, and a download may have thousands of files.
_real_root = functools.lru_cache(maxsize=16)(os.path.realpath)


def _roots() -> dict[str, str]:
    roots = {"": workspace_folder.top, HOME: os.path.expanduser("~")}
    return {**roots, TEMPORARY: tempfile.gettempdir()}


def place_of(path: str) -> str | None:
    """None unless the path is absolute, and lies in one of the three folders."""
    spellings = [(f(root), sign) for sign, root in _roots().items() for f in (str, _real_root)]
    for root, sign in sorted(spellings, reverse=True):
        if path.startswith(root + "/"):
            inner = path[len(root) + 1 :]
            return f"./{inner}" if not sign and is_outside(inner) else sign + inner
    return None


def path_of(place: str) -> str:
    sign = place[:2] if is_outside(place) else ""
    return f"{_roots()[sign]}/{place[len(sign) :]}"


def is_outside(place: str) -> bool:
    return place.startswith((HOME, TEMPORARY))
