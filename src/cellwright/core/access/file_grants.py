"""A person's permission for one file or folder, in one workspace or for all of a root."""

from pathlib import Path
from typing import Literal

from cellwright.core.access.approvals import Approvals
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.access.secret_links import linked_secrets
from cellwright.errors import Refusal
from cellwright.guest.file_rules import FileRules
from cellwright.runtimes.api.launch import FilePolicy
from cellwright.store.records import Approval, Manifest
from cellwright.store.store import Store

# To read a secret file; to read a folder outside the root; to run a Python from outside it; and to
# change a file with no version kept.
Access = Literal["secret", "outside", "python", "unkept"]


def file_rules(caller: Caller) -> FileRules:
    patterns = caller.policy.files
    rules, root = FileRules(patterns.hide, patterns.show, patterns.protect), caller.settings.root
    linked = (Path(path) for path in linked_secrets(str(root), rules))
    inside = [f"/{path.relative_to(root)}" for path in linked if root in path.parents]
    hidden = [*patterns.hide, *inside]
    return FileRules(hidden, patterns.show, patterns.protect) if inside else rules


class FileGrants:
    """Looks up and requests those permissions. Paths are absolute, and have no links in them."""

    def __init__(self, store: Store, approvals: Approvals) -> None:
        self._store = store
        self._approvals = approvals

    def granted(self, subject: str, root: str, workspace: str | None) -> dict[Access, set[str]]:
        found: dict[Access, set[str]] = {}
        for approval in self._store.approvals.approved_files():
            details = approval.details
            is_same_root = approval.subject == subject and details["root"] == root
            is_same_workspace = workspace and approval.workspace == workspace
            if (approval.is_standing and is_same_root) or is_same_workspace:
                found.setdefault(details["access"], set()).add(details["path"])
        return found

    def has(self, manifest: Manifest, access: Access, path: str) -> bool:
        return path in self.granted(manifest.subject, manifest.root, manifest.id).get(access, ())

    def for_launch(self, caller: Caller, manifest: Manifest | None) -> FilePolicy:
        root = manifest.root if manifest else str(caller.settings.root)
        subject = manifest.subject if manifest else caller.subject
        granted = self.granted(subject, root, manifest.id if manifest else None)
        secrets, folders = granted.get("secret", ()), granted.get("outside", ())
        return FilePolicy(file_rules(caller), frozenset(secrets), frozenset(folders))

    def request(
        self, manifest: Manifest, actor: str, access: Access, path: str, summary: str
    ) -> Approval:
        details = {"access": access, "path": path, "root": manifest.root}
        return self._approvals.request(
            manifest.id, actor, "file", summary, details, subject=manifest.subject
        )

    def require(
        self, caller: Caller, manifest: Manifest, access: Access, path: str, summary: str
    ) -> None:
        """Raises NeedsApproval until a person has decided."""
        if self.has(manifest, access, path):
            return
        approval = self.request(manifest, caller.actor, access, path, summary)
        if approval.state == "denied":
            said = f" They said: {approval.answer}" if approval.answer else ""
            raise Refusal("denied", f"A person has refused to let you {summary}.{said}")
        raise NeedsApproval(approval)

    def require_readable(self, caller: Caller, manifest: Manifest, top: str, path: str) -> None:
        """Requires a person's permission if the file at `path` below `top` is secret."""
        if file_rules(caller).is_secret(path):
            self.require(
                caller, manifest, "secret", f"{top}/{path}", f"read the secret file {path}"
            )
