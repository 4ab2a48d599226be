"""What all workspaces share."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cellwright.core.access.approvals import Approvals
from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import FileGrants
from cellwright.core.access.host_grants import HostGrants
from cellwright.core.access.permissions import Permissions
from cellwright.core.access.secret_vault import SecretVault
from cellwright.core.artifacts.export_rules import ExportRules
from cellwright.core.artifacts.registry import Artifacts
from cellwright.core.budgets.limits import Budgets
from cellwright.core.documents.pairs.script_access import ScriptAccess
from cellwright.core.execution.spare_kernel import SpareKernel
from cellwright.core.machines.locations import FOLDERS
from cellwright.core.workspaces.index import WorkspaceIndex
from cellwright.core.workspaces.last_agent import LastAgents
from cellwright.errors import Refusal
from cellwright.redaction import Redactor
from cellwright.runtimes.registry import Providers
from cellwright.store.records import Manifest
from cellwright.store.store import Store


class Services:
    """The store, the providers, and the parts that serve a whole home."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.store = Store(home)
        self.providers = Providers(home)
        self.approvals = Approvals(self.store)
        self.grants = FileGrants(self.store, self.approvals)
        self.hosts = HostGrants(self.store, self.approvals)
        self.spare_kernel = SpareKernel(home / FOLDERS, self.providers, self.grants, self.approvals)
        self.permissions = Permissions(self.store, self.approvals)
        self.artifacts = Artifacts(self.store)
        self.export_rules = ExportRules(self.store, self.artifacts, self.permissions)
        self.budgets = Budgets(self.store.ledger, self.approvals)
        # The server's own secrets, which are kept out of what a kernel prints.
        self.redactor = Redactor()
        self.secrets = SecretVault(self.store, self.redactor)
        self.index = WorkspaceIndex(home, self.store, self.artifacts)
        self.workers = LastAgents(self.index, self.store)

    def script_access(self, caller: Caller, manifest: Manifest | None = None) -> ScriptAccess:
        own_paths = partial(self.index.protected_paths, str(caller.settings.root))
        return ScriptAccess(caller, manifest, self.permissions, own_paths)

    def script_access_of(self, manifest: Manifest) -> ScriptAccess | None:
        """A save has no caller, so it goes by the policy of the workspace's latest agent."""
        with suppress(Refusal):
            if caller := self.workers.of(manifest):
                settings = replace(caller.settings, root=Path(manifest.root))
                return self.script_access(replace(caller, settings=settings), manifest)
        return None
