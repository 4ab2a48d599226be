"""What a runtime has to offer. Nothing above this package knows which one it has."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeGuard, TypeVar, runtime_checkable

from cellwright.folder import Entry, Folder
from cellwright.guest.file_rules import FileRules
from cellwright.runtimes.api.python import PythonTrust
from cellwright.settings import Settings

Message = dict[str, Any]
# Plain JSON, kept in the store, with which a later daemon finds a machine or kernel again.
Handle = dict[str, Any]
Progress = Callable[[str], None]
_Seam = TypeVar("_Seam")
_offered: dict[tuple[type, object], bool] = {}


def offers(runtime: object, seam: Callable[..., _Seam]) -> TypeGuard[_Seam]:
    """`isinstance` for what every cell asks: with a protocol, that takes 0.1 ms each time."""
    if (key := (type(runtime), seam)) not in _offered:
        _offered[key] = isinstance(runtime, seam)  # type: ignore[arg-type]
    return _offered[key]


Enforcement = Literal["enforced", "watched", "sampled", "absent"]
ChannelName = Literal["shell", "control", "stdin"]
CHANGES_FOLDER = "changes"


@dataclass(frozen=True)
class MachineRequest:
    runtime: str
    # A folder under our home that belongs to this workspace alone.
    state_folder: Path
    # The root, if the workspace works in place.
    in_place: Folder | None
    # Those of the caller who asks. An adoption has no caller, and only the handle to go by.
    settings: Settings | None = None
    account: str | None = None
    # Where a team's members have their roots, which a sandbox must not show to each other.
    members_folder: Path | None = None


@dataclass(frozen=True)
class Confinement:
    """What the policy asks for. A machine gives what it can, and its guarantees say how much."""

    sandbox: bool = True
    open_network: bool = False
    memory_bytes: int | None = None
    # The largest single file.
    file_bytes: int | None = None


@dataclass(frozen=True)
class FileAccess:
    """The rules for secret and protected files, and the absolute paths that are allowed."""

    rules: FileRules = field(default_factory=FileRules)
    secrets: frozenset[str] = frozenset()
    # Outside the root, and read-only.
    folders: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Usage:
    """Of a process and everything that it started."""

    cpu_seconds: float
    memory_bytes: int
    uses_gpu: bool


@dataclass(frozen=True)
class Launch:
    python: str | None
    start_folder: str
    orphan_timeout: float
    confinement: Confinement = Confinement()
    # The connection file of a person's kernel, for a SharedMachine.
    host_kernel: str | None = None
    # The client's, for building the base environment. None reaches the kernel.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    # Those of the client's variables that code gets. Some may be secrets.
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    trust: PythonTrust = field(default_factory=PythonTrust)
    # The policy's, for an interpreter that lacks ipykernel.
    index_url: str | None = field(default=None, repr=False)
    files: FileAccess = field(default_factory=FileAccess)
    # For a shell command: the name of the journal for its changes, in the folder `changes`.
    journal: str | None = None
    # For a watched clean room: a project whose files are copied in as code asks for them, and the
    # absolute paths in it that never are.
    on_demand: tuple[str, tuple[str, ...]] | None = None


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


async def in_one_piece(content: bytes) -> AsyncIterator[bytes]:
    """For `Files.write`, when all of it is at hand."""
    yield content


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


@runtime_checkable
class SharedMachine(Machine, Protocol):
    """`start_kernel` gives a person's running kernel, with a SharedChannel, and never a new one."""

    def python_for(self, configured: str | None) -> str:
        """That kernel's interpreter, or the best guess until it has been asked."""


class CleanRoom(Protocol):
    """An empty place on a workspace's machine, for a kernel that shares nothing with its own.

    It has the folders `files`, `home` and `tmp`, side by side. A workspace has one at a time, and
    its kernel ends with the daemon. If it can install, it has a layer of its own as `packages`.
    """

    @property
    def files(self) -> Files: ...

    @property
    def place(self) -> str:
        """The absolute path of the folder that holds the three."""

    @property
    def working_places(self) -> Mapping[str, str]:
        """The workspace's counterparts of the three by their names, as far as they are known."""

    @property
    def is_isolated(self) -> bool:
        """Whether its latest kernel is kept from all other files, and from the network."""

    async def empty(self) -> None:
        """Make the three folders anew. The layer stays."""

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel: ...

    async def remove(self) -> None: ...


