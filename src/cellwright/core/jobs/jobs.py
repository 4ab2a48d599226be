"""Runs as jobs: they outlive the request, the connection and the client."""

import asyncio
import logging
import re
import time
import uuid
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from cellwright import limits
from cellwright.core.access.approvals import Approvals
from cellwright.core.access.caller import PERSON, Caller
from cellwright.core.jobs.output_recorder import Recorder
from cellwright.core.jobs.waits import Waits
from cellwright.core.journal import Journal
from cellwright.errors import ErrorCode, Refusal
from cellwright.notebook.cell import Cell
from cellwright.runtimes.api.waits import current_waits
from cellwright.store.artifacts import Artifact
from cellwright.store.damage import explained
from cellwright.store.records import Execution, Run, RunKind, RunStatus
from cellwright.tasks import Subscribers
from cellwright.text import shorten

_log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 1
T = TypeVar("T")


class Stopped(Exception):
    """A job was asked to stop before it got to any code."""


async def unless_stopped(stop: asyncio.Future[str], work: Coroutine[Any, Any, T]) -> T:
    task = asyncio.create_task(work)
    try:
        await asyncio.wait((task, stop), return_when="FIRST_COMPLETED")
    finally:
        # Also if the waiting task is cancelled, so that the work never goes on without it.
        if stop.done() or not task.done():
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
    if stop.done():
        raise Stopped
    return task.result()


class AwaitedFile(Protocol):
    """An upload that a run is waiting for."""

    path: str

    async def receive(self, chunks: AsyncIterable[bytes], length: int) -> Artifact: ...


@dataclass(eq=False)
class Job:
    """A run that has not finished."""

    run: Run
    # Set to the reason when someone wants it to end.
    stop: asyncio.Future[str]
    waits: Waits
    # Whose policy it runs under. A run that a new daemon follows has none.
    caller: Caller | None = None
    cells: Sequence[Cell] = ()
    phase: str = ""
    recorder: Recorder | None = None
    # Set to the reason when its present cell may finish, but no other may start.
    ends_early: str | None = None
    task: asyncio.Task[None] | None = None
    upload: AwaitedFile | None = None
    # Paths in the workspace's folder that its code looked for in vain, and folders that it listed.
    missed: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    # It is closing the workspace, which therefore does not stop it.
    is_closing: bool = False
    output_room: int = limits.RUN_OUTPUT_BYTES
    # How many kernels are running its code, each of which a budget charges for.
    kernels: int = 1
    # Its variants run in the one room that the gate would need.
    has_the_clean_room: bool = False

    def set_phase(self, phase: str) -> None:
        self.phase = phase

    def ask_to_stop(self, reason: str) -> None:
        if not self.stop.done():
            self.stop.set_result(reason)

    def refused(self, refusal: Refusal) -> RunStatus:
        self.run.error = refusal.code
        self.run.notes.append(refusal.message)
        return "refused"

    async def unless_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        return await unless_stopped(self.stop, work)

    async def within_time_limit(self, work: asyncio.Future[Any]) -> None:
        """Waits until the work ends, a stop is asked for, or the latest execution's time is up."""
        execution = self.run.executions[-1]
        while not (work.done() or self.stop.done()):
            deadline = execution.started + execution.time_limit + self.waits.paused_seconds
            left = 1 if self.waits.action else deadline - time.time()
            if left <= 0:
                return
            await asyncio.wait((work, self.stop), timeout=left, return_when="FIRST_COMPLETED")

    def begin(
        self, label: str, time_limit: float, cell: str | None = None, version: int = 0
    ) -> Execution:
        executions = self.run.executions
        key, now = uuid.uuid4().hex, time.time()
        executions.append(Execution(key, len(executions), label, cell, version, now, time_limit))
        self.phase, self.waits.paused_seconds = "", 0
        return executions[-1]

    @property
    def activity(self) -> str:
        if self.phase or not self.recorder:
            return self.phase
        return f"{self.run.executions[-1].label}: {self.recorder.last_line or 'running'}"


Work = Callable[[Job], Awaitable[RunStatus]]


