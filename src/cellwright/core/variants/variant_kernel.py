"""A new kernel in an emptied room, which runs cells, loads cached ones and replays sources."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cellwright.core.execution.cell_cache import files_in, hash_of_environment, unmet_conditions
from cellwright.core.execution.dataflow import Dataflow, Report, install_hooks
from cellwright.core.execution.live_widgets import tell_of_captures
from cellwright.core.jobs.jobs import Job
from cellwright.core.publishing.project_context import LocalImports
from cellwright.core.publishing.room_client import ROOM_ANSWER_SECONDS, RoomClient
from cellwright.core.variants.places import Place
from cellwright.core.variants.shared_results import StoredResult
from cellwright.core.variants.starting_files import PrivateStart, ProjectStart
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX
from cellwright.guest.constants import TRACKING_KEY
from cellwright.notebook.cell import Cell
from cellwright.notebook.literals import for_json
from cellwright.notebook.trace import ResourceVersion
from cellwright.runtimes.api.files import CacheStaging, chunks_of
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.api.packages import Environment
from cellwright.runtimes.kernel.client import GuestFailed, KernelDied
from cellwright.runtimes.support.files import FilesBelow
from cellwright.text import encodable

_GUEST = "kernel.variant"
_TICK_SECONDS = 0.25
# In the room's folder, which is all that the daemon reaches. It is there only between cells.
_TRAY = f"{STAGED_PREFIX}tray"
_METRICS = TypeAdapter(dict[str, Any])


class OutOfTime(Exception):
    """A cell has passed its time limit."""


@dataclass
class VariantKernel:
    """One attempt's kernel. Its methods raise KernelDied and GuestFailed."""

    workspace: Workspace
    job: Job
    place: Place
    start: PrivateStart | ProjectStart
    time_limit: float

    def __post_init__(self) -> None:
        assert self.job.caller
        self._caller, room = self.job.caller, self.place.room
        self.staging = CacheStaging(
            f"{room.path}/tmp/cellwright-cache", FilesBelow(room.files, _TRAY)
        )
        self._held: dict[str, ResourceVersion] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        workspace, room, budget = self.workspace, self.place.room, self.workspace.budget
        await room.empty()
        launch = workspace.launcher.launch_for(self._caller, workspace.manifest.start_folder)
        kernel = await room.start_kernel(self.start.launch_in(self.place, launch), lambda _: None)
        self.client = RoomClient(kernel, self.place.packages, workspace.redactor)
        metered = [kernel.process] if kernel.process.is_metered else []
        budget.shells += metered
        try:
            await self._prepare()
            yield
        finally:
            budget.shells = [process for process in budget.shells if process not in metered]
            # Else the kernel would outlive an attempt that is cancelled just now.
            await asyncio.shield(self.client.end(politely=False))

    async def _prepare(self) -> None:
        client, place, manifest = self.client, self.place, self.workspace.manifest
        is_remote = place.machine.remote is not None
        imports = LocalImports(folders=manifest.import_folders).model_dump_json()
        try:
            async with asyncio.timeout(ROOM_ANSWER_SECONDS):
                await client.get_ready(manifest.start_folder)
                await client.load(_GUEST, "clean_run.folder_setup")
                await install_hooks(client)
                if is_remote:
                    await self.workspace.dataflow.watch_from_within(client)
                is_watched = await client.ask("watcher.watcher_client", "is_watched")
                found = await client.ask("kernel.package_path", "initialize", place.packages.path)
                python = Environment.model_validate(found).python
            self.environment = hash_of_environment(python, client.kernel.handle.get("variables"))
            self.placed = await self.start.place(place, bool(is_watched))
            async with asyncio.timeout(ROOM_ANSWER_SECONDS):
                await client.ask("clean_run.folder_setup", "arrange", json.dumps(self.placed.seen))
                root = manifest.root if manifest.in_place and not is_remote else ""
                await client.ask("clean_run.folder_setup", "redirect_imports", root, imports)
                if place.may_have_secrets:
                    await self.workspace.secrets.give(client, self._caller, is_remote)
        except (KernelDied, GuestFailed, TimeoutError, ValidationError) as error:
            raise Refusal(
                "runtime_unavailable",
                f"A variant's kernel did not start ({error or 'no answer'}). "
                f"{client.kernel.start_failure()}",
            ) from error

    async def execute(self, cell: Cell, **options: object) -> tuple[Message, Report]:
        """Sends a cell with these options for guest/dataflow/hooks.py."""
        key, client = uuid.uuid4().hex, self.client
        client.begin_cell(cell.id, key)
        await tell_of_captures(client.outputs.widgets, client)
        hash_key = self.workspace.journal.store.secrets.hash_key
        tracking = {"by": cell.id, "has_trace": True, "hash_key": hash_key, **options}
        request = asyncio.create_task(
            client.execute(
                key,
                encodable(cell.source),
                cell.id,
                counted=True,
                allow_input=False,
                metadata={TRACKING_KEY: tracking},
            )
        )
        try:
            await self._within_time_limit(request)
        finally:
            request.cancel()
        report = await Dataflow.report_of(client, key, reply := request.result())
        self._held |= report.before | report.held
        return self.workspace.redactor.redact_output(reply), report

    async def _within_time_limit(self, request: asyncio.Task[Message]) -> None:
        """Waits for the request. The time for which a budget has paused the run does not count."""
        left = self.time_limit
        while not request.done():
            if left <= 0:
                raise OutOfTime
            began = time.monotonic()
            await asyncio.wait([request], timeout=min(left, _TICK_SECONDS))
            left -= 0 if self.job.waits.action else time.monotonic() - began

    async def load(
        self, cell: Cell, results: list[StoredResult]
    ) -> tuple[StoredResult, Report] | None:
        """Loads the first of the results that was made from what this kernel has.

        If the report says that it is unusable, the kernel may have been given a part of it.
        """
        if files := json.dumps(sorted(files_in([one.entry for one in results]))) if results else "":
            await self.client.ask(_GUEST, "fetch", files)
            asked = {"is_shared": False, "files": json.loads(files), "put_back": {}}
            options = json.dumps({**asked, "ends_refresh": False})
            looked = await self.client.ask("dataflow.hooks", "look", options)
            self._held = Report.model_validate(looked).held
        for result in results:
            if unmet_conditions(result.entry, self._held) or (outputs := result.outputs()) is None:
                continue
            try:
                name = result.entry.id
                await self.place.put(f"{_TRAY}/{name}", name, partial(chunks_of, result.values))
            except OSError:
                continue
            finally:
                await self.clear_tray()
            path = f"{self.staging.path}/{result.entry.id}"
            _, report = await self.execute(
                cell, restore={"path": path, "sha256": result.entry.sha256}
            )
            if report.is_hit or report.unusable:
                self.client.outputs.put(cell.id, outputs)
                return result, report
        return None

    async def replay(self, cell: Cell) -> bool:
        assert cell.trace
        offer = await self.workspace.sources.offer(self.client, cell.trace, self.staging)
        await self.clear_tray()
        if isinstance(offer, str):
            return False
        reply, report = await self.execute(cell, replay=offer.options)
        if reply.get("ename") == "OSError":
            cause = f"There is no room to replay the snapshot of {cell.id}."
            raise Refusal("runtime_unavailable", f"{cause} Free some, then try again.")
        return report.is_hit

    async def hand_out(self, name: str) -> bool:
        """Puts a new entry in the tray. Returns whether its values hold a path in this room."""
        return bool(await self.client.ask(_GUEST, "hand_out", self.staging.path, _TRAY, name))

    async def clear_tray(self) -> None:
        """Moves what is in the tray to the staging folder, in place of what was there."""
        await self.client.ask(_GUEST, "take_in", _TRAY, self.staging.path)

    async def metrics(self, names: list[str]) -> dict[str, Any]:
        asking = asyncio.create_task(self.client.ask(_GUEST, "metrics", json.dumps(names)))
        try:
            await self._within_time_limit(asking)
        finally:
            asking.cancel()
        return _METRICS.validate_python(for_json(asking.result()))
