"""What the policy leaves to a team's member. The operator has the file itself."""

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.policy.rules import Capability


def _require(caller: Caller, workspace: Workspace, capability: Capability) -> None:
    if not caller.is_operator:
        need = PermissionRequest(capability, "the live notebook")
        workspace.permissions.require_in_scope(caller, workspace.manifest, need)


def require_reading(caller: Caller, workspace: Workspace) -> None:
    _require(caller, workspace, "notebook.read")


def may(caller: Caller, workspace: Workspace, capability: Capability) -> bool:
    try:
        _require(caller, workspace, capability)
    except Refusal:
        return False
    return True
