"""One tool call from start to finish: arguments, repeats, the action, and the framed reply."""

import asyncio
import hashlib
import inspect
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_type_hints

from mcp.server import ServerRequestContext
from pydantic import ValidationError

from cellwright import limits
from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.actions.events import take_news
from cellwright.core.actions.waiting import LEAST_WAIT_SECONDS, AgentCall, AgentSession
from cellwright.errors import Refusal
from cellwright.mcp.arguments import Arguments, InWorkspace, Repeatable, Slow, explain, input_schema
from cellwright.policy.rules import Capability
from cellwright.redaction import Redactor
from cellwright.replies.links import add_links, add_page_if_waiting
from cellwright.replies.reply import Answer, Reply, frame
from cellwright.replies.runs import Bookmark, RunReport
from cellwright.replies.status import introduction
from cellwright.store.damage import damaged, is_damage
from cellwright.store.records import Manifest, Run
from cellwright.tasks import in_background
from cellwright.text import encodable, shorten

_log = logging.getLogger(__name__)
_REMEMBERED_RUNS = 200

Request = ServerRequestContext[Any, Any]


@dataclass(frozen=True)
class ToolSpec:
    """One tool. Its name, description and arguments are those of its handler."""

    handler: Callable[["Call", Any], Awaitable[Reply]]
    effect: Literal["reads", "asks", "adds", "changes"]
    # Whether a call that names no workspace means the one that its connection has used.
    implies_workspace: bool = True
    # It is listed only if the policy grants one of these. The core checks each call.
    needs: tuple[Capability, ...] = ()
    # Whether it takes up a call that is waiting for approval.
    resumes_parked: bool = False
    # Whether it can reach a service, or run code that can. Clients ask before calling such tools.
    may_use_network: bool = False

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


_Parked = tuple[ToolSpec, Arguments]


@dataclass
class Session(AgentSession[_Parked]):
    """What the calls of one MCP connection share."""

    bookmarks: dict[tuple[str, int], Bookmark] = field(default_factory=dict)
    # The questions whose form the client is showing, or has returned.
    forms_shown: set[str] = field(default_factory=set)
    # The id of the workspace that the latest reply was about, and the runtime told for each.
    last_workspace: str | None = None
    runtimes_told: dict[str, str] = field(default_factory=dict)
    # Each call with its JSON-RPC id.
    under_way: dict["Call", str] = field(default_factory=dict)

    def abandon(self, message_id: str) -> None:
        """Abandons calls with this id. Chats reuse ids, so all answer; output may repeat."""
        for call, its_id in self.under_way.items():
            call.is_abandoned |= its_id == message_id


