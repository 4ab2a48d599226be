"""Roots' identities, and every row that names a root, for when its folder has moved."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cellwright.store.database import Tables


@dataclass(frozen=True)
class RootChange:
    """A folder's old and new path."""

    old: str
    new: str

    def covers(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.old}/")

    def apply(self, value: Any) -> Any:
        """A JSON value, with each path at or below the old one moved."""
        if isinstance(value, str):
            return self.new + value.removeprefix(self.old) if self.covers(value) else value
        if isinstance(value, dict):
            return {key: self.apply(item) for key, item in value.items()}
        return type(value)(map(self.apply, value)) if isinstance(value, list | tuple) else value


class RootStore(Tables):
    """Remembers which folder each root was, and moves what belongs to one."""

    def identity_of(self, root: str) -> str | None:
        found = self._value("SELECT identity FROM roots WHERE path = ?", os.fsencode(root))
        return str(found) if found else None

    def with_identity(self, identity: str) -> list[str]:
        query = "SELECT path FROM roots WHERE identity = ? ORDER BY rowid DESC"
        return [os.fsdecode(path) for path in self._column(query, identity)]

    def note(self, root: str, identity: str) -> None:
        self._insert("roots", os.fsencode(root), identity, replace=True)

    def move(self, change: RootChange, roots: Iterable[str], workspaces: Iterable[str]) -> None:
        """All but manifests, approvals and tokens. `roots` has the old path and its members'."""
        run = self._sql.execute
        query = "UPDATE OR REPLACE roots SET path = ? WHERE path = ?"
        run(query, (os.fsencode(change.new), os.fsencode(change.old)))
        for old in roots:
            paths = change.apply(old), old
            run("UPDATE requests SET root = ? WHERE root = ?", paths)
            run("UPDATE file_changes SET root = ? WHERE root = ?", paths)
            run(
                "UPDATE artifacts SET body = json_set(body, '$.root', ?)"
                " WHERE json_extract(body, '$.root') = ?",
                paths,
            )
        for workspace in workspaces:
            for body in self._bodies("workers WHERE workspace = ?", workspace):
                self._insert("workers", workspace, json.dumps(change.apply(body)), replace=True)
            query = "SELECT DISTINCT notebook FROM replaced_outputs WHERE workspace = ?"
            for path in self._column(query, workspace):
                run(
                    "UPDATE replaced_outputs SET notebook = ? WHERE workspace = ? AND notebook = ?",
                    (os.fsencode(change.apply(os.fsdecode(path))), workspace, path),
                )
        for folder in self._column("SELECT folder FROM bundles"):
            if change.covers(path := json.loads(folder)):
                query = "DELETE FROM bundles WHERE folder = ? RETURNING subject, workspace, uris"
                (row,) = run(query, (folder,)).fetchall()
                self._insert("bundles", json.dumps(change.apply(path)), *row, replace=True)

    def class_marks_below(self, folder: str) -> list[tuple[str, str, Any]]:
        """Each with its subject and path."""
        start = json.dumps(f"{folder}/")[:-1]
        query = "SELECT * FROM class_marks WHERE substr(thing, 1, ?) = ?"
        rows = self._sql.execute(query, (len(start), start))
        return [(subject, json.loads(thing), data_class) for subject, thing, data_class in rows]
