"""What an agent's calls do while a person has the workspace: they wait, and say why."""

import time
from typing import TYPE_CHECKING

from cellwright import limits
from cellwright.core.actions import takeover
from cellwright.core.journal import TakenOver
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.mcp.arguments import Arguments, Slow
from cellwright.replies.reply import Reply

if TYPE_CHECKING:
    from cellwright.mcp.calls import Call, ToolSpec

_LEAST_WAIT_SECONDS = 5


async def act_in_turn(call: "Call", tool: "ToolSpec", given: Arguments) -> Reply:
    """A call that outlasts its wait is dropped, and never done later."""
    wait = given.wait if isinstance(given, Slow) else limits.DEFAULT_WAIT_SECONDS
    deadline = time.monotonic() + min(wait, limits.MAX_WAIT_SECONDS)
    call.needs_turn = tool.effect in ("adds", "changes")
    while True:
        try:
            return await tool.handler(call, given)
        except TakenOver as held:
            workspace = call.workspace = await call.core.enter(call.caller, held.manifest)
        if not await _is_handed_back(call, workspace, deadline - time.monotonic()):
            return _still_taken(
                f"{tool.name} was not done, and will not be unless you call it again. "
                "wait_for_run waits for the hand-back."
            )
        await workspace.file.take_in_changes()
        require_informed(call, workspace)
        if isinstance(given, Slow):
            left = max(deadline - time.monotonic(), min(wait, _LEAST_WAIT_SECONDS))
            given = given.model_copy(update={"wait": left})


def require_informed(call: "Call", workspace: Workspace) -> None:
    """For a call that has waited, for the hand-back or through it for an approval."""
    if takeover.has_news_for(call.caller, workspace):
        raise Refusal(
            "stale_revision",
            "Nothing was done, as you called before you knew what the person did or said. The "
            "workspace is yours again: call again if you still mean it.",
        )


async def wait_for_hand_back(call: "Call", workspace: Workspace, wait: float) -> Reply:
    if not await _is_handed_back(call, workspace, min(wait, limits.MAX_WAIT_SECONDS)):
        return _still_taken("Call wait_for_run again; it answers as soon as they do.")
    run = takeover.run_across(workspace)
    reply = await call.report(run, 0) if run else Reply("")
    again = "The workspace is yours again. No call that waited for the person was done later."
    reply.text = f"{again}\n{reply.text}".strip()
    return reply


async def _is_handed_back(call: "Call", workspace: Workspace, seconds: float) -> bool:
    await call.wait_until(
        lambda: not workspace.manifest.taken_over,
        seconds,
        f"A person has taken {workspace.name} over; waiting for them to hand it back",
    )
    return not (workspace.manifest.taken_over or call.is_abandoned)


def _still_taken(advice: str) -> Reply:
    return Reply(advice, "waiting_human", facts={"taken_over": True})
