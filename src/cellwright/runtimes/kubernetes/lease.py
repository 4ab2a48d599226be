"""One workspace's hold on a pod: asking for it, and giving it back."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict

from pydantic import TypeAdapter

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Confinement, Handle, Progress
from cellwright.runtimes.api.machine import MachineEvents
from cellwright.runtimes.kubernetes import credentials, specs
from cellwright.runtimes.kubernetes.cluster import Cluster, Rejected
from cellwright.runtimes.kubernetes.credentials import Place
from cellwright.runtimes.kubernetes.exec_stream import ExecStream, PodRpc
from cellwright.runtimes.kubernetes.installation import Installation
from cellwright.runtimes.kubernetes.pod import Pod, PodRecord
from cellwright.runtimes.kubernetes.profile import Profile
from cellwright.runtimes.support.http import FIRST_CONTACT_SECONDS, Network
from cellwright.settings import Settings

# A pod past its disk limit is evicted with its files, so that limit is only a backstop to the
# budget. It leaves room for packages, a clean run and the cache.
_DISK_FACTOR, _SPARE_DISK_BYTES = 3, 10**9
_CLAIM = TypeAdapter(PodRecord)


def wishes_of(profile: Profile, settings: Settings) -> Handle:
    return {
        "profile": profile.model_dump(exclude_none=True),
        "network": {"variables": dict(settings.variables), "timeout": settings.remote_timeout},
        "orphan_timeout": settings.orphan_timeout,
    }


class Lease:
    owner: MachineEvents

    def __init__(self, workspace: str, handle: Handle, installation: Installation) -> None:
        self._workspace = workspace
        self._installation = installation
        self.wish({key: handle[key] for key in ("profile", "network", "orphan_timeout")})
        self.pod: Pod | None = None
        self.rpc = PodRpc(self.stream)
        if held := handle["pod"]:
            self._hold(self._cluster(Place(**held["place"])), _CLAIM.validate_python(held))

    def wish(self, wishes: Handle) -> None:
        self._wishes = wishes
        self.profile = Profile.model_validate(wishes["profile"])

    @property
    def handle(self) -> Handle:
        pod = self.pod
        held = pod and {**asdict(pod.claim), "place": asdict(pod.cluster.place)}
        return {**self._wishes, "pod": held}

    def stream(self) -> ExecStream:
        if self.pod is None:
            raise Refusal("runtime_lost", "The pod is gone. The next run gets a new one.")
        return self.pod.stream

    def _cluster(self, place: Place) -> Cluster:
        return self._installation.cluster(place, Network(**self._wishes["network"]))

    def _hold(self, cluster: Cluster, claim: PodRecord) -> Pod:
        self.pod = Pod(cluster, claim, self.profile, lambda: self.owner, self._lose)
        return self.pod

    def _forget(self) -> None:
        self.pod = None
        # A full disk must not hide the loss. The next daemon finds the pod gone.
        with suppress(Refusal):
            self.owner.save()

    def _lose(self, cause: str) -> None:
        self._forget()
        self.owner.lost(cause)

    def terms_for(self, asked: Confinement, seconds: float | None) -> specs.PodLimits:
        profile = self.profile
        budgeted = asked.file_bytes and _DISK_FACTOR * asked.file_bytes + _SPARE_DISK_BYTES
        return specs.PodLimits(
            open_network=asked.open_network or not asked.sandbox,
            memory_bytes=min(profile.memory, asked.memory_bytes or profile.memory),
            disk_bytes=min(filter(None, (profile.disk, budgeted)), default=None),
            seconds=min(profile.lifetime, seconds or profile.lifetime),
            orphan_timeout=self._wishes["orphan_timeout"],
        )

    async def obtain(self, terms: specs.PodLimits, progress: Progress) -> Pod:
        pod = self.pod or await self._ask_for(terms, progress)
        try:
            await pod.await_start(progress)
        except Refusal:
            if not pod.claim.has_started:
                with suppress(Refusal):
                    await self.give_back()
            raise
        if not pod.claim.has_started:
            assert pod.stream.welcome
            pod.claim.has_started, pod.claim.flaw = True, pod.stream.welcome.sandbox_failure
            self.owner.save()
            where = {"namespace": pod.cluster.place.namespace, "node": pod.node}
            self.owner.note("machine.acquired", name=pod.claim.name, **where)
        return pod

    async def _ask_for(self, terms: specs.PodLimits, progress: Progress) -> Pod:
        progress("asking the cluster for a pod")
        profile = self.profile
        named = profile.kubeconfig, profile.context, profile.namespace
        cluster = self._cluster(await asyncio.to_thread(credentials.settle, *named))
        cluster.use(Network(**self._wishes["network"]))
        policy = specs.network_policy(terms.open_network)
        await cluster.request(
            "POST", "networkpolicies", ["AlreadyExists"], FIRST_CONTACT_SECONDS, json=policy
        )
        self._installation.remember(cluster)
        name = specs.new_pod_name(self._workspace)
        pod = self._hold(cluster, PodRecord(name, time.time(), terms))
        self.owner.save()
        self.owner.note("machine.requested", name=name, image=profile.image)
        try:
            await pod.create(specs.pod(name, self._installation.label, profile, terms))
        except Rejected:
            self._forget()
            raise
        return pod

    async def give_back(self) -> None:
        if pod := self.pod:
            await pod.delete()
            if self.pod is pod:
                self._forget()