@dataclass(eq=False)
class Jobs:
    """A workspace's runs: records them, performs them, and lets callers wait for them."""

    journal: Journal
    approvals: Approvals
    after_work: Callable[[Job], Awaitable[None]]
    after_changing_files: Callable[[], Awaitable[None]]

    def __post_init__(self) -> None:
        self._store = self.journal.store
        self.last_number = self._store.last_run_number(self.journal.id)
        # Threads that outlive a cell stay under the policy that it ran under.
        self.latest_caller: Caller | None = None
        self.on_finish = Subscribers[Job]()
        self.active: dict[int, Job] = {}
        self._changed: asyncio.Future[None] = asyncio.Future()

    def record(
        self, kind: RunKind, actor: str, cells: list[str] | None = None, **details: object
    ) -> Run:
        """Stores a new run. Call it in the transaction of the run's change, then `start` it."""
        self.journal.require_turn(actor)
        if len(self.active) >= limits.QUEUED_RUNS:
            raise Refusal(
                "too_large",
                f"{limits.QUEUED_RUNS:,} runs are queued already. Wait for them, or restart.",
            )
        first_cell = cells[0] if cells else None
        run = Run(self.last_number + 1, kind, actor, time.time(), first_cell, len(cells or ()))
        with self.journal.transaction():
            self._store.save_run(self.journal.id, run)
            named = {"cells": cells} if cells else {}
            # A file tool's event is its change, and nobody waits for its run.
            if kind != "file":
                self.journal.record(actor, "run.queued", run=run.id, kind=kind, **named, **details)
        return run

    def job_for(self, run: Run, caller: Caller | None) -> Job:
        stop = asyncio.Future[str]()
        waits = Waits(run, stop, self.journal, self.approvals, self.announce)
        return Job(run, stop, waits, caller)

    def start(self, run: Run, work: Work, caller: Caller | None = None) -> Job:
        self.last_number = max(self.last_number, run.number)
        job = self.active[run.number] = self.job_for(run, caller)
        if run.kind in ("cells", "scratch", "shell"):
            self.latest_caller = caller
        job.task = asyncio.create_task(self._perform(job, work))
        return job

    async def _perform(self, job: Job, work: Work) -> None:
        run = job.run
        status: RunStatus = "error"
        current_waits.set(job.waits)
        try:
            try:
                status = await work(job)
            finally:
                await self.after_work(job)
            if run.kind in ("shell", "import", "undo"):
                await self.after_changing_files()
        except Stopped:
            status = "interrupted"
            run.notes.append(f"{run.id} did not run: {job.stop.result()}.")
        except Refusal as refusal:
            run.error = refusal.code
            run.notes.append(refusal.message)
        except Exception as error:
            _log.exception("Run %s failed", run.id)
            failed = "Cellwright itself failed here; daemon.log in its home has the cause."
            run.notes.append(explained(error, failed))
        self.on_finish.notify(job)
        try:
            job.waits.end_all()
            self.finish(run, status)
        except Refusal as refusal:
            _log.error("The end of %s is not stored yet. %s", run.id, refusal)
            # Or a later daemon would take it for running, and write into its cell.
            self.journal.write_or_defer(lambda: self._finish_late(run, status))
        finally:
            del self.active[run.number]
            self.announce()

    def finish(self, run: Run, status: RunStatus, error: ErrorCode | None = None) -> None:
        run.status, run.error = status, error or run.error
        self.journal.extend_life()
        with self.journal.transaction():
            for execution in run.executions[-1:]:
                if execution.ended is None:
                    execution.status, execution.ended = status, time.time()
                    self._store.save_execution(self.journal.id, run, execution)
            self._store.save_run(self.journal.id, run)
            stopped_at = [e.cell for e in run.executions[-1:] if e.cell and e.status != "ok"]
            where = {"at": stopped_at[0]} if stopped_at else {}
            if run.kind != "file":
                self.journal.record(run.actor, "run.finished", run=run.id, status=status, **where)

    def _finish_late(self, run: Run, status: RunStatus) -> None:
        with self.journal.transaction():
            self.finish(run, status)
            for execution in run.executions[-1:]:
                self._store.save_execution(self.journal.id, run, execution)

    def announce(self) -> None:
        self._changed.set_result(None)
        self._changed = asyncio.Future()

    async def wait_until(
        self, is_over: Callable[[], bool], seconds: float, progress: Callable[[], Awaitable[None]]
    ) -> None:
        """Waits until `is_over`, or for `seconds`. Whatever makes it true must call `announce`."""
        deadline = time.monotonic() + seconds
        while not is_over() and (left := deadline - time.monotonic()) > 0:
            done, _ = await asyncio.wait([self._changed], timeout=min(left, _PROGRESS_SECONDS))
            if not done:
                await progress()

    def find(self, run_id: str | None) -> Run:
        if run_id is None:
            number = self._latest_of_agents()
        else:
            match = re.fullmatch(r"r?(\d{1,12})", run_id.strip())
            number = int(match[1]) if match else 0
        if number in self.active:
            return self.active[number].run
        with suppress(Refusal):
            self.journal.write_deferred()
        if run := self._store.run(self.journal.id, number):
            if not run.finished:
                run.notes.append(f"How {run.id} ended is lost, as the store could not be written.")
                self.finish(run, "interrupted", "runtime_unavailable")
            return run
        if not self.last_number:
            raise Refusal("not_found", "Nothing has run in this workspace. Call run_code.")
        if 0 < number < self.last_number:
            raise Refusal(
                "not_found",
                f"r{number} is no longer kept, as it is not among the latest "
                f"{limits.KEPT_RUNS:,} runs. read_notebook has each cell's result.",
            )
        raise Refusal(
            "not_found",
            f"There is no run {shorten(str(run_id), 40)!r}. The latest is r{self.last_number}.",
        )

    def _latest_of_agents(self) -> int:
        """The number of the latest run by an agent, which does not wait for a person's runs."""
        if going := [n for n, job in self.active.items() if job.run.actor != PERSON]:
            return max(going)
        queued = list(self._store.events.last(self.journal.id, "run.queued", 1, actor="agent"))
        return int(queued[0].data["run"][1:]) if queued else self.last_number

    @property
    def asking(self) -> Job | None:
        return next((job for job in self.active.values() if job.waits.current), None)

    def holding_up(self, job: Job) -> Job | None:
        """The job, this one or one ahead of it in the kernel, that waits for a person."""
        others = (j for j in self.active.values() if j.run.uses_kernel and job.run.uses_kernel)
        return next((j for j in (job, *others) if j.waits.current), None)

    async def wait(
        self, run: Run, seconds: float, progress: Callable[[str], Awaitable[None]]
    ) -> None:
        """Waits until the run ends, cannot go on without input, or the time is up."""
        if (job := self.active.get(run.number)) is None:
            return

        def is_over() -> bool:
            asking = self.holding_up(job)
            return run.number not in self.active or bool(asking and asking.waits.is_news)

        await self.wait_until(is_over, seconds, lambda: progress(job.activity))

    async def finished(self, run: Run) -> None:
        if (job := self.active.get(run.number)) and job.task:
            await asyncio.wait([job.task])

    def secure_output(self, run: Run) -> None:
        """Writes the output so far to disk, as a reply is about to show it."""
        if job := self.active.get(run.number):
            if job.recorder:
                job.recorder.flush()
            try:
                with self._store.transaction():
                    self._store.save_run(self.journal.id, run)
            except Refusal as refusal:
                # The run goes on, so a refusal would invite the caller to start it again.
                if refusal.message not in run.notes:
                    run.notes.append(refusal.message)

    async def stop_all(self, reason: str, stop_kernel: Awaitable[None], but: Job | None) -> None:
        """Stops the kernel and all jobs, except `but` and a close, which has files to save."""
        others = (job for job in self.active.values() if job is not but)
        jobs = [job for job in others if job.run.kind != "close" and not job.is_closing]
        for job in jobs:
            job.ask_to_stop(reason)
        await stop_kernel
        if tasks := [job.task for job in jobs if job.task]:
            await asyncio.wait(tasks, timeout=5)