@runtime_checkable
class ProvingMachine(Machine, Protocol):
    def clean_room(self) -> CleanRoom:
        """It costs nothing until it is emptied for the first time."""


@dataclass(frozen=True)
class CacheStaging:
    """A folder beside the workspace's, through which a kernel and the cache pass entries."""

    # Its absolute path, as the kernel sees it. It need not exist yet.
    place: str
    files: Files


@runtime_checkable
class CachingMachine(Machine, Protocol):
    def depot(self) -> CacheStaging: ...


class EgressPolicy(Protocol):
    """Asked about each connection that confined code wants to make."""

    def refusal_of(self, host: str, port: int) -> str | None:
        """Why not, in words for that code's user; None to let it through."""

    def refusal_of_address(self, host: str, port: int, address: str) -> str | None:
        """The same, when a host that was let through turns out to have a private address."""


@runtime_checkable
class ConfiningMachine(Machine, Protocol):
    """A machine whose guarantees depend on what is asked of it."""

    def guard_with(self, egress_policy: EgressPolicy) -> None: ...

    async def confine(self, launch: Launch, progress: Progress) -> None:
        """Find out what can be given. `guarantees` and `sandbox` then describe such a launch."""

    @property
    def sandbox(self) -> str:
        """Its level in a few words, with what it lacks."""


class MachineEvents(Protocol):
    """The workspace, as a far machine sees it."""

    def save(self) -> None:
        """Commit the machine's handle to disk, before the step that it describes is taken."""

    def note(self, event_type: str, **data: object) -> None: ...

    def hide(self, secret: str) -> None: ...

    def refusal_of_drive(self) -> str | None:
        """Why the code that is running may not mount Drive, if it may not."""

    def lost(self, cause: str) -> None:
        """The machine is gone for certain, with its files."""


@runtime_checkable
class RemoteMachine(Machine, Protocol):
    """A machine that has to be asked for, and whose folder goes when it is released.

    It can be brought up again after a release or a loss. `release` raises a Refusal for as long
    as it is unconfirmed.
    """

    @property
    def runtime(self) -> str:
        """Its name, in the one spelling that we store."""

    @property
    def account(self) -> str | None: ...

    @property
    def is_held(self) -> bool:
        """There is something to release, or there may be."""

    @property
    def is_borrowed(self) -> bool:
        """Someone else started it, so its files are theirs and a release leaves it running."""

    @property
    def idle_limit(self) -> float | None:
        """Seconds for which it may be held unused; None if holding it costs nothing."""

    @property
    def hourly_cost(self) -> float | None:
        """In the provider's own units; None if it costs something that is not known."""

    @property
    def has_accelerator(self) -> bool:
        """One that is paid for whether or not code uses it."""

    @property
    def warning(self) -> str | None: ...

    def report_to(self, owner: MachineEvents) -> None: ...

    def update(self, settings: Settings) -> None:
        """Take a newer token or proxy for the same machine."""

    async def bring_up(self, progress: Progress) -> None: ...

    async def own_files(self) -> list[Entry]:
        """What has been put in the folder since we came, mounted drives aside."""

    def abandon_folder(self) -> None:
        """Let the release remove the folder, where it would otherwise outlast it."""


class Provider(Protocol):
    """Built with our home folder. Third parties register one under `cellwright.providers`.

    Neither method may wait for a network or cost anything: a FarMachine does so in `bring_up`.
    """

    async def acquire(self, request: MachineRequest) -> Machine: ...

    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine: ...


@dataclass(frozen=True)
class ProjectSupport:
    # A watcher takes its rules from the state folder's `changes`, and keeps versions there.
    is_watched: bool
    has_sandbox: bool
    # The sandbox can hide a single file.
    can_mask: bool


@runtime_checkable
class ProjectProvider(Provider, Protocol):
    """Its machines can work in the root itself."""

    async def project_support(self, confinement: Confinement) -> ProjectSupport: ...
