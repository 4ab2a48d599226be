"""The kernel's side of the watcher: whether there is one, and requests to it."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from cellwright.guest.constants import OWN_CALL, WATCHER_PATH

_is_watched: bool | None = None


def is_watched(afresh: bool = False) -> bool:
    global _is_watched
    if _is_watched is None or afresh:
        _is_watched = False
        with contextlib.suppress(OSError):
            ask("")
            _is_watched = True
    return _is_watched


def own_call() -> int | None:
    """Returns the `dir_fd` that keeps a call on an absolute path out of the record."""
    return OWN_CALL if _is_watched else None


def ask(request: str) -> Any:
    with open(os.open(WATCHER_PATH + request, os.O_RDONLY), "rb", buffering=0) as answer:
        return json.loads(answer.read())
