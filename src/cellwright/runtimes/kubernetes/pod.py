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
from cellwright.runtimes.code_bundle import script
from cellwright.runtimes.kubernetes import conditions, specs
from cellwright.runtimes.kubernetes.cluster import Cluster, ClusterRejected, Resource
from cellwright.runtimes.kubernetes.exec_stream import ExecStream
from cellwright.runtimes.kubernetes.profile import PodProfile
from cellwright.tasks import in_background, pauses
from cellwright.text import duration

# How long to wait for a deletion. Until then, the node and quota have no room for the next pod.
_DELETION_SECONDS = 10
_REMOVAL_ATTEMPTS = 20


@dataclass
class PodRecord:
    """A pod that we have, or may have. It is stored, by these keys, before it is requested."""

    name: str
    since: float
    terms: specs.PodLimits
    has_started: bool = False
    # Why Landlock cannot be used there, if it cannot.
    flaw: str | None = None


@dataclass(eq=False)
class Pod:
    """Watches one pod's status, and keeps an exec stream to its worker."""

    cluster: Cluster
    record: PodRecord
    profile: PodProfile
    events: Callable[[], MachineEvents]
    on_loss: Callable[[str], None]

    def __post_init__(self) -> None:
        self._seen: Resource | None = None
        self._endings: int | None = None
        self._problem: Refusal | None = None
        self._changed = asyncio.Event()
        self._creation: asyncio.Task[object] | None = None
        self._watching: asyncio.Task[None] | None = None
        self._is_deleting = False
        self.has_replaced_worker = False
        self.stream = self._new_stream()

    @property
    def node(self) -> str | None:
        return (self._seen and self._seen["spec"].get("nodeName")) or None

    @property
    def warning(self) -> str | None:
        if not (outage := self.stream.outage) or not self.record.has_started:
            return None
        if self._seen and conditions.is_node_silent(self._seen):
            return (
                f"The pod's node {self.node} does not answer. Cellwright reconnects if it comes "
                "back before Kubernetes gives it up, usually in 5 min."
            )
        return f"{outage.message} Code that was running goes on, and Cellwright reconnects."

    async def _exec(self, *arguments: str) -> ClientConnection:
        entry = script("runtimes.worker.pod.exec_entry")
        command = [self.profile.python, "-I", "-S", "-c", entry, *arguments]
        return await self.cluster.execute(self.record.name, specs.CONTAINER, command)

    async def _replace_worker(self) -> None:
        """Restarts the container, which keeps the pod's files and loses its variables."""
        before, self.has_replaced_worker = self._endings, True
        async with asyncio.timeout(self.cluster.outage_seconds), await self._exec("stop"):
            # Or the watch could take this ending for that of the next worker.
            while self._endings == before:
                self._changed.clear()
                await self._changed.wait()
        self.events().note("machine.restarted", cause="had another version's worker")

    def _new_stream(self) -> ExecStream:
        stream = ExecStream(self._exec, self._replace_worker, self.cluster.outage_seconds)
        stream.on_drop = lambda: self.events().note("machine.disconnected")
        stream.on_return = lambda: self.events().note("machine.reconnected")
        return stream

    async def create(self, spec: Resource) -> None:
        """Creates the pod. It is shielded from cancellation, or it could appear after deletion."""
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
                async with aclosing(self.cluster.follow_pod(self.record.name)) as changes:
                    async for pod in changes:
                        self._problem = None
                        if not self._on_change(pod):
                            return
            except Refusal as refusal:
                self._problem = refusal
                self._changed.set()
            waits = pauses() if time.monotonic() - began > 10 else waits
            await asyncio.sleep(next(waits))

    def _on_change(self, pod: Resource | None) -> bool:
        """Gives False once there is nothing more to watch."""
        self._changed.set()
        if self._is_deleting:
            return pod is not None
        if cause := conditions.loss_cause(pod) if pod else conditions.DELETED:
            self.on_loss(cause)
            self.stream.end(Refusal("runtime_lost", f"{cause}. The next run gets a new one."))
            in_background(remove(self.cluster, self.record.name))
            return False
        assert pod
        self._seen, before, self._endings = pod, self._endings, conditions.endings(pod)
        if before is not None and self._endings > before and self.stream.welcome:
            for_memory = conditions.ran_out_of_memory(pod)
            why = "ran out of memory" if for_memory else "ended"
            text = f"The pod's container {why}, and starts again with its files. Try again."
            ended, self.stream = self.stream, self._new_stream()
            ended.end(Refusal("runtime_unavailable", text), for_memory)
            self.events().note("machine.restarted", cause=why)
        if conditions.is_running(pod):
            self.stream.open()
        return True

    async def await_start(self, progress: Progress) -> None:
        """Waits for the worker, even if the pod is unschedulable, as a node may be on its way."""
        self.watch()
        limit = self.profile.start_timeout
        deadline = time.monotonic() + limit
        while not (self.stream.welcome or self.stream.ended.done()):
            self._changed.clear()
            pending = self._seen and conditions.pending_reason(self._seen, self.profile.image)
            is_running = self._seen and conditions.is_running(self._seen)
            problem = self.stream.failure if is_running else self._problem
            if isinstance(self._problem, ClusterRejected):
                raise self._problem
            if pending and pending.is_final and not self.record.has_started:
                raise Refusal("runtime_unavailable", pending.message)
            if time.monotonic() > deadline:
                cause = problem or (pending.message if pending else "The cluster did not answer.")
                raise Refusal("runtime_unavailable", f"After {duration(limit)}: {cause}")
            progress("connecting to the pod" if is_running or not pending else pending.phase)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await (self.stream.ready() if is_running else self._changed.wait())
        await self.stream.ready()

    async def delete(self) -> None:
        if self._creation:
            await asyncio.wait([self._creation])
        self._is_deleting = True
        try:
            found = await self.cluster.request("DELETE", f"pods/{self.record.name}", ["NotFound"])
        except BaseException:
            self._is_deleting = False
            raise
        self.stream.end(
            Refusal("runtime_lost", "The pod is released. The next run gets a new one.")
        )
        self.watch()
        assert self._watching
        try:
            if found and not (await asyncio.wait([self._watching], timeout=_DELETION_SECONDS))[0]:
                in_background(remove(self.cluster, self.record.name))
        finally:
            self._watching.cancel()


async def remove(cluster: Cluster, name: str) -> None:
    """Force-deletes a pod, as a lost node never confirms. The next start removes what is left."""
    for _ in range(_REMOVAL_ATTEMPTS):
        with suppress(Refusal):
            at_once = {"gracePeriodSeconds": 0}
            await cluster.request("DELETE", f"pods/{name}", ["NotFound"], params=at_once)
            return
        await asyncio.sleep(cluster.outage_seconds)
