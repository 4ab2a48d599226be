"""Finds what a kernel has, or is doing, that no trace shows. An idle kernel with any is kept."""

from __future__ import annotations

import asyncio
import contextlib
import threading

from cellwright.guest.dataflow import kernel_state, user_modules
from cellwright.guest.dataflow.cache import cacheable

# Those of the kernel itself, and the workers that a pool keeps in waiting.
_IDLE_THREADS = ("ipykernel", "IPython", "__main__", __name__.partition(".")[0], "concurrent.")


def exists() -> bool:
    names = [name for name in list(kernel_state.namespace) if kernel_state.is_users(name)]
    if not kernel_state.versions.keys() >= set(names):
        return True
    return cacheable.has_own_threads() or _has_other_threads() or _has_own_tasks()


def _has_other_threads() -> bool:
    """Whether a plain thread runs a library's code for the notebook, as a server's does."""
    plain = (one for one in threading.enumerate() if type(one) is threading.Thread)
    homes = (getattr(getattr(one, "_target", None), "__module__", "") or "" for one in plain)
    return any(not home.startswith(_IDLE_THREADS) for home in homes)


def _has_own_tasks() -> bool:
    with contextlib.suppress(RuntimeError):
        for task in asyncio.all_tasks():
            home = getattr(getattr(task.get_coro(), "cr_frame", None), "f_globals", {})
            if home is kernel_state.namespace or home.get("__name__") in user_modules.known:
                return True
    return False
