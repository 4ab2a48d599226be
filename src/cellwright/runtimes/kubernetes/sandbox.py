"""A pod's sandbox: the pod itself, its NetworkPolicy, and Landlock and seccomp inside it."""

import math
from collections.abc import Mapping

from cellwright.runtimes.api.launch import Confinement, Launch, Progress
from cellwright.runtimes.api.sandbox import BUDGETS, Enforcement, Guarantee, Sandbox
from cellwright.runtimes.kubernetes.lease import PodLease
from cellwright.text import shorten


class PodSandbox(Sandbox):
    """What the pod gives of what was last asked for. It cannot ask about single connections."""

    def __init__(self, lease: PodLease) -> None:
        self._lease = lease
        self.asked: Confinement | None = None

    async def confine(self, launch: Launch, progress: Progress) -> None:
        self.asked = launch.confinement

    @property
    def failure(self) -> str | None:
        """Why Landlock cannot be used. None until a pod has started, and no code runs before."""
        return self._lease.pod.record.flaw if self._lease.pod else None

    @property
    def guarantees(self) -> Mapping[Guarantee, Enforcement]:
        asked = self.asked or Confinement(open_network=True)
        pod = self._lease.pod
        limits = pod.record.terms if pod else self._lease.limits_for(asked, None)
        is_confined = asked.sandbox and not asked.open_network and not self.failure
        has_policy = not limits.open_network and self._lease.profile.enforces_network_policy
        # Another client may have had the pod made, under a looser policy.
        is_capped = limits.memory_bytes <= (asked.memory_bytes or math.inf)
        return {
            Guarantee.TIME_LIMITS: "enforced",
            Guarantee.CLEAN_ENVIRONMENT: "enforced",
            Guarantee.FILE_ISOLATION: "enforced",
            Guarantee.NETWORK_ISOLATION: "enforced" if is_confined or has_policy else "absent",
            Guarantee.NETWORK_ALLOWLIST: "absent",
            Guarantee.MEMORY_LIMIT: "enforced" if is_capped else "sampled",
            Guarantee.SHARED_MEMORY_LIMIT: "enforced",
            **dict.fromkeys(BUDGETS, "sampled"),
        }

    @property
    def description(self) -> str:
        pod, asked = self._lease.pod, self.asked or Confinement()
        if not asked.sandbox:
            inside = "with nothing more, as the policy says `sandbox: none`"
        elif pod is None or not pod.record.has_started:
            inside = "with Landlock and seccomp if its node has them, which its start will show"
        elif self.failure:
            inside = f"without Landlock ({shorten(self.failure, 200)})"
        else:
            inside = "with Landlock and seccomp (no single host can be allowed)"
        text = f"a pod of its own, {inside}"
        if pod and not pod.record.terms.open_network:
            text += "; its NetworkPolicy denies all traffic"
            if not self._lease.profile.enforces_network_policy:
                text += ", if the cluster enforces that"
            if asked.open_network:
                text += ", until the workspace is closed and opened again"
        return text
