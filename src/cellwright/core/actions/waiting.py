"""How an agent's call waits: for a run, an approval, an answer, or a person's hand-back.

A call that needs approval is parked, and the next wait_for_run resumes it. A call that is repeated
with its `request_id` gets the first answer.
"""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cellwright import limits
from cellwright.core.access.caller import PERSON, Caller
from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.access.secret_vault import SecretOwner
from cellwright.core.actions import takeover
from cellwright.core.journal import TakenOver
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.redaction import Redactor
from cellwright.store.records import Approval, Event, Run
from cellwright.tasks import first_of

# The wait that a call still gets after it has spent its own `wait` on a person.
LEAST_WAIT_SECONDS = 5
# Longer than any client that we know of waits before it tries a call again.
_RETRY_SECONDS = 900

# Whatever a front end needs to repeat a parked call.
P = TypeVar("P")
T = TypeVar("T")


@dataclass
class AgentSession(Generic[P]):
    """What the calls of one connection share."""

    core: WorkspaceManager
    caller: Caller
    # Set when the server is about to stop.
    stopping: asyncio.Event | None = None
    # The latest call that needs approval; by workspace, where the connection has many chats.
    parked: dict[str | None, tuple[P, NeedsApproval]] = field(default_factory=dict)
    # The approvals that it has been reminded of.
    reminded: set[str] = field(default_factory=set)
    # The approvals outside any workspace that a call has waited for. Another may have asked first.
    awaited: set[str] = field(default_factory=set)


