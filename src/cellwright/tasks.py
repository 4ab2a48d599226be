"""Work that goes on by itself, and tries again."""

import asyncio
from collections.abc import Coroutine, Iterator
from typing import Any

# The event loop holds its tasks only weakly.
_background: set[asyncio.Task[None]] = set()


def pauses(longest: float = 5) -> Iterator[float]:
    """Seconds to wait between attempts."""
    pause = 0.05
    while True:
        yield pause
        pause = min(pause * 3, longest)


def in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task
