"""Reading the event log: which events each kind of caller gets."""

from collections import deque

from cellwright.core.access.caller import OPERATOR
from cellwright.core.actions.command import Command
from cellwright.store.records import Event


def operator_log(
    command: Command,
    workspace: str | None,
    event_type: str | None,
    last: int,
    actor: str | None,
    since: float,
    subject: str | None,
) -> list[tuple[Event, str | None, str]]:
    """Each event with its workspace's name and its subject. A negative `last` means all."""
    core = command.core
    workspace_id = command.named(workspace, subject).id if workspace else None
    most = -1 if subject else last
    chosen = []
    for event in core.store.events.matching(workspace_id, event_type, actor, since, most):
        manifest = core.index.manifests.get(event.workspace or "")
        whose = manifest.subject if manifest else event.data.get("subject") or OPERATOR
        if not subject or whose == subject.lower():
            chosen.append((event, manifest.name if manifest else None, whose))
    return list(deque(chosen, last if last >= 0 else None))
