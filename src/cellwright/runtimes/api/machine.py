"""What a runtime has to offer. Nothing above this package knows which one it has."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeGuard, TypeVar, runtime_checkable

from cellwright.folder import Entry
from cellwright.runtimes.api.files import CacheStaging, Files
from cellwright.runtimes.api.kernel import Kernel, Process
from cellwright.runtimes.api.launch import Handle, Launch, Progress
from cellwright.runtimes.api.sandbox import EgressPolicy, Enforcement
from cellwright.settings import Settings

_Seam = TypeVar("_Seam")
_offered: dict[tuple[type, object], bool] = {}


def offers(runtime: object, seam: Callable[..., _Seam]) -> TypeGuard[_Seam]:
    """`isinstance` for what every cell asks: with a protocol, that takes 0.1 ms each time."""
    if (key := (type(runtime), seam)) not in _offered:
        _offered[key] = isinstance(runtime, seam)  # type: ignore[arg-type]
    return _offered[key]


CHANGES_FOLDER = "changes"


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


@runtime_checkable
class CachingMachine(Machine, Protocol):
    def depot(self) -> CacheStaging: ...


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
