"""What a machine guarantees, and the sandbox with which it does so."""

from abc import abstractmethod
from collections.abc import Mapping
from enum import StrEnum
from typing import Literal

from cellwright.runtimes.api.interface import Interface
from cellwright.runtimes.api.launch import Confinement, Launch, Progress

Enforcement = Literal["enforced", "watched", "sampled", "absent"]


class Guarantee(StrEnum):
    """Something that a machine may guarantee. The value is what a status shows."""

    TIME_LIMITS = "time limits"
    CLEAN_ENVIRONMENT = "clean environment"
    FILE_ISOLATION = "file isolation"
    NETWORK_ISOLATION = "network isolation"
    NETWORK_ALLOWLIST = "network allowlist"
    MEMORY_LIMIT = "memory limit"
    SHARED_MEMORY_LIMIT = "/dev/shm limit"
    CPU_BUDGET = "cpu budget"
    GPU_BUDGET = "gpu budget"
    DISK_BUDGET = "disk budget"
    # For work in the project.
    GUARDED_FILES = "secret and protected files"
    # The rest go without saying, unless the kernel is a person's.
    INTERRUPT_AT_TIME_LIMIT = "interrupt at the time limit"
    INTERRUPT_ON_REQUEST = "interrupt on request"
    CHOICE_OF_HARDWARE = "choice of hardware"
    RESTART = "restart"
    RELEASE = "release of the machine"
    DRIVE_GUARD = "guard on Drive"
    INPUT_ANSWERS = "answers to input()"
    FILES_DURING_A_CELL = "files during a cell"


NETWORK = Guarantee.NETWORK_ISOLATION, Guarantee.NETWORK_ALLOWLIST
BUDGETS = Guarantee.CPU_BUDGET, Guarantee.GPU_BUDGET, Guarantee.DISK_BUDGET


class EgressPolicy:
    """Decides on each connection that sandboxed code wants to make. The core overrides it.

    As it stands it refuses everything: a spare kernel gets a policy only with its workspace.
    """

    def refusal_of(self, host: str, port: int) -> str | None:
        """Why the connection is refused, in words for the code's user. None allows it."""
        return f"{host}:{port} is blocked, as no policy is in force. Run the code again."

    def refusal_of_address(self, host: str, port: int, address: str) -> str | None:
        """The same, when a host that was let through turns out to have a private address."""
        return self.refusal_of(host, port)

    def allows(self, host: str, port: int, address: str | None = None) -> bool:
        """Whether both of those would let it through. Nobody is asked, and nothing is logged."""
        return False

    def proxy_variables(self) -> Mapping[str, str]:
        """The client's HTTPS_PROXY and the like, by which allowed connections leave."""
        return {}

    def note(self, text: str) -> None:
        """Tells the code's user why a connection failed, as its own error cannot."""

    def note_refused_index(self) -> None:
        """What was just refused looks like a request to a package index."""


class Sandbox(Interface):
    """The part of a machine whose guarantees depend on what the policy asks for."""

    # The core sets it. A sandbox that can ask about single connections reads it for each.
    egress_policy = EgressPolicy()

    @abstractmethod
    async def confine(self, launch: Launch, progress: Progress) -> None:
        """Finds out what can be given. `description` and `guarantees` then fit such a launch."""

    @property
    @abstractmethod
    def description(self) -> str:
        """Its level in a few words, with what it lacks."""

    async def is_missing(self, confinement: Confinement) -> bool:
        """Whether one is wanted, and code would yet run with the user's rights on their machine.

        The core then asks a person. The machine starts nothing without `Launch.may_lack_sandbox`.
        """
        return False

    def end_refused_connections(self) -> None:
        """Ends each open connection that `egress_policy` no longer allows."""

    @property
    def is_fallback(self) -> bool:
        """Whether a stronger one could be had on this machine, which the user is then told."""
        return False
