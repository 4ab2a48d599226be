"""Points the person to a page. The link signs nobody in, so the agent may have it."""

from cellwright.core.access.caller import Caller
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.replies.reply import Reply


def page_url(core: WorkspaceManager, caller: Caller, workspace: Workspace | None) -> str | None:
    if (url := caller.links.base_url if caller.links else core.pages_url()) is None:
        return None
    return f"{url}/ui/w/{workspace.manifest.id}/" if workspace else f"{url}/ui/"


def add_page_if_waiting(
    reply: Reply, core: WorkspaceManager, caller: Caller, workspace: Workspace | None
) -> None:
    """Not for what waits on an upload or a consent, which have links of their own."""
    if reply.status != "waiting_human":
        return
    place = workspace.manifest.id if workspace else None
    is_asked = any(approval.workspace == place for approval in core.approvals.pending())
    if (is_asked or (workspace and workspace.manifest.taken_over)) and (
        url := page_url(core, caller, workspace)
    ):
        reply.text += f"\nThe person's page: {url}"
        reply.facts["page"] = url
