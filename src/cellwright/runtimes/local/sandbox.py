"""A local machine's sandbox, as the core sees it: what each launch is given."""

import asyncio
from collections.abc import Awaitable, Callable

from cellwright.runtimes.api.launch import Confinement, Launch, Progress
from cellwright.runtimes.api.sandbox import EgressPolicy, Sandbox
from cellwright.runtimes.local.guarantees import Assessment, assess, not_checked
from cellwright.runtimes.local.layout import SandboxLayout
from cellwright.runtimes.local.mounts import SandboxView
from cellwright.runtimes.local.pythons import BytecodeSharing
from cellwright.runtimes.local.sandbox_selection import SandboxLevel


class EgressSlot(EgressPolicy):
    """Refuses everything until it has a policy, which a spare kernel gets with its workspace."""

    egress_policy: EgressPolicy | None = None

    def refusal_of(self, host: str, port: int) -> str | None:
        if self.egress_policy:
            return self.egress_policy.refusal_of(host, port)
        return f"{host}:{port} is blocked, as no policy is in force. Run the code again."

    def refusal_of_address(self, host: str, port: int, address: str) -> str | None:
        if self.egress_policy:
            return self.egress_policy.refusal_of_address(host, port, address)
        return self.refusal_of(host, port)

    def note_refused_index(self) -> None:
        if self.egress_policy:
            self.egress_policy.note_refused_index()


class LocalSandbox(Sandbox):
    """Assesses each kind of launch once, and remembers the one that was last asked about."""

    def __init__(
        self,
        layout: SandboxLayout,
        level_for: Callable[[Confinement], Awaitable[SandboxLevel]],
        bytecode: BytecodeSharing,
        in_project: bool,
    ) -> None:
        self._layout = layout
        self._level_for = level_for
        self._bytecode = bytecode
        self._in_project = in_project
        self._assessments: dict[tuple[str | None, Confinement], Assessment] = {}
        self.assessment = not_checked()
        self.egress = EgressSlot()

    @property
    def description(self) -> str:
        return self.assessment.sandbox

    @property
    def is_fallback(self) -> bool:
        return self.assessment.is_fallback

    def set_egress_policy(self, egress_policy: EgressPolicy) -> None:
        self.egress.egress_policy = egress_policy

    async def confine(self, launch: Launch, progress: Progress) -> None:
        self._bytecode.catch_up()
        if (asked := (launch.python, launch.confinement)) not in self._assessments:
            level, view = await self._level_for(launch.confinement), None
            if level.sandbox:
                trust = launch.trust.for_thread()
                view = await asyncio.to_thread(self._layout.preview, launch, trust)
            self.record(launch, level, view)
        self.assessment = self._assessments[asked]

    def record(self, launch: Launch, level: SandboxLevel, view: SandboxView | None) -> None:
        exposed = level.sandbox.exposed(view) if level.sandbox and view else []
        self._assessments[launch.python, launch.confinement] = assess(
            level, launch.confinement.open_network, exposed, self._in_project
        )
