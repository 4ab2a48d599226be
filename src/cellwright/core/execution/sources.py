"""Decides which cells are sources, keeps their snapshots, and offers those for a replay."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.artifacts.snapshot_files import SnapshotFiles
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.execution.dataflow import Report
from cellwright.core.jobs.jobs import Job
from cellwright.core.journal import Journal
from cellwright.core.machines.download_cache import DownloadCache
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.core.project.authorship import TICK_SECONDS
from cellwright.errors import Refusal
from cellwright.notebook.cell import Cell
from cellwright.notebook.snapshot import LIVE, NO_SOURCE, SourceSnapshot
from cellwright.notebook.trace import ResourceVersion, Trace, is_variable
from cellwright.runtimes.api.files import CacheStaging
from cellwright.runtimes.api.sandbox import Guarantee
from cellwright.runtimes.kernel.client import GuestFailed, KernelClient, KernelDied
from cellwright.store.records import Execution, RunStatus
from cellwright.text import age, size, some

_log = logging.getLogger(__name__)
_STAGED = TypeAdapter(dict[str, str])
_COPY_SECONDS = 600
_MOST_HOSTS = 200
_UNKNOWN_HOST = "download-cache"


@dataclass(frozen=True)
class ReplayOffer:
    """A snapshot whose files have been put where the kernel can read them."""

    # For guest/dataflow/source_cells/replay.py.
    options: dict[str, Any]
    staged: list[str]


class Sources:
    """The snapshots of one workspace's cells."""

    def __init__(
        self,
        journal: Journal,
        notebook: StoredNotebook,
        machine: MachineLifecycle,
        files: SnapshotFiles,
        download_cache: DownloadCache,
    ) -> None:
        self._document, self._machine = notebook.document, machine
        self._journal, self._manifest = journal, journal.manifest
        self._download_cache = download_cache
        self.files = files
        self._copies: set[asyncio.Task[str | None]] = set()

    def _staging(self) -> CacheStaging | None:
        machine = self._machine.current
        return machine.cache() if machine.cache else None

    def note_hosts(self, execution: Execution, report: Report) -> None:
        """Takes the kernel's word for them, where no sandbox stands before the network."""
        is_open = (self._manifest.confinement or {}).get("open_network", True)
        if is_open or not self._machine.current.gives(Guarantee.NETWORK_ISOLATION):
            execution.hosts = report.hosts[:_MOST_HOSTS]

    def _origin_of(self, place: str, written: float) -> tuple[list[str], float] | None:
        """From where a file in the home folder was downloaded, and when, if it was."""
        if kept := self._download_cache.origin_of(place.removeprefix("~/")):
            return kept.hosts or [_UNKNOWN_HOST], kept.time
        store = self._journal.store
        during = store.executions_during(self._manifest.id, written, written + TICK_SECONDS)
        return next(((one.hosts, one.started) for _, one in during if one.hosts), None)

    def _origin(
        self, cell: Cell, report: Report, hosts: list[str]
    ) -> tuple[SourceSnapshot, list[str]]:
        """Where a run got data, and its downloads. Neither hosts nor secrets if it is no source."""
        assert report.trace
        has_connected, through = bool(hosts), []
        hosts, secrets, moment = [*hosts], [*report.secrets], time.time()
        step = self._document.index_of(cell)
        flow = self._document.flow_to(step)
        # What comes through another source's connection or secret is from there too.
        for resource in report.trace.reads if flow.sources else ():
            provider = flow.provider(resource, step)
            earlier = flow.sources.get(provider.step) if provider else None
            if earlier and earlier.left_out.get(resource) in LIVE:
                hosts += earlier.hosts
                secrets += earlier.secrets
                if earlier.left_out[resource] == "secret" and not has_connected:
                    through.append(resource)
        above = (one for at, one in flow.sources.items() if at < step)
        given = {place for one in above if report.downloads for place in (*one.files, *one.links)}
        found = {p: self._origin_of(p, at) for p, at in report.downloads.items() if p not in given}
        downloads = {place: origin for place, origin in found.items() if origin}
        if downloads and not hosts:
            moment = min(fetched for _, fetched in downloads.values())
        hosts += [host for origins, _ in downloads.values() for host in origins]
        # `verify --refetch` needs all that it read.
        secrets += report.trace.secrets if hosts else ()
        origin = SourceSnapshot(
            hosts=sorted({*hosts}), secrets=sorted({*secrets}), time=moment, through=sorted(through)
        )
        return origin, list(downloads)

    async def take(
        self, job: Job, client: KernelClient, cell: Cell, report: Report, status: RunStatus
    ) -> SourceSnapshot | None:
        """The snapshot of the run that has just ended, if the cell is a source."""
        if not report.trace or cell.has_tag(NO_SOURCE) or cell.id not in self._document.by_id:
            return None
        hosts = job.run.executions[-1].hosts
        try:
            origin, downloads = self._origin(self._document.cell(cell.id), report, hosts)
        except ValidationError:
            return None
        if not (origin.hosts or origin.secrets):
            return None
        problem = "this runtime keeps no snapshots"
        if status != "ok":
            problem = "it did not run to its end"
        elif staging := self._staging():
            job.set_phase(f"keeping what {cell.id} brought in")
            try:
                return await self._capture(job, client, staging, cell, report, origin, downloads)
            except (KernelDied, GuestFailed, ValidationError, Refusal) as error:
                problem = str(error).partition("\n")[0][:300]
        return origin.model_copy(update={"problem": problem})

    async def _capture(
        self,
        job: Job,
        client: KernelClient,
        staging: CacheStaging,
        cell: Cell,
        report: Report,
        origin: SourceSnapshot,
        downloads: list[str],
    ) -> SourceSnapshot:
        assert job.caller
        assert report.trace
        disk = job.caller.policy.budget.max_disk_bytes
        room = min(limits.SOURCE_BYTES, disk // 4 if disk else limits.SOURCE_BYTES)
        options = {"prefix": f"{staging.path}/{uuid.uuid4().hex}", "room": room}
        await client.load("dataflow.source_cells.capture")
        asked = json.dumps({**options, "downloads": downloads})
        answer = await client.ask("dataflow.source_cells.capture", "take", asked)
        if not isinstance(answer, dict):
            raise GuestFailed(str(answer))
        read = (r for r, had in report.trace.reads.items() if had.hash not in (None, "folder"))
        paths = [r[5:] for r in read if r.startswith("file:") and not r.startswith("file:/")]
        is_secret = file_rules(job.caller).is_secret
        fields = origin.model_dump(include={"hosts", "secrets", "time", "through"})
        fields["inputs"] = [path for path in paths if not is_secret(path)]
        fields["secret_inputs"] = list(filter(is_secret, paths))
        snapshot = SourceSnapshot.model_validate({**answer, **fields})
        staged = _STAGED.validate_python(answer.get("staged"))
        task = asyncio.create_task(self._copy(job.caller, staging, cell.id, snapshot, staged))
        self._copies.add(task)
        task.add_done_callback(self._copies.remove)
        if self._machine.current.remote is None:
            await asyncio.wait([task])
            if not task.cancelled() and (problem := task.result()):
                return origin.model_copy(update={"problem": problem})
        return snapshot

    async def _copy(
        self,
        caller: Caller,
        staging: CacheStaging,
        cell_id: str,
        snapshot: SourceSnapshot,
        staged: Mapping[str, str],
    ) -> str | None:
        """Returns why the files were not kept, if they were not."""
        problem = None
        try:
            await self.files.add(caller, cell_id, snapshot, lambda n: staging.files.read(staged[n]))
        except (Refusal, OSError, KeyError) as error:
            _log.warning("The snapshot of %s was not kept: %s", cell_id, error)
            problem = f"it could not be stored ({str(error).rstrip('.')})"
        await self._remove(staging, list(staged.values()))
        return problem

    async def _remove(self, staging: CacheStaging, names: list[str]) -> None:
        with suppress(Refusal):
            for name in names:
                await staging.files.remove(name)

    async def finish_copies(self) -> None:
        if self._copies:
            await asyncio.wait(self._copies, timeout=_COPY_SECONDS)

    def give_up_copies(self) -> None:
        for task in self._copies:
            task.cancel()

    async def offer(
        self, client: KernelClient, trace: Trace, staging: CacheStaging | None = None
    ) -> ReplayOffer | str:
        """Stages the snapshot's files, or says in a clause why the cell has to run."""
        snapshot, staging = trace.snapshot, staging or self._staging()
        assert snapshot
        await self.finish_copies()
        if staging is None or (kept := self.files.find(snapshot)) is None:
            return "its snapshot is gone"
        await client.load("dataflow.source_cells.replay")
        hashes = {p: snapshot.contents[file.name].sha256 for p, file in snapshot.files.items()}
        present = await client.ask("dataflow.source_cells.replay", "in_place", json.dumps(hashes))
        unneeded = {file.name for place, file in snapshot.files.items() if place in present}
        prefix = uuid.uuid4().hex
        staged = {n: f"{prefix}.{at}" for at, n in enumerate(kept) if n not in unneeded}
        try:
            for name, place in staged.items():
                await staging.files.write(place, self.files.read(kept[name]))
        except Refusal as refusal:
            await self._remove(staging, list(staged.values()))
            if self.files.find(snapshot) is None:
                return f"its snapshot could not be brought ({refusal.message})"
            # Asking the server instead would change the data for a passing cause.
            cause = f"The snapshot of {snapshot.origin} could not be replayed. {refusal.message}"
            raise Refusal(refusal.code, cause) from refusal
        stored = {name: f"{staging.path}/{place}" for name, place in staged.items()}
        options = {
            "snapshot": {**snapshot.model_dump(), "stored": stored},
            "writes": {resource: write.hash for resource, write in trace.writes.items()},
        }
        return ReplayOffer(options, list(staged.values()))

    async def withdraw(self, offer: ReplayOffer) -> None:
        if staging := self._staging():
            await self._remove(staging, offer.staged)

    def replayed_trace(self, cell: Cell, recorded: Trace) -> Trace:
        """The recorded trace, with what it read as the cells above now provide it."""
        if (current := self._document.by_id.get(cell.id)) is None:
            return recorded
        step = self._document.index_of(current)
        flow = self._document.flow_to(step)

        def provided(versions: dict[str, ResourceVersion]) -> dict[str, ResourceVersion]:
            found = ((r, had, flow.provider(r, step)) for r, had in versions.items())
            return {r: p.version if p and p.hash == had.hash else had for r, had, p in found}

        now = {"reads": provided(recorded.reads), "around": provided(recorded.around)}
        return recorded.model_copy(update=now)


def remark_on_run(snapshot: SourceSnapshot, earlier: SourceSnapshot | None) -> str:
    """What the reply says of a source that has run."""
    if snapshot.problem:
        return f"No snapshot is kept of what it got from {snapshot.origin}, as {snapshot.problem}."
    if snapshot.hosts and snapshot.through:
        return (
            f"Source, as no snapshot holds the credentials in {some(snapshot.through)}: publishing "
            "will replay this cell too. To have it proved, take plain data out where it is fetched."
        )
    if not (snapshot.hosts and snapshot.contents):
        return ""
    if earlier and earlier.contents == snapshot.contents:
        return f"{snapshot.origin} gave the same data as {age(earlier.time)}."
    return (
        f"Source: what it got from {snapshot.origin} is kept ({size(snapshot.size)}), and "
        "publishing will replay that. Compute results in other cells."
    )


def remark_on_replay(cell: Cell, snapshot: SourceSnapshot) -> str:
    left_out = snapshot.left_out.items()
    lacking = some([name for name, why in left_out if is_variable(name) and why != "state"])
    return (
        f"Replayed from its snapshot of {snapshot.origin}, taken {age(snapshot.time)}"
        f"{f', without {lacking}' if lacking else ''}. "
        f'run_cells(cells=["{cell.id}"]) runs it for real.'
    )
