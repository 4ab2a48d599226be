"""What waits for a person's decision, and what they decided."""

import json

from cellwright.store.database import Tables
from cellwright.store.records import Approval


class ApprovalStore(Tables):
    """Requests for approval, and questions."""

    def save(self, approval: Approval) -> None:
        self._sql.execute(
            "INSERT INTO approvals VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT (id) DO UPDATE SET fingerprint = ?2, state = ?3, body = ?4",
            (approval.id, approval.fingerprint, approval.state, json.dumps(vars(approval))),
        )

    def get(self, approval_id: str) -> Approval | None:
        return next(iter(self._select("id = ?", approval_id)), None)

    def unused(self, fingerprint: str) -> Approval | None:
        return next(iter(self._select("fingerprint = ? AND state != 'used'", fingerprint)), None)

    def in_state(self, state: str) -> list[Approval]:
        return self._select("state = ?", state)

    def with_untold_note(self) -> list[Approval]:
        return self._select("json_extract(body, ?)", "$.has_untold_note")

    def approved_files(self) -> list[Approval]:
        return self._select("state = 'approved' AND json_extract(body, '$.kind') = ?", "file")

    def decided_hosts(self, workspace: str) -> list[Approval]:
        """Those of this workspace, and all that hold beyond one."""
        return self._select(
            "state IN ('approved', 'denied') AND json_extract(body, '$.kind') = 'host' AND"
            " (ifnull(json_extract(body, '$.workspace'), ?1) = ?1"
            " OR json_extract(body, '$.is_standing'))",
            workspace,
        )

    def of_root(self, root: str) -> list[Approval]:
        return self._select("json_extract(body, '$.details.root') = ?", root)

    def questions(self, workspace: str) -> list[Approval]:
        return self._select(
            "json_extract(body, '$.kind') = 'question' AND json_extract(body, '$.workspace') = ?",
            workspace,
        )

    def _select(self, condition: str, value: str) -> list[Approval]:
        bodies = self._bodies(f"approvals WHERE {condition} ORDER BY rowid", value)
        return [Approval(**body) for body in bodies]
