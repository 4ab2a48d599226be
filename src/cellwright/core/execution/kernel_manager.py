"""Starts, adopts and stops a workspace's kernel."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import ValidationError

from cellwright.core.access.caller import SYSTEM
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.execution.dataflow import Dataflow, install_hooks
from cellwright.core.execution.message_router import MessageRouter
from cellwright.core.execution.spare_kernel import START_SECONDS, SpareKernel
from cellwright.core.journal import Journal
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.errors import Refusal
from cellwright.runtimes.api.kernel import Kernel
from cellwright.runtimes.api.launch import Launch, Progress
from cellwright.runtimes.api.packages import Environment
from cellwright.runtimes.code_bundle import GUEST_VERSION
from cellwright.runtimes.kernel.client import GuestFailed, KernelClient, KernelDied
from cellwright.store.records import Status
from cellwright.tasks import Subscribers


@dataclass(eq=False)
class KernelManager:
    """Holds the kernel's client, and records its start and end."""

    journal: Journal
    notebook: StoredNotebook
    machine: MachineLifecycle
    router: MessageRouter
    dataflow: Dataflow
    spare: SpareKernel

    def __post_init__(self) -> None:
        self._manifest = self.journal.manifest
        self._readiness: asyncio.Task[KernelClient] | None = None
        self.client: KernelClient | None = None
        # Whose code is running. They learn of a kernel's death from their run, and not as news.
        self.user = SYSTEM
        self.on_environment = Subscribers[Environment]()
        # Why a remote kernel's files are not watched. Empty if they are, and None if not known.
        self.watcher_failure: str | None = None

    @property
    def exists(self) -> bool:
        return self._readiness is not None

    @property
    def is_shared(self) -> bool:
        return self.machine.current.is_shared

    @property
    def ready_client(self) -> KernelClient | None:
        return self.client if self._readiness and self._readiness.done() else None

    async def ready(self, launch: Launch, progress: Progress) -> KernelClient:
        if self._readiness is None:
            self._readiness = asyncio.create_task(self._start(launch, progress))
        return await asyncio.shield(self._readiness)

    async def settled(self) -> None:
        """Wait for a start or an adoption that is under way, and begin none."""
        if self._readiness:
            await asyncio.shield(self._readiness)

    async def _start(self, launch: Launch, progress: Progress) -> KernelClient:
        try:
            spare = await self._take_spare(launch, progress)
            client = spare or KernelClient(
                await self.machine.current.start_kernel(launch, progress), self.router.receive
            )
            kernel = client.kernel
            try:
                async with asyncio.timeout(START_SECONDS):
                    if not spare:
                        await client.get_ready(launch.start_folder)
                        self.dataflow.forget()
                        await install_hooks(client)
                    if self.machine.current.remote and not self.is_shared:
                        self.watcher_failure = await self.dataflow.watch_from_within(client)
                    if folders := self._manifest.import_folders:
                        await client.ask("kernel.workspace_folder", "add_import_folders", *folders)
                    self.on_environment.notify(await self._show_layer(client))
                self._manifest.kernel = kernel.handle
                self._manifest.guest_version, self._manifest.open_files = GUEST_VERSION, []
                self._manifest.kernels_started += 1
                self.journal.set_status(Status.RUNNING, SYSTEM, "kernel.started")
            except BaseException as error:
                self._manifest.kernel = None
                await client.shut_down(politely=False)
                if isinstance(error, KernelDied | GuestFailed | TimeoutError):
                    raise _could_not_start(kernel, error) from error
                raise
        except Exception:
            self._readiness = None
            raise
        self._attach(client)
        return client

    async def _take_spare(self, launch: Launch, progress: Progress) -> KernelClient | None:
        if self._manifest.packages:
            self.give_up_spare()
        if client := await self.spare.take(self.machine.current, launch, progress):
            client.on_message = self.router.receive
            return client
        return None

    def give_up_spare(self) -> None:
        self.spare.give_up(self.machine.current)

    async def _show_layer(self, client: KernelClient) -> Environment:
        layer = self.machine.current.packages
        answer = await client.ask("kernel.package_path", "initialize", layer.path if layer else "")
        try:
            return Environment.model_validate(answer)
        except ValidationError:
            raise GuestFailed("its list of packages cannot be read") from None

    async def adopt(
        self, on_idle: Callable[[KernelClient], Awaitable[None]]
    ) -> asyncio.Task[KernelClient] | None:
        """Take over a kernel from an earlier daemon. The task ends once that kernel is idle."""
        if self._manifest.kernel is None:
            return None
        kernel = await self.machine.current.adopt_kernel(self._manifest.kernel)
        if kernel is None:
            self._forget(SYSTEM, "kernel.died", cause="it ended while no daemon was running")
            return None
        client = KernelClient(kernel, self.router.receive)
        self._attach(client)
        if self._manifest.guest_version != GUEST_VERSION:
            await self.stop(SYSTEM, "An earlier Cellwright had started it", politely=True)
            return None

        async def become_ready() -> KernelClient:
            await client.get_ready(self._manifest.start_folder)
            await on_idle(client)
            self.dataflow.forget()
            await install_hooks(client)
            await self.dataflow.look(client, is_shared=False)
            await self.router.widgets.recall(client)
            return client

        self._readiness = asyncio.create_task(become_ready())
        # The kernel may end first, with nobody waiting. Its death is recorded apart from this.
        self._readiness.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._readiness

    def _attach(self, client: KernelClient) -> None:
        def note_death(death: asyncio.Task[str]) -> None:
            if self.client is client and not death.cancelled():
                self._forget(self.user, "kernel.died", cause=death.result())

        self.client = client
        client.kernel.channel.prepare_with(self.router.prepare)
        client.death.add_done_callback(note_death)

    async def stop(self, actor: str, reason: str, politely: bool) -> None:
        self.give_up_spare()
        self._manifest.cells_to_rebuild = None
        client, readiness = self.client, self._readiness
        if client:
            self._forget(
                actor, "kernel.left" if self.is_shared else "kernel.stopped", reason=reason
            )
            await client.shut_down(politely)
        elif readiness:
            self._readiness = None
            readiness.cancel()
            await asyncio.wait([readiness])

    async def stop_idle(self, cells: dict[str, int], seconds: float) -> None:
        """Stops a kernel whose variables these cells will rebuild, before any other code runs."""
        if client := self.client:
            # A kernel in which nothing ran leaves an earlier one's cells due.
            self._manifest.cells_to_rebuild = cells or self._manifest.cells_to_rebuild
            self._forget(SYSTEM, "kernel.stopped", reason="It was not used", idle_seconds=seconds)
            await client.shut_down(politely=True)

    def _forget(self, actor: str, event_type: str, **data: object) -> None:
        self.client = self._readiness = self._manifest.kernel = None
        self.dataflow.forget()
        self.router.widgets.forget()

        def record() -> None:
            with self.notebook.changing(actor, reaches_file=False) as draft:
                draft.forget_kernel()
                self.journal.store.outputs.forget_display_ids(self.journal.id)
                self.journal.record(actor, event_type, **data)

        self.journal.write_or_defer(record)


def _could_not_start(kernel: Kernel, error: Exception) -> Refusal:
    cause = str(error) or f"no answer in {START_SECONDS} s"
    return Refusal(
        "runtime_unavailable", f"The kernel did not start ({cause}). {kernel.start_failure()}"
    )
