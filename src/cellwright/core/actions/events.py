"""Reading the event log: which events each kind of caller gets."""

from collections import deque

from cellwright.core.access.caller import OPERATOR, Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.command import Command
from cellwright.core.workspaces.workspace import Workspace
from cellwright.store.records import Event


def may_read(caller: Caller, workspace: Workspace) -> bool:
    """Whether a reply may quote cells unasked, which must need no approval or counted call."""
    need = PermissionRequest("notebook.read", "")
    return workspace.permissions.allows_unasked(caller, workspace.manifest, need)


async def take_news(caller: Caller, workspace: Workspace, began: float) -> list[Event]:
    """What others have done since the caller was last told. `began` is when its call did."""
    await workspace.file.merge_edits()
    await workspace.originals.look(caller)
    await workspace.queue.check_files_if_due(began)
    news = workspace.journal.take_news(caller)
    if may_read(caller, workspace):
        return news
    return [event for event in news if not event.type.startswith(("cell.", "run."))]


def last_events(caller: Caller, workspace: Workspace, kind: str | None, most: int) -> list[Event]:
    # The log holds the cells' sources.
    workspace.permit(caller, PermissionRequest("notebook.read", "the log", {"part": "the log"}))
    return list(workspace.journal.store.events.last(workspace.manifest.id, kind, most))


def operator_log(
    command: Command,
    workspace: str | None,
    event_type: str | None,
    last: int,
    actor: str | None = None,
    since: float = 0,
    subject: str | None = None,
) -> list[tuple[Event, str | None, str]]:
    """Each event with its workspace's name and its subject. A negative `last` means all."""
    core = command.core
    workspace_id = command.named(workspace, subject).id if workspace else None
    most = -1 if subject else last
    chosen = []
    for event in core.store.events.last(workspace_id, event_type, most, actor, since):
        manifest = core.index.manifests.get(event.workspace or "")
        whose = manifest.subject if manifest else event.data.get("subject") or OPERATOR
        if not subject or whose == subject.lower():
            chosen.append((event, manifest.name if manifest else None, whose))
    return list(deque(chosen, last if last >= 0 else None))