class AgentCall(ABC, Generic[P]):
    """One call of an agent's: its caller, the workspace that it means, and its waits."""

    def __init__(self, session: AgentSession[P]) -> None:
        self.core, self.caller = session.core, session.caller.for_one_call()
        self.workspace: Workspace | None = None
        # Set when nobody will read the reply, so that no event or output is marked as read.
        self.is_abandoned = False
        self._shared = session
        self._is_change = self._was_parked = self._has_room = False

    @abstractmethod
    async def report_progress(self, message: str) -> None: ...

    @property
    def redactor(self) -> Redactor:
        if self.workspace:
            return self.workspace.redactor
        return self.core.secrets.redactor_for(SecretOwner.of(self.caller))

    @property
    def reply_redactor(self) -> Redactor:
        return self.core.secrets.redactor_for(SecretOwner.of(self.caller), is_for_reply=True)

    async def use(
        self, name: str | None, create: bool = False, has_inputs: bool = False
    ) -> Workspace:
        workspace = self.workspace = await self.core.use(self.caller, name, create, has_inputs)
        if self._is_change:
            workspace.journal.require_turn(self.caller.actor)
        if self._was_parked:
            takeover.require_informed(self.caller, workspace)
        return workspace

    async def wait_for_room(self) -> None:
        """Call it before loading large outputs, which stay in memory until the reply is made."""
        if not self._has_room:
            await self.core.large_replies.acquire()
            self._has_room = True

    def give_up_room(self) -> None:
        if self._has_room:
            self._has_room = False
            self.core.large_replies.release()

    async def awaited(
        self, name: str | None, run_id: str | None
    ) -> list[Approval] | Approval | Run | None:
        """What wait_for_run means, in this order.

        Approved calls that have to be made again; a question; the hand-back, as None; a run.
        """
        if run_id is None and (undone := self._take_undone(name)):
            return undone
        workspace = await self.use(name)
        if question := workspace.questions.awaited(run_id):
            return question
        if run_id is None and takeover.is_awaited(self.caller, workspace):
            return None
        return workspace.jobs.find(run_id)

    async def wait_for_run(self, workspace: Workspace, run: Run, seconds: float) -> None:
        """Waits for a run, and then stores its output so far."""
        seconds = min(seconds, limits.MAX_WAIT_SECONDS)
        await self._wait(workspace.jobs.wait(run, seconds, self.report_progress))
        workspace.router.flush()
        workspace.jobs.secure_output(run)
        job = workspace.jobs.active.get(run.number)
        if job and (asking := workspace.jobs.holding_up(job)) and (wait := asking.waits.current):
            # The reply says what a person has to do. The next call waits until they have.
            wait.is_shown = wait.kind in ("action", "consent")

    async def wait_for_answer(self, question: Approval, seconds: float) -> Approval:
        why = f"Waiting for a person to answer {question.id}"
        await self._wait_until(lambda: self.current(question).state != "pending", seconds, why)
        if self.workspace and not self.is_abandoned:
            self.workspace.questions.note_told(question)
        return self.current(question)

    def current(self, question: Approval) -> Approval:
        return self.core.store.approvals.get(question.id) or question

    async def wait_for_hand_back(self, workspace: Workspace, seconds: float) -> bool:
        why = f"A person has taken {workspace.name} over; waiting for them to hand it back"
        await self._wait_until(lambda: not workspace.manifest.taken_over, seconds, why)
        return not (workspace.manifest.taken_over or self.is_abandoned)

    async def unless_taken_over(
        self, act: Callable[[float], Awaitable[T]], wait: float, is_change: bool
    ) -> T | None:
        """Acts, after the hand-back if a person has the workspace. `act` gets the wait left.

        None if the wait is over first: the call is then dropped, and never done later.
        """
        deadline, left = time.monotonic() + min(wait, limits.MAX_WAIT_SECONDS), wait
        self._is_change = is_change
        while True:
            try:
                return await act(left)
            except TakenOver as taken:
                workspace = self.workspace = await self.core.enter(self.caller, taken.manifest)
            if not await self.wait_for_hand_back(workspace, deadline - time.monotonic()):
                return None
            await workspace.file.merge_edits()
            takeover.require_informed(self.caller, workspace)
            left = max(deadline - time.monotonic(), min(wait, LEAST_WAIT_SECONDS))

    def park(self, call: P, name: str | None, needed: NeedsApproval) -> None:
        self._shared.parked[self._parking_key(name)] = call, needed
        if needed.approval.workspace is None:
            self._shared.awaited.add(needed.approval.id)

    def take_notes(self) -> list[Event]:
        """The decisions with a note that are in no workspace's news, as events."""
        events = []
        for approval in self.core.approvals.take_notes(self.caller.actor, self._shared.awaited):
            data = {"id": approval.id, "summary": approval.summary, "note": approval.answer}
            when = approval.settled or approval.created
            events.append(Event(0, None, when, PERSON, f"approval.{approval.state}", data))
        return events

    def drop_parked(self, name: str | None) -> None:
        """Forgets the parked call. A caller that asks for another change has moved on."""
        self._shared.parked.pop(self._parking_key(name), None)

    async def resume_parked(self, name: str | None, seconds: float) -> P | None:
        """The parked call, once a person has decided or the time is up."""
        all_parked, key = self._shared.parked, self._parking_key(name)
        if not (parked := all_parked.get(key)) or name not in (None, parked[1].workspace):
            return None
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, limits.MAX_WAIT_SECONDS)):
                await self._wait(self.core.approvals.decided(parked[1].approval))
        if all_parked.get(key) is not parked or self.is_abandoned:
            return None
        self._was_parked = True
        return all_parked.pop(key)[0]

    def _parking_key(self, name: str | None) -> str | None:
        return name if self.caller.has_many_chats else None

    def _take_undone(self, name: str | None) -> list[Approval]:
        """Approved calls to make again, as only the latest is parked, and only in memory."""
        granted, reminded = self.core.approvals.granted_to(self.caller.actor), self._shared.reminded
        if self.caller.has_many_chats:
            named = {m.id for m in self.core.index.owned(self.caller) if m.name == name}
            granted = [approval for approval in granted if approval.workspace in {None, *named}]
        undone = [approval for approval in granted if approval.id not in reminded]
        if not self.is_abandoned:
            reminded.update(approval.id for approval in undone)
        return undone

    async def at_most_once(
        self,
        act: Callable[[], Awaitable[tuple[T, bool]]],
        request_id: str,
        fingerprint: str,
        name: str | None,
        implies_workspace: bool,
    ) -> T:
        """Runs `act` once per id. It returns a JSON-able answer, and whether it used the id."""
        caller, requests = self.caller, self.core.requests
        if name is None and implies_workspace and not caller.has_many_chats:
            implied = self.core.index.identify(caller, None)
            name = implied.name if implied else None
        earlier = await requests.earlier(caller, request_id, name, fingerprint)
        if earlier and (name or not self._is_another_chats(earlier.workspace)):
            if not earlier.answer:
                raise Refusal(
                    "invalid_input",
                    f"The call {request_id!r} was done, and its reply is no longer kept. See the "
                    "result with read_notebook, or use a new request_id to do it again.",
                )
            if earlier.workspace:
                await self.use(earlier.workspace)
            first: T = json.loads(earlier.answer)
            return first
        with requests.attempt(caller, request_id, name, fingerprint) as attempt:
            answer, has_acted = await act()
            if has_acted:
                attempt.workspace = self.workspace.name if self.workspace else None
                attempt.answer = json.dumps(answer)
        return answer

    def _is_another_chats(self, name: str | None) -> bool:
        """Whether the workspace is too old, or closed, for this to be a retry. Chats reuse ids."""
        return self.caller.has_many_chats and any(
            not m.status.is_open or m.created < time.time() - _RETRY_SECONDS
            for m in self.core.index.owned(self.caller)
            if m.name == name
        )

    async def _wait_until(self, is_over: Callable[[], bool], seconds: float, why: str) -> None:
        assert self.workspace
        waiting = self.workspace.jobs.wait_until(
            lambda: self.is_abandoned or is_over(),
            min(seconds, limits.MAX_WAIT_SECONDS),
            lambda: self.report_progress(why),
        )
        await self._wait(waiting)

    async def _wait(self, waiting: Coroutine[Any, Any, object]) -> None:
        """Awaits `waiting`, or returns early when the server stops."""
        self.give_up_room()
        if stopping := self._shared.stopping:
            await first_of(waiting, stopping.wait())
        else:
            await waiting
