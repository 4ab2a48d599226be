"""A kernel: a channel for Jupyter messages, and the process behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from cellwright.runtimes.api.launch import Handle

Message = dict[str, Any]
ChannelName = Literal["shell", "control", "stdin"]


@dataclass(frozen=True)
class Usage:
    """Of a process and everything that it started."""

    cpu_seconds: float
    memory_bytes: int
    uses_gpu: bool


class Channel(Protocol):
    """Carries Jupyter messages.

    It may add `{"consent": link}` when the running cell waits for a person to open that link, and
    `{"consent": None}` when that is over. No kernel can set a key at this level.
    """

    def listen(self, on_message: Callable[[Message], None]) -> None: ...

    async def send(self, channel: ChannelName, message: Message) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class LossyChannel(Channel, Protocol):
    async def in_touch(self) -> bool:
        """Waits until the other end is heard. True if there was a gap to wait out."""


@runtime_checkable
class SharedChannel(Channel, Protocol):
    """To a kernel that is a person's. Their cells queue with ours, and nothing of ours ends it."""

    async def turn_of(self, message_id: str) -> None:
        """Waits until the kernel begins that cell."""

    def call_off(self, message_id: str) -> bool:
        """True if the kernel has not begun that request, and now never will."""


class Process(Protocol):
    """A process and everything that it started."""

    async def ended(self) -> int | None:
        """Wait for the end. Gives the exit code, negative for a signal, if that is known."""

    def interrupt(self) -> None: ...

    def kill(self) -> None: ...

    def detach(self) -> None:
        """Let go, and leave the process for another daemon to adopt."""


@runtime_checkable
class MeteredProcess(Process, Protocol):
    async def usage(self) -> Usage | None:
        """None if it cannot be told just now. `cpu_seconds` counts from the process's start."""

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...

    @property
    def ran_out_of_memory(self) -> bool:
        """Whether something in it has been killed for that, as far as is known."""


@dataclass(frozen=True)
class Kernel:
    handle: Handle
    channel: Channel
    process: Process
    # Why it ended before it was ready, as far as the runtime knows.
    start_failure: Callable[[], str]
