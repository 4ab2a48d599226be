"""One pod, from the request for it to its end."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from websockets.asyncio.client import ClientConnection

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.api.machine import MachineEvents
from cellwright.runtimes.kernel.code_bundle import script
from cellwright.runtimes.kubernetes import conditions, specs
from cellwright.runtimes.kubernetes.cluster import Cluster, Rejected, Resource
from cellwright.runtimes.kubernetes.exec_stream import ExecStream
from cellwright.runtimes.kubernetes.profile import Profile
from cellwright.tasks import in_background, pauses
from cellwright.text import duration

# Until it is gone, its node and the quota have no room for the next one.
_DELETION_SECONDS = 10
_REMOVAL_ATTEMPTS = 20


@dataclass
class PodRecord:
    """A pod that we have, or may have. It is on disk before the pod is asked for."""

    name: str
    since: float
    terms: specs.PodLimits
    has_started: bool = False
    # Why Landlock cannot be used there, if it cannot.
    flaw: str | None = None


class Pod:
    def __init__(
        self,
        cluster: Cluster,
        claim: PodRecord,
        profile: Profile,
        owner: Callable[[], MachineEvents],
        on_loss: Callable[[str], None],
    ) -> None:
        self.cluster = cluster
        self.claim = claim
        self._profile = profile
        self._owner = owner
        self._on_loss = on_loss
        self._seen: Resource | None = None
        self._endings: int | None = None
        self._problem: Refusal | None = None
        self._changed = asyncio.Event()
        self._creation: asyncio.Task[object] | None = None
        self._watching: asyncio.Task[None] | None = None
        self._is_leaving = False
        self.stream = self._new_stream()

    @property
    def node(self) -> str | None:
        return (self._seen and self._seen["spec"].get("nodeName")) or None

    @property
    def warning(self) -> str | None:
        if not (outage := self.stream.outage) or not self.claim.has_started:
            return None
        if self._seen and conditions.is_out_of_touch(self._seen):
            return (
                f"The pod's node {self.node} does not answer. Cellwright reconnects if it comes "
                "back before Kubernetes gives it up, usually in 5 min."
            )
        return f"{outage.message} Code that was running goes on, and Cellwright reconnects."

    async def _exec(self, *arguments: str) -> ClientConnection:
        entry = script("runtimes.worker.pod.exec_entry")
        command = [self._profile.python, "-I", "-S", "-c", entry, *arguments]
        return await self.cluster.execute(self.claim.name, specs.CONTAINER, command)

    async def _replace_worker(self) -> None:
        """By a restart of the container, which keeps the pod's files and loses its variables."""
        before = self._endings
        async with asyncio.timeout(self.cluster.patience), await self._exec("stop"):
            # Or the watch could take this ending for that of the next worker.
            while self._endings == before:
                self._changed.clear()
                await self._changed.wait()
        self._owner().note("machine.restarted", cause="another version of Cellwright had set it up")

    def _new_stream(self) -> ExecStream:
        stream = ExecStream(self._exec, self._replace_worker, self.cluster.patience)
        stream.on_drop = lambda: self._owner().note("machine.disconnected")
        stream.on_return = lambda: self._owner().note("machine.reconnected")
        return stream

    async def create(self, spec: Resource) -> None:
        """It is not called off half way, or the pod could appear after its deletion."""
        asking = self.cluster.request("POST", "pods", accept=["AlreadyExists"], json=spec)
        self._creation = asyncio.create_task(asking)
        self._creation.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._creation)

    def watch(self) -> None:
        if self._watching is None:
            self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        waits = pauses()
        while True:
            began = time.monotonic()
            try:
                async with aclosing(self.cluster.follow_pod(self.claim.name)) as changes:
                    async for pod in changes:
                        self._problem = None
                        if not self._take_note(pod):
                            return
            except Refusal as refusal:
                self._problem = refusal
                self._changed.set()
            waits = pauses() if time.monotonic() - began > 10 else waits
            await asyncio.sleep(next(waits))

    def _take_note(self, pod: Resource | None) -> bool:
        """False once there is nothing more to watch."""
        self._changed.set()
        if self._is_leaving:
            return pod is not None
        if cause := conditions.loss_of(pod) if pod else conditions.DELETED:
            self._on_loss(cause)
            self.stream.end(Refusal("runtime_lost", f"{cause}. The next run gets a new one."))
            in_background(remove(self.cluster, self.claim.name))
            return False
        assert pod
        self._seen, before, self._endings = pod, self._endings, conditions.endings(pod)
        if before is not None and self._endings > before and self.stream.welcome:
            for_memory = conditions.ran_out_of_memory(pod)
            why = "ran out of memory" if for_memory else "ended"
            text = f"The pod's container {why}, and starts again with its files. Try again."
            ended, self.stream = self.stream, self._new_stream()
            ended.end(Refusal("runtime_unavailable", text), for_memory)
            self._owner().note("machine.restarted", cause=why)
        if conditions.is_running(pod):
            self.stream.open()
        return True

    async def await_start(self, progress: Progress) -> None:
        """An unschedulable pod is waited for, as the cluster may be adding a node."""
        self.watch()
        limit = self._profile.start_timeout
        deadline = time.monotonic() + limit
        while not (self.stream.welcome or self.stream.ended.done()):
            self._changed.clear()
            wait = self._seen and conditions.wait_of(self._seen, self._profile.image)
            is_running = self._seen and conditions.is_running(self._seen)
            problem = self.stream.failure if is_running else self._problem
            if isinstance(self._problem, Rejected):
                raise self._problem
            if wait and wait.is_hopeless and not self.claim.has_started:
                raise Refusal("runtime_unavailable", wait.complaint)
            if time.monotonic() > deadline:
                complaint = problem or (wait.complaint if wait else "The cluster did not answer.")
                raise Refusal("runtime_unavailable", f"After {duration(limit)}: {complaint}")
            progress("connecting to the pod" if is_running or not wait else wait.phase)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await (self.stream.ready() if is_running else self._changed.wait())
        await self.stream.ready()

    async def delete(self) -> None:
        if self._creation:
            await asyncio.wait([self._creation])
        self._is_leaving = True
        try:
            found = await self.cluster.request("DELETE", f"pods/{self.claim.name}", ["NotFound"])
        except BaseException:
            self._is_leaving = False
            raise
        self.stream.end(
            Refusal("runtime_lost", "The pod is released. The next run gets a new one.")
        )
        self.watch()
        assert self._watching
        try:
            if found and not (await asyncio.wait([self._watching], timeout=_DELETION_SECONDS))[0]:
                in_background(remove(self.cluster, self.claim.name))
        finally:
            self._watching.cancel()


async def remove(cluster: Cluster, name: str) -> None:
    """At once, as a lost node would never confirm it. What is left goes at the next start."""
    for _ in range(_REMOVAL_ATTEMPTS):
        with suppress(Refusal):
            at_once = {"gracePeriodSeconds": 0}
            await cluster.request("DELETE", f"pods/{name}", ["NotFound"], params=at_once)
            return
        await asyncio.sleep(cluster.patience)
