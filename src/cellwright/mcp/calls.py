"""One tool call from start to finish: arguments, repeats, the action, and the framed reply."""

import asyncio
import hashlib
import inspect
import itertools
import json
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_type_hints

from mcp.server import ServerRequestContext
from pydantic import ValidationError

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import NeedsApproval, PermissionRequest
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.mcp import turns
from cellwright.mcp.arguments import Arguments, InWorkspace, Repeatable, Slow, explain, input_schema
from cellwright.policy.rules import Capability
from cellwright.replies.links import add_links
from cellwright.replies.reply import Answer, Reply, frame
from cellwright.replies.runs import Bookmark, RunReport
from cellwright.replies.status import introduction
from cellwright.replies.ui_link import add_page_if_waiting
from cellwright.store.records import Approval, Run
from cellwright.tasks import in_background
from cellwright.text import encodable

_log = logging.getLogger(__name__)
_REMEMBERED_RUNS = 200
# Longer than any client that we know of waits before it tries a call again.
_RETRY_SECONDS = 900

Request = ServerRequestContext[Any, Any]


@dataclass(frozen=True)
class ToolSpec:
    """A tool's name, description and arguments are those of its handler."""

    handler: Callable[["Call", Any], Awaitable[Reply]]
    effect: Literal["reads", "asks", "adds", "changes"]
    # Whether a call that names no workspace means the one that its connection has used.
    implies_workspace: bool = True
    # It is listed only if the policy grants one of these. The core checks each call.
    needs: tuple[Capability, ...] = ()
    # Whether it takes up a call that is waiting for approval.
    resumes_parked: bool = False

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def description(self) -> str:
        return " ".join(str(inspect.getdoc(self.handler)).split())

    @cached_property
    def arguments(self) -> type[Arguments]:
        model: type[Arguments] = get_type_hints(self.handler)["given"]
        return model

    @cached_property
    def schema(self) -> dict[str, Any]:
        return input_schema(self.arguments)


@dataclass(frozen=True)
class _Parked:
    """A call that has done nothing, as it needs approval."""

    tool: ToolSpec
    given: Arguments
    waiting: NeedsApproval


@dataclass
class Session:
    core: WorkspaceManager
    caller: Caller
    bookmarks: dict[tuple[str, int], Bookmark] = field(default_factory=dict)
    # By workspace, where one connection stands for many chats.
    parked: dict[str | None, _Parked] = field(default_factory=dict)
    # The approvals that it has been reminded of.
    reminded: set[str] = field(default_factory=set)
    # The questions whose form its client has, or has given back.
    forms_shown: set[str] = field(default_factory=set)
    # Set when the server is about to stop.
    stopping: asyncio.Event | None = None
    # Each call with its JSON-RPC id.
    under_way: dict["Call", str] = field(default_factory=dict)

    def abandon(self, message_id: str) -> None:
        """Chats reuse each other's ids, so the calls still answer. One may see output twice."""
        for call, its_id in self.under_way.items():
            call.is_abandoned |= its_id == message_id


