"""Work that goes on by itself, and tries again."""

import asyncio
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

# The event loop holds its tasks only weakly.
_background: set[asyncio.Task[Any]] = set()


def pauses(longest: float = 5) -> Iterator[float]:
    """Seconds to wait between attempts."""
    pause = 0.05
    while True:
        yield pause
        pause = min(pause * 3, longest)


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task
