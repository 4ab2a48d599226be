"""What the policy lets leave, by an export, a bundle or a download."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.access.permissions import PermissionRequest, Permissions
from cellwright.core.artifacts.registry import Artifacts, secret_source
from cellwright.errors import Refusal
from cellwright.policy.rules import DataClass
from cellwright.store.artifacts import Artifact
from cellwright.store.contents import Content
from cellwright.store.records import Manifest
from cellwright.store.store import Store
from cellwright.text import size


@dataclass(eq=False)
class ExportRules:
    """Refuses an export by its size, data class or content, or asks a person."""

    store: Store
    artifacts: Artifacts
    permissions: Permissions

    def require_room(
        self, caller: Caller, manifest: Manifest, contents: Iterable[Content], what: str
    ) -> None:
        """Counts exports against the disk budget, which repeated exports would otherwise evade."""
        most = caller.policy.budget.max_disk_bytes
        if not most:
            return
        held = self.store.artifacts.exported_sizes(manifest.subject, manifest.root, manifest.name)
        more = sum({c.sha256: c.size for c in contents if c.sha256 not in held}.values())
        if more and more + sum(held.values()) > most:
            rule = "budget.max_disk_bytes"
            reason = (
                f"That needs {size(more)} in the registry, where this workspace's exports hold "
                f"{size(sum(held.values()))} of {size(most)}. Export less, or have a person run "
                f"`cellwright artifacts remove` or raise {rule}."
            )
            raise self.permissions.denial(caller, manifest, what, rule, reason, "budget_exceeded")

    def require_release(self, caller: Caller, artifact: Artifact) -> None:
        """Checks a download, or any other way for its bytes to leave but a workspace's export."""
        self.permissions.require_granted(caller, "artifact.export")
        self.require_safe(caller, None, artifact.uri, artifact.pickle)
        if (secret := secret_source(artifact, file_rules(caller))) and not caller.is_operator:
            raise Refusal(
                "denied",
                f"It is a copy of the secret file {secret}. import_artifact asks a person for it.",
            )
        need = PermissionRequest(
            "artifact.export", artifact.uri, {"uri": artifact.uri}, (artifact.path,)
        )
        is_unproved = artifact.kind == "output" and not artifact.proved
        reading = []
        # Needs the right to import too, or saving over a file would be a way to read it.
        if artifact.kind == "replaced" and (source := artifact.source):
            reading.append(PermissionRequest("artifact.import", source, need.details, (source,)))
        data_class = self.artifacts.class_now(caller, artifact)
        self.require_export(caller, None, data_class, need, is_unproved, reading)

    def require_safe(
        self, caller: Caller, manifest: Manifest | None, what: str, pickle: str | None
    ) -> None:
        if pickle and caller.policy.is_strict:
            reason = f"A strict policy does not let {what} out. {pickle}"
            raise self.permissions.denial(caller, manifest, f"exporting {what}", "extends", reason)

    def require_class_may_leave(
        self, caller: Caller, manifest: Manifest | None, data_class: DataClass, what: str
    ) -> None:
        if caller.policy.data.rule_for(data_class).export == "denied":
            rule = f"data.{data_class}.export"
            reason = (
                f"That is {data_class} data, which the policy lets nobody export. Report what you "
                f"found, or have a person change {rule}."
            )
            raise self.permissions.denial(caller, manifest, f"exporting {what}", rule, reason)

    def require_export(
        self,
        caller: Caller,
        manifest: Manifest | None,
        data_class: DataClass,
        need: PermissionRequest,
        is_unproved: bool,
        other_needs: Iterable[PermissionRequest] = (),
    ) -> None:
        """Checks an export. One approval covers the grant, the class and a missing proof."""
        self.require_class_may_leave(caller, manifest, data_class, need.what)
        is_restricted = caller.policy.data.rule_for(data_class).export != "allowed"
        why = [f"{data_class} data"] if is_restricted else []
        if is_unproved and caller.policy.is_strict:
            why.append("not proved by publish_notebook")
        if why:
            details = {**need.details, "data_class": data_class}
            what = f"{need.what} ({'; '.join(why)})"
            need = replace(need, what=what, details=details, needs_person=True)
        self.permissions.require(caller, manifest, need, *other_needs)
