"""One cell or piece of scratch code, from its request to its stored outcome."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.execution.cell_cache import CacheOffer, CellCache, files_in
from cellwright.core.execution.dataflow import Dataflow, Report
from cellwright.core.execution.failure import read_failure
from cellwright.core.execution.kernel_manager import KernelManager
from cellwright.core.execution.live_widgets import tell_of_captures
from cellwright.core.execution.message_router import MessageRouter
from cellwright.core.execution.missing_modules import package_hint
from cellwright.core.execution.sources import Sources, remark_on_replay, remark_on_run
from cellwright.core.execution.stale_runs import StaleRun
from cellwright.core.execution.stdin import StdinRouter
from cellwright.core.execution.timeouts import supervise
from cellwright.core.jobs.jobs import Job
from cellwright.core.jobs.output_recorder import Recorder
from cellwright.core.journal import Journal
from cellwright.core.project.changes import ProjectChanges
from cellwright.guest.constants import CALLBACK, TRACKING_KEY
from cellwright.notebook.cell import Cell, State
from cellwright.notebook.outputs import Output
from cellwright.notebook.planning import NamespaceSetup, can_be_replayed
from cellwright.notebook.static_analysis import predict
from cellwright.notebook.trace import SCRATCH
from cellwright.redaction import Redactor
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.kernel.client import GuestFailed, KernelClient, KernelDied
from cellwright.store.records import Execution, RunStatus
from cellwright.text import encodable, some

GUEST_SECONDS = 10
_LEAST_OUTPUT_BYTES = 3 * limits.MB


@dataclass(frozen=True)
class RunSpec:
    """What a run is to do, fixed when it is queued: no unseen code is run."""

    caller: Caller
    # Scratch code is a cell that is not in the notebook.
    cells: Sequence[Cell] = ()
    time_limit: float = 0
    allow_input: bool = True
    uses_cache: bool = False
    # If set, `cells` is only the first plan.
    refresh: StaleRun | None = None


@dataclass(frozen=True)
class CellRun:
    """One cell of a job, and the kernel that it is to run in."""

    job: Job
    client: KernelClient
    cell: Cell
    spec: RunSpec
    set_up: NamespaceSetup | None = None
    # What a person's browser says to a widget. The cell is then the code that delivers it.
    widget_message: Message | None = None


@dataclass(frozen=True)
class Executor:
    """Runs one cell, or loads it from the cache or a snapshot, and stores the outcome."""

    journal: Journal
    notebook: StoredNotebook
    kernel: KernelManager
    router: MessageRouter
    stdin: StdinRouter
    redactor: Redactor
    dataflow: Dataflow
    cache: CellCache
    sources: Sources
    changes: ProjectChanges
    # How to get the first of these files that the workspace lacks, and could have.
    import_hint: Callable[[Caller | None, list[str]], Awaitable[str | None]]

    async def execute(self, cell_run: CellRun) -> RunStatus:
        job, cell, spec = cell_run.job, cell_run.cell, cell_run.spec
        is_cell = job.run.kind == "cells"
        if (comms := self.router.widgets.comms).has_unsent:
            await job.unless_stopped(tell_of_captures(comms, cell_run.client))
        options = {
            "by": cell.id if is_cell else CALLBACK if cell_run.widget_message else SCRATCH,
            "widget_message": cell_run.widget_message,
            "has_trace": is_cell,
            "guard": self.changes.guard_for_hooks,
            "is_shared": self.kernel.is_shared,
            "hash_key": self.journal.store.secrets.hash_key,
            "refresh": cell_run.set_up and asdict(cell_run.set_up),
        }
        offer: CacheOffer | str = ""
        recorded = self.notebook.document.by_id.get(cell.id, cell).trace
        earlier = recorded.snapshot if recorded else None
        if earlier and earlier.hosts and spec.refresh and cell.id in self.notebook.document.by_id:
            if (why_not := await self._replay(cell_run, options, spec.refresh)) is None:
                return job.run.executions[-1].status
            offer = why_not and f"It ran for real, as {self.redactor.redact(why_not)}."
        elif is_cell and spec.uses_cache and not earlier:
            offer = await self._find_offer(cell_run)
        if isinstance(offer, CacheOffer):
            offer = await self._restore(cell_run, options, offer)
            if job.run.executions[-1].ended:
                return job.run.executions[-1].status
            job.run.executions.pop()
        keep = self.cache.write_options(spec.caller, cell, spec.time_limit) if is_cell else None
        execution = self._begin(cell_run)
        status, reply, report = await self._send(cell_run, {**options, "keep": keep})
        if status == "error" and cell.has_tag("raises-exception"):
            status, execution.remark = "ok", "It raised, as its tag expects."
        if reply and reply.get("status") != "ok":
            await self._explain(job, cell_run.client, execution)
        reason = report.not_cacheable
        not_cached = reason and f"Not cached, as {self.redactor.redact(reason)}."
        remark = offer or not_cached
        snapshot = None
        self.sources.note_hosts(execution, report)
        if is_cell and report.trace:
            snapshot = await self.sources.take(job, cell_run.client, cell, report, status)
            if snapshot:
                # A secret such as PGHOST may be the host's name.
                hosts = self.redactor.redact(snapshot.hosts)
                snapshot = snapshot.model_copy(update={"hosts": hosts})
            report.trace = report.trace.model_copy(update={"snapshot": snapshot})
        if snapshot:
            remarks = offer, remark_on_run(snapshot, earlier) if status == "ok" else ""
            remark = self.redactor.redact(" ".join(filter(None, remarks)))
        self.conclude(job, status, status == "ok", reply, report, cell.source, remark)
        if keep and report.entry and report.trace and status == "ok" and not snapshot:
            kept = str(keep["path"]), report.entry, execution.key, report.trace.seconds
            self.cache.keep(spec.caller, cell, *kept)
        return status

    async def _replay(
        self, cell_run: CellRun, options: dict[str, Any], refresh: StaleRun
    ) -> str | None:
        """Replays a source. If it has to run instead, returns what is worth saying, as a clause."""
        job, cell = cell_run.job, self.notebook.document.cell(cell_run.cell.id)
        assert cell.trace
        assert cell.trace.snapshot
        if not refresh.replays(cell.id):
            is_current = can_be_replayed(cell, bool(self.notebook.document.cause_of(cell.id)))
            reason = refresh.not_replayed.get(cell.id) or cell.trace.snapshot.obstacle
            return (is_current and cell_run.spec.uses_cache and reason) or ""
        job.set_phase(f"replaying {cell.id}")
        offer = await job.unless_stopped(self.sources.offer(cell_run.client, cell.trace))
        if isinstance(offer, str):
            return refresh.rule_out_replay(cell.id, offer)
        outputs = list(self.journal.store.outputs.each(cell.outputs_key))
        trace = self.sources.replayed_trace(cell, cell.trace)
        # A replay that is cut short must leave the cell its snapshot, which cannot be made again.
        execution = self._begin(cell_run, takes_cell=False)
        status, reply, report = await self._send(cell_run, options | {"replay": offer.options})
        await self.sources.withdraw(offer)
        if status == "ok" and not report.is_hit:
            self.dataflow.note_changes(report.before | report.held)
            job.run.executions.pop()
            return refresh.rule_out_replay(cell.id, report.unusable or "its replay failed")
        remark = ""
        if status == "ok":
            self._show_again(job, outputs, reply)
            execution.is_replayed, report.trace = True, trace
            remark = self.redactor.redact(remark_on_replay(cell, cell.trace.snapshot))
        elif reply and reply.get("status") != "ok":
            await self._explain(job, cell_run.client, execution)
        replayed = cell if status == "ok" else None
        self.conclude(job, status, status == "ok", reply, report, cell.source, remark, replayed)
        return None

    def _show_again(self, job: Job, outputs: list[Output], reply: Message) -> None:
        assert job.recorder
        for output in outputs:
            counted = {**output, "execution_count": reply.get("execution_count")}
            job.recorder.apply(output["output_type"], counted)

    async def _find_offer(self, cell_run: CellRun) -> CacheOffer | str:
        job, cell, set_up = cell_run.job, cell_run.cell, cell_run.set_up
        caller = cell_run.spec.caller
        if self.cache.is_copying(cell):
            job.set_phase(f"copying {cell.id}'s cached result")
            await job.unless_stopped(self.cache.finish_copies(cell))
        if not (entries := self.cache.candidates(caller, cell)):
            return ""
        if self._is_read_through_history(cell):
            return ""
        if files := files_in(entries):
            await job.unless_stopped(self.dataflow.look(cell_run.client, False, files))
        held = {**self.dataflow.held, **(set_up.put_back if set_up else {})}
        for resource in set_up.hide if set_up else ():
            held.pop(resource, None)
        current = self.notebook.document.by_id.get(cell.id, cell)
        if isinstance(chosen := self.cache.choose(current, entries, held), str):
            return chosen
        job.set_phase(f"fetching {cell.id}'s cached result")
        return await job.unless_stopped(self.cache.offer(caller, cell, chosen))

    def _is_read_through_history(self, cell: Cell) -> bool:
        """Whether a cell below reads `_` or `Out`, which a hit would not fill."""
        below = (one for one in self.notebook.document if one.position > cell.position)
        return any(predict(one.source).reads_history for one in below if one.is_runnable)

    async def _restore(self, cell_run: CellRun, options: dict[str, Any], offer: CacheOffer) -> str:
        """Loads a cache entry. If the kernel refuses, returns why and leaves the execution open."""
        job, execution = cell_run.job, self._begin(cell_run)
        execution.is_cached = True
        restore = {"path": offer.path, "sha256": offer.entry.sha256}
        status, reply, report = await self._send(cell_run, options | {"restore": restore})
        await self.cache.withdraw(offer)
        if status == "ok" and not report.is_hit:
            self.dataflow.note_changes(report.before | report.held)
            reason = self.redactor.redact(report.unusable)
            return self.cache.discard(offer.entry, reason) if reason else ""
        execution.is_cached, remark = status == "ok", ""
        if status == "ok":
            self._show_again(job, offer.outputs, reply)
            remark = self.cache.note_hit(offer.entry)
        elif status == "kernel_died":
            self.cache.discard(offer.entry, "")
        self.conclude(job, status, status == "ok", reply, report, cell_run.cell.source, remark)
        return ""

    def _begin(self, cell_run: CellRun, takes_cell: bool = True) -> Execution:
        job, cell, spec = cell_run.job, cell_run.cell, cell_run.spec
        is_cell = job.run.kind == "cells"
        execution = job.begin(cell.id, spec.time_limit, cell.id if is_cell else None, cell.version)
        execution.revision = self.notebook.document.header.revision
        execution.environment_hash = self.journal.manifest.environment_hash
        with self.notebook.changing(job.run.actor, durable=False) as draft:
            if is_cell and takes_cell and cell.id in draft:
                draft.begin_run(cell.id, execution.key)
            self.journal.store.save_execution(self.journal.id, job.run, execution)
        room = max(job.output_room, _LEAST_OUTPUT_BYTES)
        self.record(job, execution, limit=room)
        return execution

    async def _send(
        self, cell_run: CellRun, options: dict[str, Any]
    ) -> tuple[RunStatus, Message, Report]:
        job, client, cell = cell_run.job, cell_run.client, cell_run.cell
        key = job.run.executions[-1].key
        client.kernel.process.begin_execution()
        request = client.execute(
            key,
            encodable(cell.source),
            cell.id,
            counted=job.run.kind == "cells",
            allow_input=cell_run.spec.allow_input,
            metadata={TRACKING_KEY: options},
        )
        status, reply = await supervise(job, self.kernel, client, asyncio.create_task(request))
        job.run.executions[-1].hosts = client.kernel.process.end_execution()
        return status, reply, await self.dataflow.report_of(client, key, reply)

    def record(self, job: Job, execution: Execution, **options: int) -> None:
        in_notebook = execution.cell is not None
        job.recorder = Recorder(
            self.journal, self.notebook, execution.key, in_notebook=in_notebook, **options
        )
        self.notebook.running_keys = {execution.key}
        self.router.follow(execution.key, job.recorder)

    async def _explain(self, job: Job, client: KernelClient, execution: Execution) -> None:
        outcome = await last_outcome(client, execution)
        if failure := read_failure(self.redactor.redact_output(outcome.get("failure"))):
            execution.failure = failure.model_dump(exclude={"missing", "module", "variable"})
            hint = await self.import_hint(job.caller, failure.missing)
            if not hint and job.caller and failure.module:
                hint = package_hint(job.caller, self.journal.manifest, failure.module)
            if not hint and (name := failure.variable):
                hint = f'If {name} is a secret, ask_human(secret="{name}") asks the person for it.'
            if hint:
                execution.failure["hints"].append(hint)

    def conclude(
        self,
        job: Job,
        status: RunStatus,
        succeeded: bool,
        reply: Message,
        report: Report,
        source: str,
        remark: str | None = None,
        replayed: Cell | None = None,
    ) -> None:
        run, execution = job.run, job.run.executions[-1]
        assert job.recorder
        self.router.finish(execution.key)
        job.recorder.flush()
        self.router.widgets.flush()
        job.output_room -= job.recorder.reducer.kept_bytes
        self.notebook.running_keys = set()
        if job.recorder.failure:
            run.notes.append(job.recorder.failure)
        self.stdin.end(job)
        job.missed.update(report.missed)
        job.listed.update(report.listed)
        if report.refusals:
            self.changes.tell_of_refusals(job, (one.model_dump() for one in report.refusals))
        execution.status, execution.ended = status, time.time()
        execution.machine_times = reply.get("machine_times")
        with self.notebook.changing(run.actor, durable=False) as draft:
            cell = self.notebook.document.by_id.get(execution.cell or "")
            if cell and replayed and cell.outputs_key == replayed.outputs_key:
                draft.begin_run(cell.id, execution.key)
                cell = draft.cell(cell.id)
            cell = cell if cell and cell.outputs_key == execution.key else None
            if cell and (files := self.dataflow.overwritten(report, cell)):
                run.notes.append(self._overwrite_note(run.id, cell, files))
            trace, warning = self.dataflow.absorb(draft, report, cell)
            captured = self.router.widgets.captured_elsewhere()
            remarks = (execution.remark, remark, self.redactor.redact(warning), captured)
            execution.remark = " ".join(filter(None, remarks))
            self.journal.store.save_execution(self.journal.id, run, execution)
            if cell is None:
                return
            state = State.OK if succeeded else State.FAILED
            is_edited = cell.version != execution.version
            if trace and is_edited:
                trace = trace.model_copy(update={"source": source})
            elif trace is None and is_edited:
                state = State.STALE
            elif trace is None and not succeeded:
                trace = cell.trace
            number = reply.get("execution_count")
            count = number if type(number) is int else None
            draft.put(replace(cell, state=state, trace=trace, execution_count=count))

    def _overwrite_note(self, run_id: str, cell: Cell, files: list[str]) -> str:
        manifest, named = self.journal.manifest, self.redactor.redact(some(files, 4))
        note = f"{cell.id} wrote over a change to {named} that no cell had made."
        if manifest.in_place and not manifest.one_shot:
            note += f' undo_run(run="{run_id}") brings it back.'
        return note


async def last_outcome(client: KernelClient, execution: Execution) -> dict[str, Any]:
    with suppress(KernelDied, GuestFailed, TimeoutError):
        async with asyncio.timeout(GUEST_SECONDS):
            outcome = await client.ask("kernel.last_outcome", "last")
        if isinstance(outcome, dict) and outcome.get("request") == execution.key:
            return outcome
    return {}
