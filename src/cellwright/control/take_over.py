"""The commands that take a workspace over, and hand it back."""

from collections.abc import Callable

from cellwright.control.connection import CommandConnection
from cellwright.core.actions import takeover
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.store.records import Manifest
from cellwright.text import some


async def take_over(
    exchange: CommandConnection, workspace: str | None, subject: str | None
) -> None:
    found = await _meant(exchange, workspace, subject, "open", lambda m: m.status.is_open)
    takeover.take_over(exchange.caller, found)
    await exchange.send(
        line=f"{found.name} is yours. The agent waits until `cellwright hand-back {found.name}`."
    )
    going = [job.run.id for job in found.jobs.active.values() if not job.stop.done()]
    if going:
        await exchange.send(line=f"What is running goes on: {some(going)}.")


async def hand_back(
    exchange: CommandConnection, workspace: str | None, subject: str | None, note: str | None
) -> None:
    found = await _meant(exchange, workspace, subject, "taken over", lambda m: m.taken_over)
    was_taken = found.manifest.taken_over
    takeover.hand_back(exchange.caller, found, note)
    done = "is handed back" if was_taken else "was not taken over"
    await exchange.send(line=f"{found.name} {done}.")


async def _meant(
    exchange: CommandConnection,
    name: str | None,
    subject: str | None,
    state: str,
    fits: Callable[[Manifest], bool],
) -> Workspace:
    """With no name, the only one that fits."""
    fitting = [exchange.named(name, subject)] if name else exchange.nearest(fits, subject)
    if not fitting:
        raise Refusal("not_found", f"No workspace is {state}. See `cellwright list`.")
    if len(fitting) > 1:
        names = some([manifest.name for manifest in fitting])
        raise Refusal("invalid_input", f"Several workspaces are {state}: {names}. Name one.")
    return await exchange.core.load(fitting[0])
