"""The one way for a run to wait for a person: for an approval, an upload, input() or a tab."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from cellwright.core.access.approvals import Approvals
from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.journal import Journal
from cellwright.runtimes.api.waits import Wait
from cellwright.store.records import Run

T = TypeVar("T")
# The events that begin and end each kind of wait.
_EVENTS = {
    "action": ("run.held", "run.resumed"),
    "input": ("input.requested", "input.ended"),
    "password": ("input.requested", "input.ended"),
    "consent": ("consent.requested", "consent.ended"),
}


@dataclass(eq=False)
class Waits:
    """What one run waits for. Several of its tasks may wait, and the latest is the one shown."""

    run: Run
    stop: asyncio.Future[str]
    journal: Journal
    approvals: Approvals
    announce: Callable[[], None]

    def __post_init__(self) -> None:
        self._open: list[Wait] = []
        self._since = 0.0
        self.current: Wait | None = None
        # The run has been asked to stop, and only a person can stop it.
        self._is_for_stop = False
        # For how long the latest execution has waited for an action.
        self.paused_seconds = 0.0

    @property
    def is_over(self) -> bool:
        return self.run.finished

    @property
    def action(self) -> str | None:
        """What a person has to do, unless it is to answer the cell's own prompt."""
        return self.current.text if self.current and self.current.kind == "action" else None

    @property
    def is_news(self) -> bool:
        """Whether a caller has yet to hear of the wait. False for a run that is ending."""
        is_ending = self.stop.done() and not self._is_for_stop
        return bool(self.current and not self.current.is_shown and not is_ending)

    def recover(self) -> None:
        """Restores the prompt, if any, of a cell that an earlier daemon left running."""
        if prompt := self.run.executions[-1].prompt:
            kind: Any = "password" if prompt.get("password") else "input"
            link = prompt.get("link")
            self.current = Wait(prompt.get("text", ""), link, "consent" if link else kind)
            self._open.append(self.current)
            self.journal.waiting_runs.add(self.run.number)
        else:
            self.run.status = "running"

    def begin(self, wait: Wait) -> None:
        self._open.append(wait)
        self._show_latest()

    def end(self, *waits: Wait, **facts: str) -> None:
        for wait in waits:
            if wait in self._open:
                self._open.remove(wait)
        self._show_latest(**facts)

    def end_prompts(self, **facts: str) -> None:
        self.end(*(wait for wait in self._open if wait.kind != "action"), **facts)

    def end_all(self) -> None:
        self.end(*self._open)
        # Timers and tasks keep this in their context, and must not keep the workspace with it.
        self.announce = lambda: None

    @contextmanager
    def waiting(self, wait: Wait) -> Iterator[None]:
        try:
            self.begin(wait)
            yield
        finally:
            self.end(wait)

    async def until_approved(
        self,
        check: Callable[[], T | Awaitable[T]],
        on_request: Callable[[str], None] = lambda approval: None,
    ) -> T:
        """Repeats a check until it needs no approval. One that is left open is withdrawn."""
        while True:
            try:
                result = check()
                return await result if isinstance(result, Awaitable) else result
            except NeedsApproval as needed:
                on_request(needed.approval.id)
                self.run.facts["approval"] = needed.approval.id
                try:
                    with self.waiting(Wait(needed.message)):
                        await self.approvals.decided(needed.approval)
                finally:
                    del self.run.facts["approval"]
                    self.approvals.withdraw(needed.approval)

    def _show_latest(self, **facts: str) -> None:
        # A task that the run has started may go on waiting after it.
        latest = self._open[-1] if self._open and not self.is_over else None
        if latest == self.current:
            return
        if ended := self.current:
            self.paused_seconds += time.time() - self._since if self.action else 0
            self.current = None
            self._record(ended, **facts)
        if latest:
            self.current, self._since, latest.is_shown = latest, time.time(), False
            self._is_for_stop = bool(self.action) and self.stop.done()
            self._record(latest)
            self.announce()

    def _record(self, wait: Wait, **facts: object) -> None:
        """Stores the beginning of the current wait, or the end of another."""
        run, journal, begins = self.run, self.journal, wait is self.current
        is_input = wait.kind in ("input", "password")
        (journal.waiting_runs.add if begins else journal.waiting_runs.discard)(run.number)
        run.status = ("needs_input" if is_input else "waiting_human") if begins else "running"
        status, event_type = journal.due_status, _EVENTS[wait.kind][not begins]
        if wait.kind == "action":
            if status.is_open and (begins or not journal.waiting_runs):
                journal.set_status(status, run.actor, event_type, run=run.id)
            return
        execution, asked = run.executions[-1], {"text": wait.text, "password": wait.kind != "input"}
        execution.status = run.status
        execution.prompt = (asked if is_input else {"link": wait.link}) if begins else None
        with journal.store.transaction():
            journal.store.save_run(journal.id, run)
            journal.store.save_execution(journal.id, run, execution)
            facts = {**asked} if begins and is_input else facts
            journal.set_status(status, run.actor, event_type, run=run.id, **facts)
