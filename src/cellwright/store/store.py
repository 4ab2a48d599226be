"""The store as a whole, with the tables that need no module of their own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cellwright.errors import Refusal
from cellwright.store.approvals import ApprovalStore
from cellwright.store.artifacts import ArtifactStore
from cellwright.store.blobs import Blobs, holding_blobs
from cellwright.store.browser_sessions import BrowserSessionStore
from cellwright.store.cache import CacheStore
from cellwright.store.contents import Contents
from cellwright.store.database import Database, Tables
from cellwright.store.download_cache import DownloadCacheStore
from cellwright.store.downloads import DownloadSlots
from cellwright.store.events import EventStore
from cellwright.store.file_changes import FileChangeStore
from cellwright.store.notebooks import NotebookStore
from cellwright.store.output_history import OutputHistory
from cellwright.store.outputs import OutputReader, OutputStore
from cellwright.store.records import Execution, Input, Manifest, RequestRecord, Run, Status
from cellwright.store.roots import RootStore
from cellwright.store.second_copy import recorded_rows
from cellwright.store.secrets import SecretStore
from cellwright.store.spending import Ledger
from cellwright.store.tokens import TokenStore
from cellwright.store.unclaimed import UnclaimedFiles


class Store(Tables):
    """A home's store: workspaces, runs, inputs and requests, and an attribute for the rest."""

    def __init__(self, home: Path) -> None:
        self.database = Database(home / "store.db")
        self.blobs = Blobs(home / "blobs")
        super().__init__(self.database.sql)
        self.transaction = self.database.transaction
        self.events = EventStore(self._sql)
        self.approvals = ApprovalStore(self._sql)
        self.artifacts = ArtifactStore(self._sql)
        self.contents = Contents(home / "artifacts")
        self.download_cache = DownloadCacheStore(home / "download-cache")
        self.downloads = DownloadSlots(home / "downloads")
        self.cache = CacheStore(self._sql, home / "cache")
        self.file_changes = FileChangeStore(self._sql, home / "versions")
        self.ledger = Ledger(self._sql)
        self.roots = RootStore(self._sql)
        self.secrets = SecretStore(home)
        self.tokens = TokenStore(self._sql)
        self.browser_sessions = BrowserSessionStore(self._sql)
        self.notebooks = NotebookStore(self._sql)
        self.outputs = OutputStore(self._sql, self.blobs)
        self.output_history = OutputHistory(self._sql)
        self.unclaimed = UnclaimedFiles(self.database, self._named_files)
        if self.unclaimed.follows_another_store:
            with suppress(Refusal), self.transaction():
                self.artifacts.reserve(
                    r for table, r in recorded_rows(home) if table == "artifacts"
                )
        self.database.keep_second_copy()
        # The ids of those that the collector has yet to look at.
        self.changed_workspaces: set[str] = set()

    def _named_files(self) -> dict[str, set[str]]:
        return {
            "blobs": self.outputs.used_blobs(),
            "artifacts": set(self._column("SELECT sha256 FROM artifacts WHERE NOT removed")),
            "workspaces": {manifest.folder_name for manifest in self.manifests()},
        }

    def close(self) -> None:
        self.unclaimed.renew_mark()
        self._sql.close()

    @contextmanager
    def output_snapshot(self) -> Iterator[OutputReader]:
        with holding_blobs(self.database.path.parent), self.database.snapshot() as reader:
            yield OutputReader(reader, self.blobs)

    def save_manifest(self, manifest: Manifest) -> None:
        self.changed_workspaces.add(manifest.id)
        self._sql.execute(
            "INSERT INTO workspaces VALUES (?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT (id) DO UPDATE SET root = ?3, name = ?4, body = ?5",
            (manifest.id, manifest.subject, manifest.root, manifest.name, _json(manifest)),
        )

    def manifests(self) -> list[Manifest]:
        bodies = self._bodies("workspaces ORDER BY rowid")
        return [Manifest(**{**body, "status": Status(body["status"])}) for body in bodies]

    def save_run(self, workspace: str, run: Run) -> None:
        body = json.dumps({**vars(run), "executions": []})
        self._insert("runs", workspace, run.number, run.finished, body, replace=True)

    def save_execution(self, workspace: str, run: Run, execution: Execution) -> None:
        body = _json(execution)
        self._insert("executions", workspace, run.number, execution.position, body, replace=True)

    def run(self, workspace: str, number: int) -> Run | None:
        return next(iter(self._runs(workspace, "number = ?", number)), None)

    def unfinished_runs(self, workspace: str) -> list[Run]:
        return self._runs(workspace, "finished = ?", 0)

    def runs_of_kind(self, workspace: str, kind: str) -> list[Run]:
        return self._runs(workspace, "json_extract(body, '$.kind') = ?", kind)

    def _runs(self, workspace: str, condition: str, value: int | str) -> list[Run]:
        query = f"runs WHERE workspace = ? AND {condition} ORDER BY number"
        runs = [Run(**body) for body in self._bodies(query, workspace, value)]
        for run in runs:
            query = "executions WHERE workspace = ? AND run = ? ORDER BY position"
            run.executions = [Execution(**b) for b in self._bodies(query, workspace, run.number)]
        return runs

    def executions_during(
        self, workspace: str, start: float, end: float
    ) -> list[tuple[int, Execution]]:
        """The executions in that span, with their runs' numbers. Uses machine times where known."""
        rows = self._sql.execute(
            "SELECT run, body FROM executions WHERE workspace = ?1 AND"
            " coalesce(json_extract(body, '$.machine_times[0]'), json_extract(body, '$.started'))"
            " <= ?3 AND"
            " coalesce(json_extract(body, '$.machine_times[1]'), json_extract(body, '$.ended'), ?2)"
            " >= ?2 ORDER BY run, position",
            (workspace, start, end),
        )
        return [(run, Execution(**json.loads(body))) for run, body in rows]

    def last_run_number(self, workspace: str) -> int:
        return self._value("SELECT max(number) FROM runs WHERE workspace = ?", workspace) or 0

    def save_input(self, workspace: str, record: Input) -> None:
        self._insert("inputs", workspace, json.dumps(record.path), _json(record), replace=True)

    def remove_input(self, workspace: str, path: str) -> None:
        query = "DELETE FROM inputs WHERE workspace = ? AND path = ?"
        self._sql.execute(query, (workspace, json.dumps(path)))

    def inputs(self, workspace: str) -> list[Input]:
        return [Input(**body) for body in self._bodies("inputs WHERE workspace = ?", workspace)]

    def requests(self, subject: str, root: str, request_id: str) -> list[RequestRecord]:
        rows = self._sql.execute(
            "SELECT id, workspace, connection, fingerprint, answer FROM requests"
            " WHERE subject = ? AND root = ? AND request_id = ? ORDER BY id DESC",
            (subject, root, request_id),
        )
        return [RequestRecord(*row) for row in rows]

    def add_request(self, subject: str, root: str, request_id: str, new: RequestRecord) -> int:
        query = "INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL) RETURNING id"
        row = subject, root, request_id, new.workspace, new.connection, new.fingerprint
        return int(self._value(query, *row))

    def answer_request(self, row: int, workspace: str | None, answer: str) -> None:
        query = "UPDATE requests SET workspace = ?, answer = ? WHERE id = ?"
        self._sql.execute(query, (workspace, answer, row))

    def remove_request(self, row: int) -> None:
        self._sql.execute("DELETE FROM requests WHERE id = ?", (row,))

    def remove_requests_of(self, manifest: Manifest) -> None:
        self._sql.execute(
            "DELETE FROM requests WHERE subject = ? AND root = ? AND workspace = ?",
            (manifest.subject, manifest.root, manifest.name),
        )

    def chosen_account(self, connection: str) -> str | None:
        query = "SELECT account FROM chosen_accounts WHERE connection = ?"
        return next((str(account) for (account,) in self._sql.execute(query, (connection,))), None)

    def choose_account(self, connection: str, account: str) -> None:
        self._insert("chosen_accounts", connection, account, replace=True)

    def last_agent(self, workspace: str) -> dict[str, Any] | None:
        return next(iter(self._bodies("workers WHERE workspace = ?", workspace)), None)

    def save_last_agent(self, workspace: str, body: dict[str, Any]) -> None:
        self._insert("workers", workspace, json.dumps(body), replace=True)


def _json(record: object) -> str:
    return json.dumps(vars(record))
