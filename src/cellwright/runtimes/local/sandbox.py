"""A local machine's sandbox: what each launch is shown, and what it is guaranteed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Confinement, Launch, Progress
from cellwright.runtimes.api.sandbox import BUDGETS, Enforcement, Guarantee, Sandbox
from cellwright.runtimes.local.bubblewrap import Bubblewrap
from cellwright.runtimes.local.cgroups import writable_parents
from cellwright.runtimes.local.landlock import Landlock
from cellwright.runtimes.local.layout import SandboxLayout
from cellwright.runtimes.local.mounts import SandboxView
from cellwright.runtimes.local.network.process_network import WorkspaceNetwork
from cellwright.runtimes.local.project_mounts import guard_files
from cellwright.runtimes.local.pythons import BytecodeSharing, PreparedPython
from cellwright.runtimes.local.sandbox_selection import SandboxLevel
from cellwright.text import some


class NotAgreed(Refusal):
    """Stops a launch that the core has not asked about: a spare's, or one after a revocation."""

    def __init__(self) -> None:
        super().__init__(
            "denied",
            "No sandbox works on this machine, and no person has agreed that code runs without "
            "one. Run a cell, which asks them.",
        )


@dataclass(frozen=True)
class Assessment:
    """What one kind of launch gets from the sandbox that works here."""

    sandbox: str
    guarantees: Mapping[Guarantee, Enforcement]
    is_fallback: bool = True


def assess(
    level: SandboxLevel,
    open_network: bool = False,
    exposed: Sequence[Path] = (),
    in_project: bool = False,
) -> Assessment:
    sandbox, has_cgroups = level.sandbox, bool(writable_parents())
    is_closed = bool(sandbox) and not open_network
    has_proxy = sandbox and (sandbox.has_own_network or sandbox.allows_the_rest)
    has_way_out = bool(has_proxy or not level.watcher_failure)
    given = {
        Guarantee.TIME_LIMITS: True,
        Guarantee.CLEAN_ENVIRONMENT: True,
        Guarantee.FILE_ISOLATION: bool(sandbox) and not exposed,
        Guarantee.NETWORK_ISOLATION: is_closed,
        Guarantee.NETWORK_ALLOWLIST: is_closed and has_way_out,
    }
    guarantees: dict[Guarantee, Enforcement] = {
        name: "enforced" if is_given else "absent" for name, is_given in given.items()
    }
    guarantees[Guarantee.MEMORY_LIMIT] = "enforced" if has_cgroups else "sampled"
    guarantees[Guarantee.SHARED_MEMORY_LIMIT] = _limit_of_shared_memory(level)
    guarantees |= dict.fromkeys(BUDGETS, "sampled")
    if in_project:
        is_masked = bool(sandbox and sandbox.can_mask)
        is_guarded = is_masked or not level.watcher_failure
        guarantees[Guarantee.GUARDED_FILES] = "watched" if is_guarded else "absent"
    parts = [str(level)]
    if level.watcher_failure:
        parts.append(f"no file watcher, as {level.watcher_failure}")
    if exposed:
        parts.append(f"it cannot protect {some([str(path) for path in exposed], 3)}")
    parts.append("a memory limit uses cgroups" if has_cgroups else "a memory limit is sampled")
    return Assessment("; ".join(parts), guarantees, not (sandbox and sandbox.is_best))


def _limit_of_shared_memory(level: SandboxLevel) -> Enforcement:
    if isinstance(level.sandbox, Bubblewrap) and level.sandbox.can_size_folders:
        return "enforced"
    is_measured = isinstance(level.sandbox, Landlock) and not level.watcher_failure
    return "sampled" if is_measured else "absent"


@dataclass(frozen=True)
class PreparedLaunch:
    """A launch with its interpreter, its sandbox and what that shows."""

    launch: Launch
    python: PreparedPython
    level: SandboxLevel
    view: SandboxView


@dataclass(eq=False)
class LocalSandbox(Sandbox):
    """Assesses each kind of launch once, and remembers the one that was last asked about."""

    layout: SandboxLayout
    level_for: Callable[[Confinement], Awaitable[SandboxLevel]]
    bytecode: BytecodeSharing

    def __post_init__(self) -> None:
        self._assessments: dict[tuple[str | None, Confinement], Assessment] = {}
        self.network = WorkspaceNetwork(self)
        # The latest sandbox in each room's folder, whose policy may be this one's.
        self.clean_rooms: dict[Path, LocalSandbox] = {}
        unconfined = assess(SandboxLevel(None)).guarantees
        self.assessment = Assessment("not checked yet; the first run does that", unconfined)

    @property
    def description(self) -> str:
        return self.assessment.sandbox

    @property
    def is_fallback(self) -> bool:
        return self.assessment.is_fallback

    async def is_missing(self, confinement: Confinement) -> bool:
        return confinement.sandbox and (await self.level_for(confinement)).sandbox is None

    def end_refused_connections(self) -> None:
        self.network.end_refused()
        for room in self.clean_rooms.values():
            room.end_refused_connections()

    async def confine(self, launch: Launch, progress: Progress) -> None:
        self.bytecode.catch_up()
        if (asked := (launch.python, launch.confinement)) not in self._assessments:
            level, view = await self.level_for(launch.confinement), None
            if level.sandbox:
                trust = launch.trust.for_thread()
                view = await asyncio.to_thread(self.layout.preview, launch, trust)
            self._record(launch, level, view)
        self.assessment = self._assessments[asked]

    async def prepare(self, python: PreparedPython, launch: Launch) -> PreparedLaunch:
        level = await self.level_for(launch.confinement)
        if await self.is_missing(launch.confinement) and not launch.may_lack_sandbox():
            raise NotAgreed
        self.layout.make_folders(python)
        view = self.layout.view(python, launch)
        view.shows_the_rest = bool(level.sandbox and level.sandbox.allows_the_rest)
        if level.sandbox and level.sandbox.can_mask:
            is_whole = bool(level.watcher_failure)
            for folder in view.guarded:
                await asyncio.to_thread(guard_files, view, folder, launch.files, is_whole)
            # A private workspace may see a part of the root, and no name from the rest.
            view.masks = {path: mask for path, mask in view.masks.items() if view.access(path)}
        if level.sandbox:
            self._record(launch, level, view)
        return PreparedLaunch(launch, python, level, view)

    def _record(self, launch: Launch, level: SandboxLevel, view: SandboxView | None) -> None:
        exposed = level.sandbox.exposed(view) if level.sandbox and view else []
        self._assessments[launch.python, launch.confinement] = assess(
            level, launch.confinement.open_network, exposed, self.layout.in_project
        )