class Call(AgentCall[_Parked]):
    """One tool call, which its handler gets."""

    def __init__(
        self, session: Session, request: Request, forms_returned: Mapping[str, object]
    ) -> None:
        super().__init__(session)
        self.request = request
        if params := request.session.client_params:
            name = params.client_info.title or params.client_info.name
            self.caller.client = encodable(shorten(name, 40))
        self.forms_returned, self.forms_shown = forms_returned, session.forms_shown
        self._session, self._bookmarks = session, session.bookmarks
        self._steps = itertools.count(1)

    async def report(self, run: Run, wait: float) -> Reply:
        """Waits for a run, and tells what this connection has not seen of it."""
        workspace = self.workspace
        assert workspace
        await self.wait_for_run(workspace, run, wait)
        key = (workspace.manifest.id, run.number)
        report = RunReport(workspace, run, self._bookmarks.get(key, Bookmark()))
        reply = await report.reply_in_turn(self.wait_for_room)
        add_links(reply, self.caller, workspace, run)
        if not self.is_abandoned:
            self._bookmarks.pop(key, None)
            self._bookmarks[key] = report.bookmark
            if len(self._bookmarks) > _REMEMBERED_RUNS:
                del self._bookmarks[next(iter(self._bookmarks))]
        return reply

    async def report_progress(self, message: str) -> None:
        if not self.is_abandoned:
            await self.request.session.report_progress(
                next(self._steps), message=encodable(message[:200])
            )

    async def perform(
        self, tool: ToolSpec, raw: dict[str, Any], note: Callable[[Answer], None]
    ) -> Answer:
        """Runs a tool, shielded so that a cancelled request never stops an action half-way."""

        async def answer_and_note() -> Answer:
            try:
                note(answer := await self._answer(tool, raw))
                return answer
            finally:
                self.give_up_room()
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
            if tool.effect != "reads":
                self.drop_parked(_named(given))
            resumes = tool.resumes_parked and not raw.get("run")
            if resumes and (parked := await self.resume_parked(_named(given), _wait_of(given))):
                tool, given = parked[0], _with_wait(parked[1], LEAST_WAIT_SECONDS)
            # A question handles its own repeats, which get the answer once there is one.
            if isinstance(given, Repeatable) and given.request_id and tool.effect != "asks":
                return await self._act_once(tool, given, given.request_id)
            return await self._act(tool, given)
        except Refusal as refusal:
            return await frame(Reply.refused(refusal), self.workspace, [], self.reply_redactor)
        except Exception as error:
            if is_damage(error):
                return await frame(Reply.refused(damaged(error)), None, [], Redactor())
            _log.exception("%s failed", tool.name)
            text = (
                f"Cellwright itself failed in {tool.name}; its log has the cause (daemon.log in "
                "its home, or the output of `serve`). Check with read_notebook what was done "
                "before trying again."
            )
            return await frame(Reply(text, "error"), None, [], Redactor())

    async def _act_once(self, tool: ToolSpec, given: Repeatable, request_id: str) -> Answer:
        async def act() -> tuple[Answer, bool]:
            meta = (answer := await self._act(tool, given))["meta"]
            # An export waits for its approval as a run, and a repeat must not start another.
            is_undone = not meta["run"] and meta.keys() & {"approval", "taken_over"}
            return answer, meta["status"] != "refused" and not is_undone

        # `text` may be a password, and even its hash would be a record of it.
        compared = given.model_dump_json(exclude={"wait", "workspace", "text"})
        fingerprint = hashlib.sha256(f"{tool.name}{compared}".encode()).hexdigest()
        implies = tool.implies_workspace and isinstance(given, InWorkspace)
        return await self.at_most_once(act, request_id, fingerprint, _named(given), implies)

    async def _act(self, tool: ToolSpec, given: Arguments) -> Answer:
        began, began_at = time.monotonic(), time.time()
        try:
            reply = await self.unless_taken_over(
                lambda left: tool.handler(self, _with_wait(given, left)),
                _wait_of(given),
                is_change=tool.effect in ("adds", "changes"),
            ) or still_taken_over(
                f"{tool.name} was not done, and will not be unless you call it again. "
                "wait_for_run waits for the hand-back."
            )
        except NeedsApproval as needed:
            reply = self._park(tool, given, needed)
        except Refusal as refusal:
            reply = Reply.refused(refusal)
        add_page_if_waiting(reply, self.core, self.caller, self.workspace)
        news = []
        if self.workspace and not self.is_abandoned:
            if self.workspace.manifest.created >= began_at and tool.implies_workspace:
                reply.text = f"{introduction(self.workspace, self.caller)}\n{reply.text}"
            news = await take_news(self.caller, self.workspace, began)
            reply.names_workspace |= self._is_place_news(self.workspace.manifest, given)
        news += [] if self.is_abandoned else self.take_notes()
        return await frame(reply, self.workspace, news, self.reply_redactor)

    def _is_place_news(self, manifest: Manifest, given: Arguments) -> bool:
        """Whether the caller may not know the workspace or runtime, or follows the revision."""
        session = self._session
        is_implied = session.last_workspace == manifest.id and not self.caller.has_many_chats
        is_known = is_implied or _named(given) == manifest.name
        is_known &= session.runtimes_told.get(manifest.id) == manifest.runtime
        session.last_workspace, session.runtimes_told[manifest.id] = manifest.id, manifest.runtime
        return not is_known or getattr(given, "expected_revision", None) is not None

    def _park(self, tool: ToolSpec, given: Arguments, needed: NeedsApproval) -> Reply:
        needed.workspace = self.workspace.name if self.workspace else needed.workspace
        if needed.workspace and isinstance(given, InWorkspace):
            given = given.model_copy(update={"workspace": needed.workspace})
        self.park((tool, given), _named(given), needed)
        how = " without `workspace`" if self.caller.has_many_chats and not _named(given) else ""
        text = (
            f"{needed.message} Nothing is done yet. Tell the person, then call wait_for_run{how}."
        )
        return Reply(text, "waiting_human", facts={"approval": needed.approval.id})


def still_taken_over(advice: str) -> Reply:
    return Reply(advice, "waiting_human", facts={"taken_over": True})


def _named(given: Arguments) -> str | None:
    return given.workspace if isinstance(given, InWorkspace) else None


def _wait_of(given: Arguments) -> float:
    return given.wait if isinstance(given, Slow) else limits.DEFAULT_WAIT_SECONDS


def _with_wait(given: Arguments, seconds: float) -> Arguments:
    is_change = isinstance(given, Slow) and given.wait != seconds
    return given.model_copy(update={"wait": seconds}) if is_change else given