class Call:
    def __init__(
        self, session: Session, request: Request, forms_returned: Mapping[str, object]
    ) -> None:
        self.core = session.core
        self.caller = session.caller.for_one_call()
        self.workspace: Workspace | None = None
        self._session = session
        self._bookmarks = session.bookmarks
        self.request = request
        self.forms_returned = forms_returned
        self._steps = itertools.count(1)
        # Nobody will read the reply, so nothing may count as told.
        self.is_abandoned = False
        self.forms_shown = session.forms_shown
        # It changes or runs something, so it waits while a person has the workspace.
        self.needs_turn = False
        self._was_parked = False

    async def use(
        self, name: str | None, create: bool = False, has_inputs: bool = False
    ) -> Workspace:
        self.workspace = await self.core.use(self.caller, name, create, has_inputs)
        if self.needs_turn:
            self.workspace.journal.require_turn(self.caller.actor)
        if self._was_parked:
            turns.require_informed(self, self.workspace)
        return self.workspace

    async def wait_until(self, is_over: Callable[[], bool], seconds: float, why: str) -> None:
        assert self.workspace
        await self._wait(
            self.workspace.jobs.wait_until(
                lambda: self.is_abandoned or is_over(), seconds, lambda: self._tell_progress(why)
            )
        )

    async def report(self, run: Run, wait: float) -> Reply:
        workspace = self.workspace
        assert workspace
        await self._wait(
            workspace.jobs.wait(run, min(wait, limits.MAX_WAIT_SECONDS), self._tell_progress)
        )
        workspace.router.flush()
        workspace.jobs.secure_output(run)
        key = (workspace.manifest.id, run.number)
        report = RunReport(workspace, run, self._bookmarks.get(key, Bookmark()))
        reply = report.reply()
        add_links(reply, self.caller, workspace, run)
        if not self.is_abandoned:
            self._bookmarks.pop(key, None)
            self._bookmarks[key] = report.bookmark
            if len(self._bookmarks) > _REMEMBERED_RUNS:
                del self._bookmarks[next(iter(self._bookmarks))]
        return reply

    async def _wait(self, waiting: Coroutine[Any, Any, object]) -> None:
        if self._session.stopping is None:
            await waiting
            return
        either = [asyncio.create_task(step) for step in (waiting, self._session.stopping.wait())]
        try:
            done, _ = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in either:
                task.cancel()

    async def _tell_progress(self, message: str) -> None:
        if not self.is_abandoned:
            await self.request.session.report_progress(
                next(self._steps), message=encodable(message[:200])
            )

    async def perform(
        self, tool: ToolSpec, raw: dict[str, Any], note: Callable[[Answer], None]
    ) -> Answer:
        """A cancelled request, or a client that dies, never stops an action half-way."""

        async def answer_and_note() -> Answer:
            try:
                note(answer := await self._answer(tool, raw))
                return answer
            finally:
                del self._session.under_way[self]

        self._session.under_way[self] = str(self.request.request_id)
        try:
            return await asyncio.shield(in_background(answer_and_note()))
        except asyncio.CancelledError:
            self.is_abandoned = True
            raise

    async def _answer(self, tool: ToolSpec, raw: dict[str, Any]) -> Answer:
        try:
            try:
                given = tool.arguments.model_validate(raw)
            except ValidationError as error:
                raise explain(tool.name, tool.arguments, error) from None
            if parked := await self._parked_call(tool, raw):
                tool, given, self._was_parked = parked.tool, parked.given, True
            # A question knows its own repeats, which get the answer once there is one.
            if isinstance(given, Repeatable) and given.request_id and tool.effect != "asks":
                return await self._act_once(tool, given, given.request_id)
            return await self._act(tool, given)
        except Refusal as refusal:
            return await frame(Reply.refused(refusal), self.workspace, [])
        except Exception:
            _log.exception("%s failed", tool.name)
            text = (
                f"Cellwright itself failed in {tool.name}; its log has the cause (daemon.log in "
                "its home, or the output of `serve`). Check with read_notebook what was done "
                "before trying again."
            )
            return await frame(Reply(text, "error"), None, [])

    async def _parked_call(self, tool: ToolSpec, raw: dict[str, Any]) -> _Parked | None:
        """Any other change that the caller asks for meanwhile means that it has moved on."""
        all_parked, place = self._session.parked, self._parking_place(raw.get("workspace"))
        parked = all_parked.get(place)
        if tool.effect != "reads":
            all_parked.pop(place, None)
        if not (parked and tool.resumes_parked) or raw.get("run"):
            return None
        if raw.get("workspace") not in (None, parked.waiting.workspace):
            return None
        seconds = min(Slow.model_validate({"wait": raw.get("wait")}).wait, limits.MAX_WAIT_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wait(self.core.approvals.decided(parked.waiting.approval))
        if all_parked.get(place) is not parked or self.is_abandoned:
            return None
        del all_parked[place]
        # This call has used up some of its client's patience.
        changes = {"wait": 5} if isinstance(parked.given, Slow) else {}
        return replace(parked, given=parked.given.model_copy(update=changes))

    def _parking_place(self, workspace: str | None) -> str | None:
        return workspace if self.caller.has_many_chats else None

    def _park(self, tool: ToolSpec, given: Arguments, waiting: NeedsApproval) -> Reply:
        waiting.workspace = self.workspace.name if self.workspace else waiting.workspace
        if waiting.workspace and isinstance(given, InWorkspace):
            given = given.model_copy(update={"workspace": waiting.workspace})
        named = given.workspace if isinstance(given, InWorkspace) else None
        self._session.parked[self._parking_place(named)] = _Parked(tool, given, waiting)
        how = " without `workspace`" * (self.caller.has_many_chats and not named)
        text = (
            f"{waiting.message} Nothing is done yet. Tell the person, then call wait_for_run{how}."
        )
        return Reply(text, "waiting_human", facts={"approval": waiting.approval.id})

    def take_undone(self, workspace: str | None) -> list[Approval]:
        """Only the latest call stays parked, and none outlasts a daemon."""
        granted = self.core.approvals.granted_to(self.caller.actor)
        if self.caller.has_many_chats:
            named = {m.id for m in self.core.index.owned(self.caller) if m.name == workspace}
            granted = [approval for approval in granted if approval.workspace in {None, *named}]
        undone = [approval for approval in granted if approval.id not in self._session.reminded]
        if not self.is_abandoned:
            self._session.reminded.update(approval.id for approval in undone)
        return undone

    def may_read(self, workspace: Workspace) -> bool:
        need = PermissionRequest("notebook.read", "")
        return self.core.permissions.allows_unasked(self.caller, workspace.manifest, need)

    async def _act(self, tool: ToolSpec, given: Arguments) -> Answer:
        began, began_at = time.monotonic(), time.time()
        try:
            reply = await turns.act_in_turn(self, tool, given)
        except NeedsApproval as waiting:
            reply = self._park(tool, given, waiting)
        except Refusal as refusal:
            reply = Reply.refused(refusal)
        add_page_if_waiting(reply, self.core, self.caller, self.workspace)
        news = []
        if self.workspace and not self.is_abandoned:
            if self.workspace.manifest.created >= began_at and tool.implies_workspace:
                reply.text = f"{introduction(self.workspace.manifest)}\n{reply.text}"
            await self.workspace.file.take_in_changes()
            await self.workspace.originals.look(self.caller)
            await self.workspace.queue.look_unless_since(began)
            news = self.workspace.journal.take_news(self.caller)
            if not self.may_read(self.workspace):
                news = [event for event in news if not event.type.startswith(("cell.", "run."))]
        return await frame(reply, self.workspace, news)

    def _is_another_chats(self, workspace: str | None) -> bool:
        """Chats pick the same ids. Only a retry may be led to a workspace that it did not name."""
        return self.caller.has_many_chats and any(
            not m.status.is_open or m.created < time.time() - _RETRY_SECONDS
            for m in self.core.index.owned(self.caller)
            if m.name == workspace
        )

    async def _act_once(self, tool: ToolSpec, given: Repeatable, request_id: str) -> Answer:
        # `text` may be a password, and even its hash would be a record of it.
        essence = given.model_dump_json(exclude={"wait", "workspace", "text"})
        fingerprint = hashlib.sha256(f"{tool.name}{essence}".encode()).hexdigest()
        scope = given.workspace if isinstance(given, InWorkspace) else None
        implies = tool.implies_workspace and not self.caller.has_many_chats
        if scope is None and isinstance(given, InWorkspace) and implies:
            implied = self.core.index.identify(self.caller, None)
            scope = implied.name if implied else None
        earlier = await self.core.requests.earlier(self.caller, request_id, scope, fingerprint)
        if earlier and earlier.answer and (scope or not self._is_another_chats(earlier.workspace)):
            first: Answer = json.loads(earlier.answer)
            if first["meta"]["workspace"]:
                await self.use(first["meta"]["workspace"])
            return first
        with self.core.requests.attempt(self.caller, request_id, scope, fingerprint) as attempt:
            answer = await self._act(tool, given)
            meta = answer["meta"]
            # An export waits for its approval as a run, and a repeat must not start another.
            is_undone = not meta["run"] and meta.keys() & {"approval", "taken_over"}
            if meta["status"] != "refused" and not is_undone:
                attempt.workspace, attempt.answer = meta["workspace"], json.dumps(answer)
        return answer
