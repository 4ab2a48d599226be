"""Remembers each workspace's latest agent, so that a person's runs there get the same policy."""

import json
from dataclasses import replace

from cellwright.core.access import tokens
from cellwright.core.access.caller import Caller
from cellwright.core.access.policy_file import load_policy
from cellwright.core.access.project_root import IsWithheld
from cellwright.core.workspaces.index import WorkspaceIndex
from cellwright.settings import Settings
from cellwright.store.records import Manifest
from cellwright.store.store import Store


class LastAgents:
    """Stores that agent's settings, and rebuilds its Caller after a restart."""

    def __init__(self, index: WorkspaceIndex, store: Store) -> None:
        self._index = index
        self._store = store
        self._known: dict[str, Caller] = {}

    def note(self, manifest: Manifest, caller: Caller) -> None:
        """Stores the latest agent that may run code, or any caller until there is one."""
        known = self._known.get(manifest.id)
        if known and known.settings is caller.settings and known.policy is caller.policy:
            return
        can_run_code = not caller.is_person and caller.policy.is_granted("cell.execute")
        if not can_run_code and self._store.last_agent(manifest.id):
            return
        body = {
            "settings": caller.settings.storable(),
            "keeps_apart": caller.policy.keeps_apart,
            "token": caller.token,
        }
        # Clients that take turns with the same settings need no write, and so can read on a full
        # disk.
        if self._store.last_agent(manifest.id) != json.loads(json.dumps(body)):
            with self._store.transaction(durable=False):
                self._store.save_last_agent(manifest.id, body)
        self._known[manifest.id] = caller

    def forget(self, manifest: Manifest) -> None:
        self._known.pop(manifest.id, None)

    def of(self, manifest: Manifest) -> Caller | None:
        """The latest agent's Caller. After a restart, its policy is loaded again."""
        if known := self._known.get(manifest.id):
            return known
        if (body := self._store.last_agent(manifest.id)) is None:
            return None
        settings = Settings.from_json(body["settings"])
        policy = load_policy(settings.policy)
        policy = policy.model_copy(update={"keeps_apart": body["keeps_apart"]})
        caller = Caller("", "", settings, policy, manifest.subject, manifest.tenant)
        if settings.team_root:
            caller.is_withheld = self._withheld_from(manifest.subject, None)
        self._known[manifest.id] = self.under_its_token(manifest, caller)
        return self._known[manifest.id]

    def under_its_token(self, manifest: Manifest, caller: Caller) -> Caller:
        """Restricts the caller to the minted token of the workspace's agent, if it had one."""
        token_id = (self._store.last_agent(manifest.id) or {}).get("token")
        minted = token_id and next((t for t in self._store.tokens.all() if t.id == token_id), None)
        if not minted:
            return caller
        return replace(
            caller,
            policy=tokens.narrowed(caller.policy, minted),
            token=minted.id,
            only_workspace=minted.workspace,
            is_withheld=self._withheld_from(manifest.subject, minted.workspace),
        )

    def _withheld_from(self, subject: str, only_workspace: str | None) -> IsWithheld:
        return lambda path: self._index.is_anothers_work(subject, only_workspace, True, path)
