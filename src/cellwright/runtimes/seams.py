"""What a runtime has to offer. Nothing above this package knows which one it has."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from cellwright.folder import Entry, Folder

Message = dict[str, Any]
# Plain JSON, kept in the store, with which a later daemon finds a machine or kernel again.
Handle = dict[str, Any]
Progress = Callable[[str], None]
Enforcement = Literal["enforced", "sampled", "absent"]
ChannelName = Literal["shell", "control", "stdin"]


@dataclass(frozen=True)
class MachineRequest:
    runtime: str
    # A folder under our home that belongs to this workspace alone.
    state_folder: Path
    # The root, if the workspace works in place.
    in_place: Folder | None


@dataclass(frozen=True)
class Launch:
    python: str | None
    start_folder: str
    orphan_timeout: float


class Channel(Protocol):
    """Carries Jupyter messages."""

    def listen(self, on_message: Callable[[Message], None]) -> None: ...

    async def send(self, channel: ChannelName, message: Message) -> None: ...

    def close(self) -> None: ...


class Process(Protocol):
    """A process and everything that it started."""

    async def ended(self) -> int | None:
        """Wait for the end. Gives the exit code, negative for a signal, if that is known."""

    def interrupt(self) -> None: ...

    def kill(self) -> None: ...

    def detach(self) -> None:
        """Let go, and leave the process for another daemon to adopt."""


@dataclass(frozen=True)
class Kernel:
    handle: Handle
    channel: Channel
    process: Process
    # Why it ended before it was ready, as far as the runtime knows.
    start_failure: Callable[[], str]


class Files(Protocol):
    """Moves bytes in and out of the workspace's folder, and never leaves that folder."""

    async def locate(self, path: str) -> str: ...

    async def find(self, path: str) -> Entry | None: ...

    async def entries(self, path: str) -> list[Entry]: ...

    def read(self, path: str) -> AsyncGenerator[bytes, None]: ...

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry: ...

    async def remove(self, path: str) -> None: ...


class Machine(Protocol):
    @property
    def handle(self) -> Handle: ...

    @property
    def files(self) -> Files: ...

    @property
    def location(self) -> str:
        """Where a person finds the workspace's folder."""

    @property
    def guarantees(self) -> Mapping[str, Enforcement]: ...

    async def hardware(self) -> dict[str, Any]: ...

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel: ...

    async def adopt_kernel(self, handle: Handle) -> Kernel | None: ...

    async def start_shell(
        self, command: str, launch: Launch, progress: Progress, on_output: Callable[[str], None]
    ) -> Process: ...

    async def release(self) -> None:
        """Give back what the machine costs. Its files stay readable until expiry."""


class Provider(Protocol):
    """Built with our home folder. Third parties register one under `cellwright.providers`."""

    async def acquire(self, request: MachineRequest) -> Machine: ...

    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine: ...
