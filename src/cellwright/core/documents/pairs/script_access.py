"""Which scripts a pairing may reach. Whoever can write a notebook can name any path in it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.access.permissions import PermissionRequest, Permissions
from cellwright.errors import Refusal
from cellwright.policy.rules import Capability
from cellwright.store.records import Manifest


@dataclass(frozen=True)
class ScriptAccess:
    """Each check gives its objection as a clause, or None. Paths are relative to the root."""

    caller: Caller
    manifest: Manifest | None
    permissions: Permissions
    # Cellwright's own files and folders, as absolute paths.
    own_paths: Callable[[], list[str]]

    def against_touching(self, path: str) -> str | None:
        root, rules = self.caller.root, file_rules(self.caller)
        try:
            if root.locate(path) != path:
                return "it is reached through a link"
        except Refusal:
            return "it lies outside the root, or among Cellwright's own files"
        if rules.is_secret(path) or self.caller.is_withheld(root.top / path):
            return "it is a secret file"
        return None

    def against_reading(self, path: str, has_header: bool) -> str | None:
        """A script with jupytext's header is a notebook by its own word. Another is any file."""
        if has_header:
            return None
        if self.caller.policy.data.listed_class_of(path) in ("confidential", "restricted"):
            return "it is classified, and has no jupytext header"
        return self._lacking(path, "file.read" if self._is_in_place else "artifact.import")

    def against_writing(self, path: str) -> str | None:
        top = self.caller.settings.root
        is_ours = any(map((top / path).is_relative_to, map(Path, self.own_paths())))
        if is_ours or file_rules(self.caller).is_protected(str(top), path):
            return "it is write-protected"
        needed: Capability = "file.write" if self._is_in_place else "artifact.export"
        return self.against_touching(path) or self._lacking(path, needed)

    @property
    def _is_in_place(self) -> bool:
        return bool(self.manifest and self.manifest.in_place)

    def _lacking(self, path: str, capability: Capability) -> str | None:
        need = PermissionRequest(capability, path, paths=(path,))
        if self.permissions.allows_unasked(self.caller, self.manifest, need):
            return None
        return f"the policy does not grant {capability} for it outright"
