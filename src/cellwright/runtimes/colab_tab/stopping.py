"""Stopping a cell in a tab, which carries no interrupt."""

import asyncio

from cellwright.runtimes.api.kernel import Message, StopStrategy
from cellwright.runtimes.api.waits import waiting_for_person

# For the kernel to stop a cell by itself, and tell us so through the tab.
_OWN_STOP_SECONDS = 15
_GRACE_SECONDS = 0.2
_HOW_TO_INTERRUPT = (
    "Nothing but a click can interrupt a cell in a Colab tab, so it is still running. The "
    "person has to click its stop button, or Runtime > Interrupt execution."
)


class ManualStop(StopStrategy):
    """The kernel stops a cell at its time limit. Any other stop is the person's to make."""

    def __init__(self) -> None:
        self.time_limits: dict[str, float] = {}

    def set_time_limit(self, message_id: str, seconds: float) -> None:
        self.time_limits = {message_id: seconds}

    def has_timed_out(self, reply: Message) -> bool:
        return bool(reply.get("is_timed_out"))

    async def stop(self, request: asyncio.Task[Message], is_late: bool) -> str:
        """Waits until the cell has ended, so that its output and outcome are not lost."""
        await asyncio.wait([request], timeout=_OWN_STOP_SECONDS if is_late else _GRACE_SECONDS)
        if not request.done():
            with waiting_for_person(_HOW_TO_INTERRUPT):
                await asyncio.wait([request])
        if request.exception():
            return "Cellwright has left that kernel, and a cell that was running there may go on."
        if request.result().get("status") == "ok":
            return "It ran to its end first."
        return "It is no longer running, and variables are kept."
