"""Runs code in the workspace's kernel, one job at a time and in the order of arrival."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from cellwright.core.access.caller import SYSTEM, Caller
from cellwright.core.documents.ipynb_sync import NotebookFile
from cellwright.core.execution.executor import (
    GUEST_SECONDS,
    CellRun,
    Executor,
    RunSpec,
    last_outcome,
)
from cellwright.core.execution.kernel_secrets import KernelSecrets
from cellwright.core.execution.stale_runs import StaleRun
from cellwright.core.execution.timeouts import supervise
from cellwright.core.jobs.jobs import Job, Jobs, Stopped, Work
from cellwright.core.machines.launcher import Launcher
from cellwright.errors import Refusal
from cellwright.guest.constants import SECRET, USED_WIDGET
from cellwright.notebook.cell import Cell
from cellwright.notebook.trace import in_words
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.kernel.client import GuestFailed, KernelClient, KernelDied
from cellwright.store.records import Run, RunStatus
from cellwright.tasks import in_background
from cellwright.text import count, some

# A look may have to hash large files, or to wait for a connection or a person's cell.
_CHECK_SECONDS = 15
_SHARED_SECONDS = 1
_GAP = "[Output is missing here: Cellwright's daemon stopped while this was running.]\n"


class KernelQueue:
    """Gives each job its turn in the kernel, and steps through the job's cells."""

    def __init__(
        self,
        jobs: Jobs,
        file: NotebookFile,
        executor: Executor,
        launcher: Launcher,
        secrets: KernelSecrets,
    ) -> None:
        self._secrets = secrets
        self._jobs, self._file, self._executor, self._launcher = jobs, file, executor, launcher
        self._journal, self._notebook = executor.journal, executor.notebook
        self._kernel, self._dataflow = executor.kernel, executor.dataflow
        self._changes, self._redact = executor.changes, executor.redactor.redact_output
        self.turn = asyncio.Lock()
        # Whether the kernel has been checked for changes since the last job ended.
        self._has_looked = False
        self._looked_at = 0.0
        self.queued: list[Job] = []

    @property
    def current(self) -> Job | None:
        return self.queued[0] if self.queued else None

    def submit(self, run: Run, spec: RunSpec, work: Work) -> None:
        """Queues a run. `work` is called once it has the kernel, prepares, and calls `execute`."""

        async def unless_called_off(job: Job) -> RunStatus:
            if job.stop.done():
                raise Stopped
            return await work(job)

        queued = self._enqueue(run, unless_called_off, spec.caller)
        if run.kind == "cells":
            queued.cells = spec.cells

    def pending_cells(self) -> set[tuple[str, int]]:
        """The id and version of each cell that is running or queued."""
        return {(cell.id, cell.version) for job in self.queued for cell in job.cells}

    def _enqueue(self, run: Run, work: Work, caller: Caller | None = None) -> Job:
        async def in_turn(job: Job) -> RunStatus:
            try:
                await self._take_turn(job)
                self._kernel.user = run.actor
                status = None
                try:
                    status = await work(job)
                    return status
                finally:
                    if status != "ok":
                        self._cancel_dependent_jobs(job)
                    self._kernel.user, self._has_looked = SYSTEM, False
                    try:
                        await self._changes.end(job, has_the_kernel=True)
                    finally:
                        self.turn.release()
            finally:
                self.queued.remove(job)

        started = self._jobs.start(run, in_turn, caller)
        self.queued.append(started)
        return started

    def _cancel_dependent_jobs(self, failed: Job) -> None:
        """Cancels a person's cells that are queued behind a failed one, as Jupyter does."""
        if not (failed.cells and failed.caller and failed.caller.is_person):
            return
        for job in self.queued[self.queued.index(failed) + 1 :]:
            if job.cells and job.caller and job.caller.connection == failed.caller.connection:
                job.ask_to_stop(f"It was queued behind {failed.run.id}, which did not succeed")

    async def _take_turn(self, job: Job) -> None:
        """Waits for the kernel. A job that is stopped leaves the queue at once."""
        taking = asyncio.create_task(self.turn.acquire())
        await asyncio.wait((taking, job.stop), return_when="FIRST_COMPLETED")
        if taking.cancel():
            job.run.not_run = some([cell.id for cell in job.cells])
            raise Stopped

    async def execute(self, job: Job, spec: RunSpec) -> RunStatus:
        """Starts a kernel if there is none, and runs the cells."""
        await self._secrets.ask_for_named(job, (cell.source for cell in spec.cells))
        await self._changes.begin_code(job)
        self._looked_at = time.monotonic()
        client = self._kernel.ready_client or await self.await_kernel(job, spec.caller)
        if spec.refresh:
            return await self._refresh(job, client, spec, spec.refresh)
        for index, cell in enumerate(spec.cells):
            await self._file.merge_edits()
            status = await self._try(CellRun(job, client, cell, spec))
            if status != "ok":
                left = spec.cells[index + 1 :] if status else spec.cells[index:]
                job.run.not_run = some([later.id for later in left])
                return status or "interrupted"
        return "ok"

    async def run_callbacks(self, job: Job, spec: RunSpec, message: Message) -> RunStatus | None:
        """Gives a widget a person's message, after `execute`. None if that was not begun."""
        cell = Cell("widget", "code", f"{USED_WIDGET}.deliver()")
        if (client := self._kernel.ready_client) is None:
            return None
        with self._executor.router.widgets.used_by_person():
            return await self._try(CellRun(job, client, cell, spec, widget_message=message))

    async def _try(self, cell_run: CellRun) -> RunStatus | None:
        """Runs one cell. Returns None if it was not begun."""
        job, run, cell = cell_run.job, cell_run.job.run, cell_run.cell
        if job.cells:
            await self._notebook.simulate(self._notebook.document.index_of(cell))
        if job.ends_early:
            run.notes.append(f"{job.ends_early}, so {run.id} started no further cell.")
        elif job.cells and not self._is_as_queued(cell):
            run.error = "stale_revision"
            run.notes.append(f"{cell.id} was changed or deleted while it was queued.")
        elif not job.stop.done():
            with suppress(Stopped):
                await self._secrets.update_for(job, cell_run.client)
                status = await self._executor.execute(cell_run)
                self._secrets.note_outcome(job, status)
                return status
        return None

    async def _refresh(
        self, job: Job, client: KernelClient, spec: RunSpec, refresh: StaleRun
    ) -> RunStatus:
        run, foreseen, done = job.run, {cell.id for cell in spec.cells}, list[Cell]()
        await self._look_before_refresh(job, client)
        status: RunStatus | None = "ok"
        while status == "ok":
            await self._file.merge_edits()
            if (step := refresh.next()) is None:
                break
            cell, set_up = step
            if (resource := refresh.needs_a_new_kernel()) and self._may_restart(
                job, spec, resource
            ):
                await self._kernel.stop(run.actor, "A refresh restarted the kernel", politely=True)
                client = await self.await_kernel(job, spec.caller, tells=False)
                refresh.note_restart()
                await self._look_before_refresh(job, client)
                continue
            if cell.id not in foreseen and not refresh.may_add(cell):
                run.notes.append(f"{cell.id} has to run too. Call run_cells again.")
                break
            job.cells = [*done, cell, *refresh.ahead] if refresh.is_new_plan else job.cells
            run.planned = len(job.cells)
            status = await self._try(CellRun(job, client, cell, spec, set_up))
            done.append(cell)
            if status in ("ok", "error") and refresh.deserves_another_run(cell.id):
                status = "ok"
            elif status != "ok":
                left = refresh.ahead if status else [cell, *refresh.ahead]
                run.not_run = some([later.id for later in left])
        if self._kernel.client is client:
            await self._leave_as_a_clean_run(client, refresh)
        return status or "interrupted"

    async def _look_before_refresh(self, job: Job, client: KernelClient) -> None:
        await self._secrets.update_for(job, client)
        unwatched = self._dataflow.inputs_read() - self._dataflow.held.keys()
        if unwatched or not self._has_looked:
            await job.unless_stopped(self._look(client, None, files=unwatched))

    async def look_at_earlier_inputs(self, job: Job) -> None:
        """Has a new kernel check what cells read in the project, so a resume says what is stale."""
        client, in_place = self._kernel.ready_client, self._journal.manifest.in_place
        # A kernel is given secrets only for code.
        read = {one for one in self._dataflow.inputs_read() if not one.startswith(SECRET)}
        if client and read and in_place and not self._kernel.is_shared:
            job.set_phase("checking the files that cells have read")
            await job.unless_stopped(self._look(client, _CHECK_SECONDS, files=read))

    def _may_restart(self, job: Job, spec: RunSpec, resource: str) -> bool:
        """Decides whether a refresh starts a new kernel, and says so either way."""
        assert spec.refresh
        cause = self._redact(f"Only a new kernel can put back {in_words(resource)}")
        if self._kernel.is_shared:
            obstacle = "this one is a person's. Ask them to restart it"
        elif reason := spec.refresh.reason_against_restart(
            lambda cell: spec.uses_cache and self._executor.cache.has_result_of(spec.caller, cell)
        ):
            obstacle = f"{self._redact(reason)}. To go ahead, call run_cells(restart=true)"
        else:
            job.run.notes.append(f"{cause}, so it was restarted. Scratch variables are gone.")
            return True
        job.run.notes.append(f"{cause}, so its users stay stale: {obstacle}.")
        spec.refresh.rule_out_restart()
        return False

    async def _leave_as_a_clean_run(self, client: KernelClient, refresh: StaleRun) -> None:
        if (final := refresh.final_state()) is not None:
            await self._look(client, _CHECK_SECONDS, final=final)

    async def end_without_cells(self, refresh: StaleRun) -> None:
        """With nothing to run, still resets the kernel, as scratch code may have changed folder."""
        if (client := self._kernel.ready_client) and not (self.queued or self._kernel.is_shared):
            async with self.turn:
                await self._leave_as_a_clean_run(client, refresh)

    async def _look(self, client: KernelClient, seconds: float | None, **options: Any) -> bool:
        """Checks the kernel for changes. False on a timeout, though a late answer still counts."""
        looking = in_background(self._dataflow.look(client, self._kernel.is_shared, **options))
        await asyncio.wait(
            [looking], timeout=_SHARED_SECONDS if self._kernel.is_shared else seconds
        )
        return looking.done()

    async def look(self, seconds: float = _CHECK_SECONDS) -> None:
        """Find out whether something that cells have read has changed, if the kernel is idle."""
        client = self._kernel.ready_client
        may_change = self._kernel.is_shared or self._dataflow.watches_files
        if client and may_change and not self.turn.locked():
            async with self.turn:
                self._has_looked = await self._look(client, seconds)
                self._looked_at = time.monotonic()

    async def update_secrets(self) -> None:
        """Passes a change on once the kernel is free. A person's has ours only while we use it."""
        async with self.turn:
            if (client := self._kernel.ready_client) and not self._kernel.is_shared:
                await self._secrets.update_idle(client)
                await self._look(client, _CHECK_SECONDS)

    def doubt_last_look(self) -> None:
        """What cells may have read has just changed, so a refresh has to look again."""
        self._has_looked = False

    async def check_files_if_due(self, moment: float) -> None:
        """Checks briefly for changed project files, so that any call can report them."""
        is_due = self._journal.manifest.in_place and self._looked_at < moment
        if is_due and not self._kernel.is_shared:
            await self.look(_SHARED_SECONDS)

    def _is_as_queued(self, cell: Cell) -> bool:
        current = self._notebook.document.by_id.get(cell.id)
        return current is not None and current.version == cell.version

    async def await_kernel(self, job: Job, caller: Caller, tells: bool = True) -> KernelClient:
        folder = self._journal.manifest.start_folder
        launch = self._launcher.launch_for(caller, folder, is_for_cells=True)
        tells = tells and self._journal.manifest.cells_to_rebuild is None
        is_replacement = (
            tells and not self._kernel.exists and self._journal.manifest.kernels_started
        )
        if not self._kernel.exists:
            self._journal.manifest.confinement = asdict(launch.confinement)
        client = await job.unless_stopped(self._kernel.ready(launch, job.set_phase))
        if is_replacement and self._kernel.is_shared:
            job.run.notes.append("The kernel is the person's: earlier variables may have changed.")
        elif is_replacement:
            job.run.notes.append("The kernel is new, so it has none of the earlier variables.")
        return client

    def follow_adopted(self, run: Run, idle: asyncio.Task[KernelClient]) -> None:
        """Go on listening to a cell that an earlier daemon started. Nothing is run again."""
        client, execution = self._kernel.client, run.executions[-1]
        assert client

        async def outcome() -> Message:
            await asyncio.shield(idle)
            last = await last_outcome(client, execution)
            return {**last, "status": "ok" if last.get("ok") else "error", "machine_times": None}

        async def follow(job: Job) -> RunStatus:
            status, reply = await supervise(
                job, self._kernel, client, asyncio.create_task(outcome())
            )
            if status in ("ok", "error"):
                ending = "ran to its end without error" if status == "ok" else "failed"
                ending = ending if "request" in reply else "may not have started"
                execution.remark = f"In the kernel it {ending}; variables are kept."
            if rest := max(run.planned - len(run.executions), 0):
                run.not_run = f"the {count(rest, 'cell')} after it"
            final = "interrupted" if status in ("ok", "error") else status
            execution.hosts = client.kernel.process.end_execution()
            report = await self._dataflow.report_of(client, execution.key, reply)
            # If the cell has been edited, the source that ran is unknown, and counts as empty.
            self._executor.conclude(job, final, status == "ok", reply, report, "")
            return final

        job = self._enqueue(run, follow)
        job.waits.recover()
        rows = self._journal.store.outputs.rows(execution.key)
        self._executor.record(job, execution, next_index=rows[-1].position + 1 if rows else 0)
        assert job.recorder
        job.recorder.write(_GAP, "stderr")

    async def ask_guest(self, module: str, function: str, argument: str) -> Any:
        client = self._kernel.client
        if self.current:
            raise Refusal(
                "runtime_unavailable",
                f"The kernel is busy with {self.current.run.id}. Call wait_for_run first.",
            )
        if client is None:
            raise Refusal(
                "not_found", "No kernel is running, so there are no variables. Run cells."
            )
        try:
            async with self.turn, asyncio.timeout(GUEST_SECONDS):
                await self._kernel.settled()
                return self._redact(await client.ask(module, function, argument))
        except (TimeoutError, GuestFailed, KernelDied) as error:
            if isinstance(error, TimeoutError):
                client.kernel.process.interrupt()
            cause = self._redact(str(error)) or "it took too long"
            raise Refusal(
                "invalid_input", f"That could not be described ({cause}). Use scratch code."
            ) from error

    async def stop_everything(self, actor: str, reason: str) -> None:
        busy = bool(self.queued)
        for job in self.queued:
            job.ask_to_stop(reason)
        await self._kernel.stop(actor, reason, politely=not busy)
        if not busy:
            await self._changes.after_kernel_ended()
