"""Keeps the notebook in step with its machine's browser tab, if that has one."""

import asyncio
import logging
import time
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass

from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.jobs.jobs import Jobs
from cellwright.core.journal import Journal
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.core.tab_sync.merge import TabMerge
from cellwright.errors import Refusal
from cellwright.redaction import Redactor
from cellwright.runtimes.api.machine import Machine
from cellwright.runtimes.api.tab import BrowserTab, ManualAction
from cellwright.store.records import Run

_log = logging.getLogger(__name__)
# A tab tells us of no edit, and may be shut at any moment.
_LOOK_SECONDS = 2
_LOOK_PAUSE_FACTOR = 20
# A browser can freeze a tab. The call then goes on, and the merge comes later.
_CALL_SECONDS = 10
_BEHIND = (
    "The person's page is slow to answer, so it may differ from the notebook for now. If that "
    "lasts, have them bring it to the front, or reload it."
)


@dataclass(eq=False)
class TabSync:
    """Merges the notebook with the machine's tab, if it has one: on demand and on a timer."""

    journal: Journal
    notebook: StoredNotebook
    jobs: Jobs
    machine: MachineLifecycle
    redactor: Redactor

    def __post_init__(self) -> None:
        self.manifest = self.journal.manifest
        self.current: BrowserTab | None = None
        self._problem: str | None = None
        self._rounds: asyncio.Task[None] | None = None
        self._wanted = asyncio.Event()
        # Resolved when the next round ends, with the refusal that cut it short, if any.
        self._next: asyncio.Future[Refusal | None] = asyncio.Future()

    def follow(self, machine: Machine) -> None:
        self._stop()
        self.current = tab = machine.tab
        if tab:
            self._sync = TabMerge(self.journal, self.notebook, self.redactor, tab)
            tab.place_cell = self._place

    @property
    def is_awaited(self) -> bool:
        return self.current is not None and not self.current.is_open

    @property
    def problem(self) -> str | None:
        return None if self.is_awaited else self._problem

    def by_hand(self, action: ManualAction) -> str:
        return self.current.manual_steps[action] if self.current else ""

    def invite_again(self) -> Run | None:
        """Shows the tab's link again. Returns the run that already waits for the tab, if any."""
        waiting = None
        for job in self.jobs.active.values():
            if not waiting and job.waits.action and (wait := job.waits.current) and wait.link:
                waiting, wait.is_shown = job, False
        # Otherwise the machine opens the browser by itself, as it comes up.
        if self.current and (waiting or self.machine.is_up):
            self.current.show()
        return waiting.run if waiting else None

    async def wait_until_open(self) -> None:
        """Waits until the tab is open and has been read, for a job that needs the machine."""
        if self.current:
            self._start()
            await self.current.wait_until_open()
            if not self._sync.has_read_since_connecting:
                await self._round()

    def leave(self) -> None:
        """Stops syncing, and disconnects. A held machine disconnects when it is released."""
        self._stop()
        if self.current and not self.machine.is_held:
            self.current.disconnect()

    def _stop(self) -> None:
        if self._rounds:
            self._rounds.cancel()
        self._rounds, self._problem = None, None

    async def keep_up(self) -> None:
        if self.current and self.manifest.status.is_open:
            self._start()
            if self._problem == _BEHIND:
                self._wanted.set()
            elif not self.is_awaited:
                try:
                    await asyncio.wait_for(self._round(), _CALL_SECONDS)
                except TimeoutError:
                    self._problem = _BEHIND

    async def _place(self, cell_id: str) -> str | None:
        if refusal := await self._round():
            raise refusal
        return self._sync.id_in_tab(cell_id)

    def _start(self) -> None:
        if self._rounds is None:
            # With an empty context, so that it does not belong to the job that asks first.
            self._rounds = asyncio.create_task(self._loop(), context=Context())

    async def _round(self) -> Refusal | None:
        self._start()
        self._wanted.set()
        return await asyncio.shield(self._next)

    async def _loop(self) -> None:
        pause = float(_LOOK_SECONDS)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), pause)
            self._wanted.clear()
            this, self._next, started = self._next, asyncio.Future(), time.monotonic()
            failure = None
            try:
                await self._sync.run_round()
            except Refusal as refusal:
                failure = refusal
            except Exception:
                _log.exception("The tab of %s could not be followed", self.manifest.name)
                failure = Refusal("runtime_unavailable", "daemon.log has the cause.")
            finally:
                this.set_result(failure)
            is_news = failure and not self.is_awaited
            problem = f"The notebook and the person's page may differ. {failure}"
            self._problem = problem if is_news else None
            took = time.monotonic() - started
            pause = min(max(took * _LOOK_PAUSE_FACTOR, _LOOK_SECONDS), _CALL_SECONDS)
