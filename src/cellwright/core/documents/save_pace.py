"""When an .ipynb is next written. Each write is of the whole file, so large ones back off."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from cellwright.limits import MB

_LEAST_SECONDS = 0.4
# A file of 100 MB is written after 2 s of quiet, and every 20 s while it keeps changing.
_QUIET_BYTES_A_SECOND = 50 * MB
_BUSY_BYTES_A_SECOND = 5 * MB


@dataclass
class SavePace:
    """Times the background writes of one file. `changes` counts the notebook's changes."""

    changes: Callable[[], int]
    is_running: Callable[[], bool]
    _written_at: float = -math.inf

    def note_write(self) -> None:
        self._written_at = time.monotonic()

    async def wait(self, file_bytes: int) -> None:
        while True:
            before = self.changes()
            await asyncio.sleep(max(_LEAST_SECONDS, file_bytes / _QUIET_BYTES_A_SECOND))
            is_quiet = self.changes() == before and not self.is_running()
            if is_quiet or time.monotonic() > self._written_at + file_bytes / _BUSY_BYTES_A_SECOND:
                return
