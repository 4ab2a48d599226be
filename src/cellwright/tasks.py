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


async def first_of(*steps: Coroutine[Any, Any, object]) -> None:
    """Runs them together until one ends, and cancels the others."""
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        for task in (await asyncio.wait(tasks, return_when="FIRST_COMPLETED"))[0]:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Subscribers(Generic[T]):
    """Lets a part tell of an event, without knowing the parts above it that listen."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[T], None]] = []

    def add(self, listener: Callable[[T], None]) -> None:
        self._listeners.append(listener)

    def notify(self, event: T) -> None:
        for listener in self._listeners:
            listener(event)
