"""The rule for secret files on imports and exports, also for the registry's copies of them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.artifacts.object_stores import StoredObject
from cellwright.core.artifacts.registry import secret_source
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.store.artifacts import Artifact

if TYPE_CHECKING:
    from cellwright.core.workspaces.workspace import Workspace

ONLY_BY_NAME = "A secret file goes only by name, and with a person's approval, so not"

Source = Entry | Artifact | StoredObject


def _secret_place(workspace: "Workspace", caller: Caller, source: Source) -> tuple[str, str] | None:
    """The root and path of the secret file that this is, or is a copy of."""
    rules = file_rules(caller)
    if isinstance(source, Entry) and rules.is_secret(source.path):
        return workspace.manifest.root, source.path
    if isinstance(source, Artifact) and (path := secret_source(source, rules)):
        return source.root, path
    return None


def is_allowed(workspace: "Workspace", caller: Caller, source: Source) -> bool:
    place = _secret_place(workspace, caller, source)
    return not place or workspace.grants.has(workspace.manifest, "secret", "/".join(place))


def require_allowed(workspace: "Workspace", caller: Caller, sources: Iterable[Source]) -> None:
    """Raises NeedsApproval until a person has decided."""
    for place in filter(None, (_secret_place(workspace, caller, one) for one in sources)):
        try:
            workspace.grants.require_readable(caller, workspace.manifest, *place)
        except NeedsApproval as waiting:
            if not workspace.manifest.one_shot:
                raise
            # This workspace is gone by the time that a person decides.
            raise Refusal(
                "denied",
                f"{place[1]} is a secret file. To allow it, run `cellwright approve "
                f"{waiting.approval.id} --always`, and try again.",
            ) from None
        workspace.mask_secrets()


def imported_copies(workspace: "Workspace", allowed: set[str]) -> list[str]:
    """The registry's files for the secret inputs. Code may hold what the originals no longer do."""
    manifest, inputs = workspace.manifest, workspace.inputs
    known = inputs.by_path.values() if allowed else ()
    maybe = (
        one for one in known if not one.from_root or f"{manifest.root}/{one.source}" in allowed
    )
    return [
        str(workspace.artifacts.content(artifact))
        for artifact in filter(None, map(inputs.registered, maybe))
        if f"{artifact.root}/{artifact.source}" in allowed
    ]
