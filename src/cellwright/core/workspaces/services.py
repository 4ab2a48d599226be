"""What all workspaces share."""

import os
from pathlib import Path

from cellwright.core.access.approvals import Approvals
from cellwright.core.access.caller import OPERATOR
from cellwright.core.access.file_grants import FileGrants
from cellwright.core.access.permissions import Permissions
from cellwright.core.artifacts.export_rules import ExportRules
from cellwright.core.artifacts.registry import Artifacts
from cellwright.core.budgets.limits import Budgets
from cellwright.core.execution.spare_kernel import SpareKernel
from cellwright.core.machines.locations import FOLDERS
from cellwright.redaction import Redactor
from cellwright.runtimes.registry import Providers
from cellwright.store.records import Manifest
from cellwright.store.store import Store


class Services:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.store = Store(home)
        self.providers = Providers(home)
        self.approvals = Approvals(self.store)
        self.grants = FileGrants(self.store, self.approvals)
        self.spare_kernel = SpareKernel(home / FOLDERS, self.providers, self.grants)
        self.permissions = Permissions(self.store, self.approvals)
        self.artifacts = Artifacts(self.store)
        self.export_rules = ExportRules(self.store, self.artifacts, self.permissions)
        self.budgets = Budgets(self.store.ledger, self.approvals)
        # The server's own secrets, which are kept out of what a kernel prints.
        self.redactor = Redactor()
        self.manifests: dict[str, Manifest] = {}
        self._by_root: dict[str, list[Manifest]] = {}
        self._by_notebook: dict[Path, list[Manifest]] = {}
        for manifest in self.store.manifests():
            self.add_manifest(manifest)

    def add_manifest(self, manifest: Manifest) -> None:
        self.manifests[manifest.id] = manifest
        self._by_root.setdefault(manifest.root, []).append(manifest)
        self._by_notebook.setdefault(Path(manifest.root, manifest.notebook), []).append(manifest)

    def protected_paths(self, root: str) -> list[str]:
        """Those of Cellwright's own below that root: open notebooks, bundles and the home."""
        near = (m for other, ones in self._by_root.items() if _overlap(root, other) for m in ones)
        notebooks = [
            os.path.join(m.root, m.notebook) for m in near if m.status.is_open or m.unsaved
        ]
        ours = [*notebooks, *self.artifacts.bundle_folders(), str(self.home)]
        return sorted({path for path in ours if path.startswith(f"{root}/")})

    def is_anothers_work(
        self, subject: str, only_workspace: str | None, is_apart: bool, path: Path
    ) -> bool:
        """Whether only workspaces that this subject may not know of have used that file.

        A server's one identity has the operator's root, with the notebooks that are not in use.
        """
        if self.artifacts.is_in_anothers_bundle(subject, only_workspace, path):
            return True
        users = self._by_notebook.get(path, [])
        users = [m for m in users if is_apart or m.subject != OPERATOR or m.status.is_open]
        return bool(users) and not any(
            m.subject == subject and only_workspace in (None, m.name) for m in users
        )


def _overlap(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
