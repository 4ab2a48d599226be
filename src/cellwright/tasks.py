"""Background tasks, and the pauses between retries."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar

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


class Subscribers(Generic[T]):
    """Lets a part tell of an event, without knowing the parts above it that listen."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[T], None]] = []

    def add(self, listener: Callable[[T], None]) -> None:
        self._listeners.append(listener)

    def notify(self, event: T) -> None:
        for listener in self._listeners:
            listener(event)
