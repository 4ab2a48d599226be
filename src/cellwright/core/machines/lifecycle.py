"""Acquires a workspace's remote machine, and releases it when idle, on close and at expiry.

The first run that needs the machine brings it up. Without it, the workspace's files are in a local
folder, the same that the runtime `local` uses.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from cellwright.core.access.caller import SYSTEM
from cellwright.core.artifacts.inputs import Inputs
from cellwright.core.jobs.jobs import Job, Jobs
from cellwright.core.journal import Journal
from cellwright.core.machines.drive_flush import DriveFlush
from cellwright.core.machines.extra_machines import ExtraMachines
from cellwright.core.machines.file_backups import FileBackups
from cellwright.core.machines.file_sync import FileSync, SyncResult
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.guest.syncing import make_folders
from cellwright.runtimes.api.files import Files
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.api.machine import Machine, RemoteMachine
from cellwright.settings import Settings
from cellwright.text import duration

_log = logging.getLogger(__name__)
# A timer's clock stops while a laptop sleeps, so none runs for longer than this.
LONGEST_SLEEP = 60
_NAMED_FILES = 100
_AT_DEADLINE = "The machine was close to its deadline"


@dataclass
class _PendingRelease:
    reason: str
    attempts: int = 0
    due: float = 0
    since: float = field(default_factory=time.time)
    # None unless the workspace's files were on the machine.
    synced: SyncResult | None = None
    drive: DriveFlush = field(default_factory=DriveFlush)


@dataclass(eq=False)
class MachineLifecycle:
    """Holds the current machine, and owns the manifest's machine and sync fields."""

    journal: Journal
    # The workspace's own folder on this machine.
    folder: Folder
    inputs: Inputs
    jobs: Jobs
    stop_kernel: Callable[[str], Coroutine[Any, Any, None]]
    hide: Callable[[str], None]
    is_closing: Callable[[], bool]
    refusal_of_drive: Callable[[], str | None]

    def __post_init__(self) -> None:
        self._manifest = self.journal.manifest
        self._sync = FileSync(self.folder, self.inputs, self._manifest)
        self.first_written_ns = self._sync.first_written_ns
        self._file_lock = asyncio.Lock()
        self._backups = FileBackups(
            self._sync, self._manifest, lambda: self.remote, self._file_lock
        )
        self._is_syncing = False
        self._transit = asyncio.Lock()
        self._pending: _PendingRelease | None = None
        self._release_problem: str | None = None
        self._release_timer: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self.extra = ExtraMachines(self.save, self.note, self.hide)
        self.has_lost_files = False

    def take(self, machine: Machine) -> None:
        self.current = machine
        self.remote = machine.remote
        self._manifest.machine = machine.handle
        self._pending = self._release_problem = None
        self._is_adopted = self.remote is not None and self._manifest.files_away
        if self.remote:
            self.remote.report_to(self)
            if self._manifest.status.is_open:
                self.make_room()

    def make_room(self) -> None:
        make_folders(self.folder.top)

    @property
    def is_up(self) -> bool:
        return self.remote is None or self._manifest.files_away

    @property
    def is_held(self) -> bool:
        return self.remote is not None and self.remote.is_held

    @property
    def held(self) -> list[RemoteMachine]:
        return ([self.remote] if self.remote and self.remote.is_held else []) + self.extra.held

    @property
    def is_paid_for(self) -> bool:
        return any(machine.idle_limit is not None for machine in self.held)

    @property
    def is_in_transit(self) -> bool:
        return self._transit.locked()

    @property
    def files(self) -> Files:
        return self.current.files if self.is_up else self._sync.files

    @property
    def location(self) -> str:
        return self.current.location if self.is_up else str(self.folder.top)

    @property
    def warning(self) -> str | None:
        flushing = self._pending and self._pending.drive.warning
        leaving = (flushing or self._release_problem) if self.is_held else None
        return leaving or self.extra.warning or (self.remote.warning if self.remote else None)

    @asynccontextmanager
    async def changing_files(self) -> AsyncIterator[None]:
        """Serializes file changes, or parallel edits would each start from the same old text."""
        if self._is_syncing:
            raise Refusal(
                "runtime_unavailable",
                "The workspace's files are on their way between machines. Call wait_for_run, "
                "then try again.",
            )
        async with self._file_lock:
            yield

    @asynccontextmanager
    async def _syncing(self) -> AsyncIterator[None]:
        self._is_syncing = True
        try:
            await self._backups.stop()
            async with self._file_lock:
                yield
        finally:
            self._is_syncing = False

    async def write_file(
        self, path: str, content: AsyncIterable[bytes], over: Entry | None = None
    ) -> Entry | None:
        """With `over`, it writes only if the file is still that one, and otherwise gives None."""
        files = self.files
        if self._manifest.files_away and not (self.remote and self.remote.drive_around(path)):
            if over and not await files.still_has(over):
                return None
            return await self._sync.write_in_both(files, path, content)
        return await (files.write_over(over, content) if over else files.write(path, content))

    def after_removal(self, path: str) -> None:
        if self._manifest.files_away:
            with suppress(Refusal):
                self.folder.remove(path)

    def refresh_credentials(self, settings: Settings) -> None:
        """Takes the caller's proxy and token, as ours may have stopped working."""
        if self.warning or not self._manifest.status.is_open:
            for machine in self.held:
                machine.update(settings)

    def save(self) -> None:
        manifest = self._manifest
        manifest.machine, manifest.holds_machine = self.current.handle, bool(self.held)
        manifest.spare_machines = [(spare.runtime, spare.handle) for spare in self.extra.held]
        with self.journal.transaction():
            pass

    def note(self, event_type: str, **data: object) -> None:
        # A full disk must not keep a machine from being looked after.
        with suppress(Refusal):
            self.journal.record(SYSTEM, event_type, **data)

    def lost(self, cause: str) -> None:
        if not self._manifest.files_away:
            return
        copied = self._sync.backed_up_at
        self._mark_files_local()
        self.note("machine.lost", cause=cause, copy_seconds=copied and round(time.time() - copied))
        if self._pending and self._pending.synced:
            self._pending.synced.left.append("all that was not copied before the machine was lost")
        if self.is_in_transit:
            return
        for job in self.jobs.active.values():
            job.run.error = "runtime_lost"
            job.ask_to_stop(cause)
        self._stopping = asyncio.create_task(self.stop_kernel("Its machine is gone"))

    def _mark_files_local(self) -> None:
        self._sync.mark_local()
        self._manifest.files_away, self._manifest.inputs_missing = False, True
        self.save()

    async def bring_up(self, job: Job, admit: Callable[[], Awaitable[None]]) -> None:
        """Starts the machine. `admit` may refuse a remote one before any file is sent to it."""
        if self._is_adopted and self.is_up:
            # Its first RPC call tells us where its cache folder and its clean room are.
            job.set_phase("reaching the machine")
            await self.files.find(".")
        self._is_adopted = False
        if self.is_up and not self.is_in_transit and not self._pending:
            return
        # A close that is copying files back is called off too: the workspace has been reopened.
        called_off, self._pending, self._release_problem = self._pending, None, None
        job.set_phase("waiting for the machine")
        async with self.switching_machine():
            if called_off and called_off.drive.has_begun:
                job.run.notes.append("Drive was being flushed, which unmounts it: mount it again.")
            if self.remote and not self._manifest.files_away:
                await self._bring_up(self.remote, job, admit)

    async def _bring_up(
        self, remote: RemoteMachine, job: Job, admit: Callable[[], Awaitable[None]]
    ) -> None:
        await remote.bring_up(job.set_phase)
        await admit()
        async with self._syncing():
            job.run.notes += await self._sync.send(remote, job.set_phase)
            self._manifest.files_away, self._manifest.files_left = True, []
            self.save()

    def schedule_release(self) -> None:
        """Makes sure that a machine which we hold is released in time."""
        self._woken.set()
        if not self._is_syncing:
            self._backups.start()
        if self.is_held and (self._release_timer is None or self._release_timer.done()):
            self._release_timer = asyncio.create_task(self._release_when_due())

    async def _release_when_due(self) -> None:
        while self.is_held:
            self._woken.clear()
            reason, due = self._next_release()
            if due > time.time():
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._woken.wait(), min(due - time.time(), LONGEST_SLEEP)
                    )
                continue
            for job in self.jobs.active.values() if reason == _AT_DEADLINE else ():
                job.ask_to_stop(reason)
            try:
                await self.sync_and_release(reason)
            except Refusal as refusal:
                _log.warning("%s: %s", self._manifest.name, refusal)
            except Exception:
                _log.exception("The machine of %s could not be released", self._manifest.name)

    def _next_release(self) -> tuple[str, float]:
        manifest, limit = self._manifest, self.remote and self.remote.idle_limit
        if self.is_in_transit:
            return "", time.time() + 1
        if self._pending:
            return self._pending.reason, self._pending.due
        if not manifest.status.is_open:
            # A close that is under way stops the runs first, and then does this itself.
            return "The workspace was closed", time.time() + 1 if self.is_closing() else 0
        if not manifest.files_away:
            return "Setting it up was not finished", 0
        if not limit:
            return "", float("inf")
        last_use = time.time() if self.jobs.active else manifest.expires - manifest.ttl
        deadline = self.remote and self.remote.release_by
        if deadline and deadline < last_use + limit:
            return _AT_DEADLINE, deadline
        return f"The machine was not used for {duration(limit)}", last_use + limit

    async def sync_and_release(self, reason: str, job: Job | None = None) -> None:
        """Copies files back and releases the machine. After a Refusal, keeps retrying by itself."""
        release = self._pending = self._pending or _PendingRelease(reason)
        try:
            async with self._transit:
                if self.remote and self.is_held and self._pending is release:
                    release.attempts += 1
                    await self._sync_and_release(self.remote, release, job)
        except Refusal as refusal:
            if self.is_held:
                raise self._unconfirmed(release, refusal) from refusal
        finally:
            release.due = time.time() + min(2**release.attempts, LONGEST_SLEEP)
            self.schedule_release()
        if self._pending is release:
            self._pending = self._release_problem = None
        if job:
            job.run.notes += (release.synced or SyncResult()).notes + release.drive.notes

    def _unconfirmed(self, release: _PendingRelease, refusal: Refusal) -> Refusal:
        text = f"The machine's release is not confirmed yet, and Cellwright keeps trying. {refusal}"
        if self._pending is release:
            if not self._release_problem:
                self.note("machine.release_unconfirmed", cause=refusal.message)
            self._release_problem = text
        return Refusal(refusal.code, text)

    async def _sync_and_release(
        self, remote: RemoteMachine, release: _PendingRelease, job: Job | None
    ) -> None:
        progress = job.set_phase if job else lambda phase: None
        await self.stop_kernel(release.reason)
        give_up: Exception | None = None
        if self._manifest.files_away:
            release.synced = release.synced or SyncResult()
            try:
                await self._fetch(
                    remote, release.synced, progress, lambda: self._pending is release
                )
            except (Refusal, OSError) as failure:
                # The copy is retried for as long as an idle machine would be kept.
                if remote.idle_limit is None or time.time() < release.since + remote.idle_limit:
                    text = f"Its files have to be copied back first. {failure}"
                    raise Refusal(
                        getattr(failure, "code", "runtime_unavailable"), text
                    ) from failure
                give_up = failure
        if self._pending is release:
            await release.drive.attempt(remote, progress, lambda: self._pending is release)
        if self._pending is not release:
            return
        progress("releasing the machine")
        await remote.release()
        if release.synced is None and self._manifest.files_left:
            release.synced = SyncResult(left=self._manifest.files_left)
        synced, self._manifest.files_left = release.synced, []
        if give_up and synced:
            synced.left.append(f"all that was not copied yet ({str(give_up).rstrip('.')})")
            self._mark_files_local()
        self.has_lost_files = bool((synced and synced.left) or release.drive.loss)
        self.note(
            "machine.detached" if remote.is_borrowed else "machine.released",
            reason=release.reason,
            copied_back=len(synced.fetched) if synced else None,
            left=(synced.left + synced.links)[:_NAMED_FILES] if synced else [],
            drive_flushed=release.drive.is_done,
            run=job and job.run.id,
        )

    async def _fetch(
        self,
        remote: RemoteMachine,
        synced: SyncResult,
        progress: Progress,
        is_leaving: Callable[[], bool],
    ) -> None:
        async with self._syncing():
            self._manifest.inputs_missing = True
            await self._sync.fetch(remote, progress, synced)
            if is_leaving():
                if not synced.left and not synced.links:
                    remote.abandon_folder()
                if self._pending:
                    self._manifest.files_left = (synced.left + synced.links)[:_NAMED_FILES]
                self._mark_files_local()

    @asynccontextmanager
    async def switching_machine(self) -> AsyncIterator[None]:
        """Holds the machine for a switch. Runs that come meanwhile wait, and find the new one."""
        try:
            async with self._transit:
                yield
        finally:
            self.schedule_release()

    async def fetch_files(self, job: Job) -> None:
        if self.remote and self._manifest.files_away:
            await self._fetch(self.remote, synced := SyncResult(), job.set_phase, lambda: True)
            job.run.notes += synced.notes

    def leave(self, reason: str) -> None:
        self._pending = _PendingRelease(reason)
        self.schedule_release()

    async def give_up(self, reason: str, wants_files: bool) -> None:
        """Releases the machine at expiry, without its files if they cannot be copied back."""
        # A tab's files stay with its person, and a cell that fetched them could start a machine.
        may_fetch = self.remote and not self.remote.tab and self._manifest.files_away
        if may_fetch and self.is_held and wants_files:
            with suppress(Refusal):
                await self.sync_and_release(reason)
        if self.remote and self.is_held:
            if not wants_files:
                self.remote.abandon_folder()
            self._mark_files_local()
            self.leave(reason)
