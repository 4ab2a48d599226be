"""A kernel: a channel for Jupyter messages, the process behind it, and how its cells stop."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from cellwright.runtimes.api.interface import Interface
from cellwright.runtimes.api.launch import Handle

Message = dict[str, Any]
ChannelName = Literal["shell", "control", "stdin"]


class Channel(Interface):
    """Carries Jupyter messages to and from one kernel.

    It may add `{"consent": link}` when the running cell waits for a person to open that link, and
    `{"consent": None}` when that is over. No kernel can set a key at this level.
    """

    # The kernel is a person's. Their cells queue with ours, and nothing of ours ends it.
    is_shared = False

    @abstractmethod
    def listen(self, on_message: Callable[[Message], None]) -> None: ...

    def prepare_with(self, prepare: Callable[[Message], None]) -> None:
        """It may call this on a large message, in a thread, just ahead of `on_message`."""

    @abstractmethod
    async def send(self, channel: ChannelName, message: Message) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    async def finish_reading(self) -> None:
        """Waits for the large messages that a thread is reading."""

    async def wait_for_connection(self) -> bool:
        """Waits until the connection is up. True if it was down."""
        return False

    async def wait_for_turn(self, message_id: str) -> None:
        """Waits until a shared kernel begins that request."""

    def cancel_request(self, message_id: str) -> bool:
        """True if a shared kernel has not begun that request, and now never will."""
        return False


@dataclass(frozen=True)
class Usage:
    """What a process and all of its children use. `cpu_seconds` counts from its start."""

    cpu_seconds: float
    memory_bytes: int
    uses_gpu: bool


class Process(Interface):
    """A kernel's or a shell command's process, with everything that it started."""

    # Budgets apply to it, through `usage`, `freeze` and `thaw`.
    is_metered = False
    # The limit at which it is killed, if not the budget's: "its pod's limit of 2 GB".
    memory_cap: str | None = None

    @abstractmethod
    async def ended(self) -> int | None:
        """Waits for the end. Gives the exit code, negative for a signal, if that is known."""

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def detach(self) -> None:
        """Leaves the process running, for another daemon to adopt."""

    async def usage(self) -> Usage | None:
        """The present usage, or None if it cannot be measured just now."""
        return None

    async def has_children(self) -> bool:
        """Whether a process that the kernel started may still be running."""
        return True

    def freeze(self) -> None:
        """Suspends it until `thaw`."""

    def thaw(self) -> None:
        """Resumes it after `freeze`."""

    def begin_execution(self) -> None:
        """Starts a new count of the hosts that it uses, and ends connections that are refused."""

    def end_execution(self) -> list[str]:
        """Each outside "host:port" that it has used since then, as far as a sandbox can tell."""
        return []

    @property
    def ran_out_of_memory(self) -> bool:
        """Whether any of its processes was killed for lack of memory, as far as is known."""
        return False

    def end_with_daemon(self, ends: bool) -> None:
        """Whether it ends with this daemon, as a spare kernel must, or waits for the next."""
        raise NotImplementedError


class StopStrategy(Interface):
    """How a cell is stopped. By default: an interrupt request, then SIGINT, then a kill."""

    def set_time_limit(self, message_id: str, seconds: float) -> None:
        """Called before that request is sent, for a kernel that keeps the time itself."""

    def has_timed_out(self, reply: Message) -> bool:
        """Whether the kernel itself stopped that cell at its time limit."""
        return False

    async def stop(self, request: asyncio.Task[Message], is_late: bool) -> str | None:
        """Has the cell stopped, and says how that went. None leaves it to the default."""
        return None


@dataclass(frozen=True)
class Kernel:
    """A running kernel, as `Machine.start_kernel` gives it."""

    handle: Handle
    channel: Channel
    process: Process
    # Why it ended before it was ready, as far as the runtime knows.
    start_failure: Callable[[], str]
    stop_strategy: StopStrategy = field(default_factory=StopStrategy)
