"""The life of a workspace's machine.

A far machine is brought up by the first run that needs it, and put away when idle, on close and
at expiry. In between, the workspace's files are in a folder here, the same that `local` uses.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from cellwright.core.access.caller import SYSTEM
from cellwright.core.artifacts.inputs import Inputs
from cellwright.core.jobs.jobs import Job, Jobs
from cellwright.core.journal import Journal
from cellwright.core.machines.extra_machines import ExtraMachines
from cellwright.core.machines.file_sync import FileSync, SyncResult
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.runtimes.api.files import Files, in_one_piece
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.api.machine import Machine, RemoteMachine
from cellwright.settings import Settings
from cellwright.text import duration, some

_log = logging.getLogger(__name__)
# The timer's clock stops while a laptop sleeps.
_LONGEST_SLEEP = 60
_NAMED_FILES = 100
_AT_DEADLINE = "The machine was close to its deadline"


@dataclass
class _PendingRelease:
    reason: str
    attempts: int = 0
    due: float = 0
    since: float = field(default_factory=time.time)
    # None unless the workspace's files were on the machine.
    haul: SyncResult | None = None


class MachineLifecycle:
    """Also the Owner of its far machine."""

    def __init__(
        self,
        journal: Journal,
        kept: Folder,
        inputs: Inputs,
        jobs: Jobs,
        stop_kernel: Callable[[str], Coroutine[Any, Any, None]],
        hide: Callable[[str], None],
        is_closing: Callable[[], bool],
        refusal_of_drive: Callable[[], str | None],
    ) -> None:
        self._journal = journal
        self._manifest = journal.manifest
        # The workspace's own folder on this machine.
        self.folder = kept
        self._luggage = FileSync(kept, inputs, journal.manifest)
        self.first_written_ns = self._luggage.first_written_ns
        self._jobs = jobs
        self._stop_kernel = stop_kernel
        self.hide = hide
        self._is_closing = is_closing
        self._file_lock = asyncio.Lock()
        self._is_carrying = False
        self._transit = asyncio.Lock()
        self._departure: _PendingRelease | None = None
        self._release_problem: str | None = None
        self._minding: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self.spares = ExtraMachines(self.save, self.note, hide)
        self.has_lost_files = False
        self._refusal_of_drive = refusal_of_drive

    def take(self, machine: Machine) -> None:
        self.current = machine
        self.far = machine.remote
        self._manifest.machine = machine.handle
        self._departure = self._release_problem = None
        self._is_adopted = self.far is not None and self._manifest.files_away
        if self.far:
            self.far.report_to(self)
            if self._manifest.status.is_open:
                self.make_room()

    def make_room(self) -> None:
        self.folder.top.mkdir(parents=True, exist_ok=True)

    @property
    def is_up(self) -> bool:
        return self.far is None or self._manifest.files_away

    @property
    def is_held(self) -> bool:
        return self.far is not None and self.far.is_held

    @property
    def held(self) -> list[RemoteMachine]:
        return ([self.far] if self.far and self.far.is_held else []) + self.spares.held

    @property
    def is_paid_for(self) -> bool:
        return any(machine.idle_limit is not None for machine in self.held)

    @property
    def is_in_transit(self) -> bool:
        return self._transit.locked()

    @property
    def files(self) -> Files:
        return self.current.files if self.is_up else self._luggage.files

    @property
    def location(self) -> str:
        return self.current.location if self.is_up else str(self.folder.top)

    @property
    def warning(self) -> str | None:
        return self._release_problem or (self.far.warning if self.far else None)

    @asynccontextmanager
    async def changing_files(self) -> AsyncIterator[None]:
        """One at a time, or parallel edits would each start from the same old text."""
        if self._is_carrying:
            raise Refusal(
                "runtime_unavailable",
                "The workspace's files are on their way between machines. Call wait_for_run, "
                "then try again.",
            )
        async with self._file_lock:
            yield

    @asynccontextmanager
    async def _carrying(self) -> AsyncIterator[None]:
        self._is_carrying = True
        try:
            async with self._file_lock:
                yield
        finally:
            self._is_carrying = False

    async def write_file(self, path: str, content: bytes) -> Entry:
        if self._manifest.files_away and not (self.far and self.far.drive_around(path)):
            return await self._luggage.write_in_both(self.files, path, content)
        return await self.files.write(path, in_one_piece(content))

    def after_removal(self, path: str) -> None:
        if self._manifest.files_away:
            with suppress(Refusal):
                self.folder.remove(path)

    def refresh_credentials(self, settings: Settings) -> None:
        """If our proxy or token has stopped working, a caller may have a better one."""
        if self.warning or not self._manifest.status.is_open:
            for machine in self.held:
                machine.update(settings)

    def save(self) -> None:
        manifest = self._manifest
        manifest.machine, manifest.holds_machine = self.current.handle, bool(self.held)
        manifest.spare_machines = [(spare.runtime, spare.handle) for spare in self.spares.held]
        with self._journal.transaction():
            pass

    def note(self, event_type: str, **data: object) -> None:
        # A full disk must not keep a machine from being looked after.
        with suppress(Refusal):
            self._journal.record(SYSTEM, event_type, **data)

    def refusal_of_drive(self) -> str | None:
        return self._refusal_of_drive()

    def lost(self, cause: str) -> None:
        if not self._manifest.files_away:
            return
        self._come_home()
        self.note("machine.lost", cause=cause)
        if self._departure and self._departure.haul:
            self._departure.haul.left.append("all that was not copied before the machine was lost")
        if self.is_in_transit:
            return
        for job in self._jobs.active.values():
            job.run.error = "runtime_lost"
            job.ask_to_stop(cause)
        self._stopping = asyncio.create_task(self._stop_kernel("Its machine is gone"))

    def _come_home(self) -> None:
        self._luggage.mark_local()
        self._manifest.files_away, self._manifest.inputs_missing = False, True
        self.save()

    async def bring_up(self, job: Job, admit: Callable[[], Awaitable[None]]) -> None:
        """`admit` may refuse a far machine that has come, before any file is sent to it."""
        if self._is_adopted and self.is_up:
            # Its first errand tells a machine where its depot and its clean room are.
            job.set_phase("reaching the machine")
            await self.files.find(".")
        self._is_adopted = False
        if self.is_up and not self.is_in_transit and not self._departure:
            return
        # A close that is copying files back is called off too: the workspace has been reopened.
        self._departure = self._release_problem = None
        job.set_phase("waiting for the machine")
        try:
            async with self._transit:
                if self.far and not self._manifest.files_away:
                    await self._bring_up(self.far, job, admit)
        finally:
            self.schedule_release()

    async def _bring_up(
        self, far: RemoteMachine, job: Job, admit: Callable[[], Awaitable[None]]
    ) -> None:
        await far.bring_up(job.set_phase)
        await admit()
        async with self._carrying():
            job.run.notes += await self._luggage.send(far, job.set_phase)
            self._manifest.files_away, self._manifest.files_left = True, []
            self.save()

    def schedule_release(self) -> None:
        """See to it that a machine which we hold is put away in time."""
        self._woken.set()
        if self.is_held and (self._minding is None or self._minding.done()):
            self._minding = asyncio.create_task(self._mind())

    async def _mind(self) -> None:
        while self.is_held:
            self._woken.clear()
            reason, due = self._next_departure()
            if due > time.time():
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._woken.wait(), min(due - time.time(), _LONGEST_SLEEP)
                    )
                continue
            for job in self._jobs.active.values() if reason == _AT_DEADLINE else ():
                job.ask_to_stop(reason)
            try:
                await self.sync_and_release(reason)
            except Refusal as refusal:
                _log.warning("%s: %s", self._manifest.name, refusal)
            except Exception:
                _log.exception("The machine of %s could not be put away", self._manifest.name)

    def _next_departure(self) -> tuple[str, float]:
        manifest, limit = self._manifest, self.far and self.far.idle_limit
        if self.is_in_transit:
            return "", time.time() + 1
        if self._departure:
            return self._departure.reason, self._departure.due
        if not manifest.status.is_open:
            # A close that is under way stops the runs first, and then does this itself.
            return "The workspace was closed", time.time() + 1 if self._is_closing() else 0
        if not manifest.files_away:
            return "Setting it up was not finished", 0
        if not limit:
            return "", float("inf")
        last_use = time.time() if self._jobs.active else manifest.expires - manifest.ttl
        deadline = self.far and self.far.release_by
        if deadline and deadline < last_use + limit:
            return _AT_DEADLINE, deadline
        return f"The machine was not used for {duration(limit)}", last_use + limit

    async def sync_and_release(self, reason: str, job: Job | None = None) -> None:
        """After a Refusal, it goes on trying in the background."""
        departure = self._departure = self._departure or _PendingRelease(reason)
        try:
            async with self._transit:
                if self.far and self.is_held and self._departure is departure:
                    departure.attempts += 1
                    await self._put_away(self.far, departure, job)
        except Refusal as refusal:
            if self.is_held:
                raise self._unconfirmed(departure, refusal) from refusal
        finally:
            departure.due = time.time() + min(2**departure.attempts, _LONGEST_SLEEP)
            self.schedule_release()
        if self._departure is departure:
            self._departure = self._release_problem = None
        if job and departure.haul:
            job.run.notes += _described(departure.haul)

    def _unconfirmed(self, departure: _PendingRelease, refusal: Refusal) -> Refusal:
        text = f"The machine's release is not confirmed yet, and Cellwright keeps trying. {refusal}"
        if self._departure is departure:
            if not self._release_problem:
                self.note("machine.release_unconfirmed", cause=refusal.message)
            self._release_problem = text
        return Refusal(refusal.code, text)

    async def _put_away(
        self, far: RemoteMachine, departure: _PendingRelease, job: Job | None
    ) -> None:
        progress = job.set_phase if job else lambda phase: None
        await self._stop_kernel(departure.reason)
        give_up: Exception | None = None
        if self._manifest.files_away:
            departure.haul = departure.haul or SyncResult()
            try:
                await self._fetch(
                    far, departure.haul, progress, lambda: self._departure is departure
                )
            except (Refusal, OSError) as failure:
                # Its files are worth as much patience as an idle machine gets.
                if far.idle_limit is None or time.time() < departure.since + far.idle_limit:
                    text = f"Its files have to be copied back first. {failure}"
                    raise Refusal(
                        getattr(failure, "code", "runtime_unavailable"), text
                    ) from failure
                give_up = failure
        if self._departure is not departure:
            return
        progress("releasing the machine")
        await far.release()
        if departure.haul is None and self._manifest.files_left:
            departure.haul = SyncResult(left=self._manifest.files_left)
        haul, self._manifest.files_left = departure.haul, []
        if give_up and haul:
            haul.left.append(f"all that was not copied yet ({str(give_up).rstrip('.')})")
            self._come_home()
        self.has_lost_files = bool(haul and haul.left)
        self.note(
            "machine.detached" if far.is_borrowed else "machine.released",
            reason=departure.reason,
            copied_back=len(haul.fetched) if haul else None,
            left=(haul.left + haul.links)[:_NAMED_FILES] if haul else [],
            run=job and job.run.id,
        )

    async def _fetch(
        self,
        far: RemoteMachine,
        haul: SyncResult,
        progress: Progress,
        is_leaving: Callable[[], bool],
    ) -> None:
        async with self._carrying():
            self._manifest.inputs_missing = True
            await self._luggage.fetch(far, progress, haul)
            if is_leaving():
                if not haul.left and not haul.links:
                    far.abandon_folder()
                if self._departure:
                    self._manifest.files_left = (haul.left + haul.links)[:_NAMED_FILES]
                self._come_home()

    @asynccontextmanager
    async def changing_over(self) -> AsyncIterator[None]:
        """Runs that come meanwhile wait, and then find the new machine."""
        try:
            async with self._transit:
                yield
        finally:
            self.schedule_release()

    async def fetch_files(self, job: Job) -> None:
        if self.far and self._manifest.files_away:
            await self._fetch(self.far, haul := SyncResult(), job.set_phase, lambda: True)
            job.run.notes += _described(haul)

    def leave(self, reason: str) -> None:
        self._departure = _PendingRelease(reason)
        self.schedule_release()

    async def give_up(self, reason: str, wants_files: bool) -> None:
        """At expiry. A machine that does not hand its files over is released without them."""
        if self.far and self.is_held and wants_files and self._manifest.files_away:
            with suppress(Refusal):
                await self.sync_and_release(reason)
        if self.far and self.is_held:
            if not wants_files:
                self.far.abandon_folder()
            self._come_home()
            self.leave(reason)


def _described(haul: SyncResult) -> list[str]:
    left = haul.left + [f"{path} (no regular file)" for path in haul.links]
    lists = {"Copied back": some(haul.fetched), "Not copied back": some(left, 20)}
    return [f"{words}: {names}." for words, names in lists.items() if names]
