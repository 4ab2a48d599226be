"""Chooses when Python's full collections run, as each stops every workspace for a moment."""

import asyncio
import ctypes
import gc
import time

from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.notebook.static_analysis import forget_sources

_CHECK_SECONDS, _QUIET_CPU_SECONDS = 5, 0.25
_MOST_POSTPONEMENTS, _MOST_UNUSED = 120, 10
# Python's usual number of partial collections before a full one.
_USUAL_THRESHOLD = 10


async def collect_garbage(core: WorkspaceManager) -> None:
    """Collects in a pause, also once a workspace is unused, since its parts hold each other."""
    # Reading a large notebook makes millions of objects, and no garbage.
    gc.set_threshold(*gc.get_threshold()[:2], 100 * _USUAL_THRESHOLD)
    still_held = postponed = 0
    while True:
        began = time.process_time()
        await asyncio.sleep(_CHECK_SECONDS)
        # A thread that saves or renders a large output is no run.
        is_busy = core.is_busy or time.process_time() - began > _QUIET_CPU_SECONDS
        if core.unused_in_memory == still_held and gc.get_count()[2] < _USUAL_THRESHOLD:
            continue
        can_wait = core.unused_in_memory - still_held < _MOST_UNUSED
        if is_busy and can_wait and postponed < _MOST_POSTPONEMENTS:
            postponed += 1
            continue
        if not core.open_in_memory():
            forget_sources()
        gc.collect()
        # glibc keeps what is freed in the middle of its heaps.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        still_held, postponed = core.unused_in_memory, 0
