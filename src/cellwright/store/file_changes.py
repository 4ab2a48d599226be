"""What runs have done to projects' files, and the old versions that undo puts back."""

import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cellwright.store.database import Tables

# As guest/file_versions.py describes a path. None for one that is absent.
State = dict[str, Any] | None


@dataclass
class FileChange:
    """One path of a project, before and after a run."""

    # The journal that it came from. A run has several if its threads outlive it.
    journal: str
    path: str
    before: State
    after: State
    # The name of the old bytes among the versions.
    kept: str | None = None
    # Or the path that still has them, after a move or an append.
    source: str | None = None
    # The old bytes were not made by a run of ours.
    is_original: bool = True
    # The new bytes were made by a run of ours.
    is_ours: bool = True
    # It is listed only because its database, or that one's journal, has changed.
    is_companion: bool = False
    id: int = 0


class FileChangeStore(Tables):
    """The changes by run and by path, and the limit on kept versions."""

    def __init__(self, sql: sqlite3.Connection, folder: Path) -> None:
        super().__init__(sql)
        self.folder = folder

    def add(self, workspace: str, run: int, root: str, change: FileChange) -> None:
        size = change.before["size"] if change.kept and change.before else 0
        place = workspace, run, root, json.dumps(change.path)
        body = json.dumps(vars(change))
        self._insert("file_changes", None, *place, change.kept, size, change.is_original, body)

    def update(self, change: FileChange) -> None:
        query = "UPDATE file_changes SET body = ? WHERE id = ?"
        self._sql.execute(query, (json.dumps(vars(change)), change.id))

    def of_run(self, workspace: str, run: int) -> list[FileChange]:
        return self._select("workspace = ? AND run = ? ORDER BY id", workspace, run)

    def latest_of(self, root: str, path: str) -> FileChange | None:
        condition = "root = ? AND path = ? ORDER BY id DESC LIMIT 1"
        return next(iter(self._select(condition, root, json.dumps(path))), None)

    def history_of(self, root: str, path: str) -> list[tuple[str, int, FileChange]]:
        """A path's changes, the oldest first, each with its workspace and run."""
        where, values = "root = ? AND path = ? ORDER BY id", (root, json.dumps(path))
        runs = self._sql.execute(f"SELECT workspace, run FROM file_changes WHERE {where}", values)
        changes = zip(runs.fetchall(), self._select(where, *values), strict=True)
        return [(workspace, run, change) for (workspace, run), change in changes]

    def paths_changed_by(self, workspace: str) -> list[str]:
        query = "SELECT DISTINCT path FROM file_changes WHERE workspace = ?"
        return [json.loads(path) for path in self._column(query, workspace)]

    def latest_runs(self, workspace: str, most: int = 1) -> list[int]:
        """The runs that changed any file, the latest change first."""
        query = "SELECT run FROM file_changes WHERE workspace = ? GROUP BY 1 ORDER BY max(id) DESC"
        return self._column(f"{query} LIMIT ?", workspace, most)

    def latest_workspaces(self, root: str) -> list[str]:
        """The workspaces that changed any of the root's files, the latest change first."""
        query = "SELECT workspace FROM file_changes WHERE root = ? GROUP BY 1 ORDER BY max(id) DESC"
        return self._column(query, root)

    def make_room(self, limit: int) -> list[tuple[str, bool]]:
        """Gives up versions until they fit: our own first, and the oldest first.

        Gives their names, each with whether it was an original. `remove` them after the commit.
        """
        rows = self._sql.execute(
            "SELECT kept, max(bytes), max(is_original) FROM file_changes WHERE kept IS NOT NULL"
            " GROUP BY kept ORDER BY 3, min(id)"
        ).fetchall()
        excess, dropped = sum(size for _, size, _ in rows) - limit, []
        for kept, size, is_original in rows:
            if excess > 0 and size:
                self._sql.execute("UPDATE file_changes SET kept = NULL WHERE kept = ?", (kept,))
                dropped.append((kept, bool(is_original)))
                excess -= size
        return dropped

    def remove(self, kept: str) -> None:
        for name in (kept, f"{kept}.link"):
            (self.folder / name).unlink(missing_ok=True)

    def _select(self, condition: str, *values: object) -> list[FileChange]:
        rows = self._sql.execute(
            f"SELECT id, kept, body FROM file_changes WHERE {condition}", values
        )
        return [FileChange(**json.loads(body) | {"id": n, "kept": kept}) for n, kept, body in rows]
