"""The cell cache's entries. Each has two files: what the kernel wrote, and the cell's outputs."""

import json
import sqlite3
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from cellwright.store.database import Tables


@dataclass(frozen=True)
class CacheEntry:
    """One cached run of a cell, and the conditions under which it may be used."""

    id: str
    subject: str
    source_hash: str
    workspace: str
    # Workspaces with the same scope trust each other's entries.
    trust_scope: str
    environment: str
    # The hash of each resource that the cell depended on.
    conditions: dict[str, str | None]
    seconds: float
    size: int
    sha256: str
    outputs_size: int
    outputs_sha256: str
    # The version of the guest code that wrote it, which alone can load it.
    guest_version: int = 0


class CacheStore(Tables):
    """The cell cache's index, which also removes the least recently used entries."""

    def __init__(self, sql: sqlite3.Connection, folder: Path) -> None:
        super().__init__(sql)
        self.folder = folder

    def values_path(self, entry_id: str) -> Path:
        return self.folder / entry_id

    def outputs_path(self, entry_id: str) -> Path:
        return self.folder / f"{entry_id}.outputs"

    def for_source(self, subject: str, source_hash: str) -> list[CacheEntry]:
        source = "cache WHERE subject = ? AND source_hash = ? ORDER BY used DESC"
        return [CacheEntry(**body) for body in self._bodies(source, subject, source_hash)]

    def add(self, entry: CacheEntry, most_bytes: int) -> None:
        """Adds an entry, and evicts the subject's least recently used ones to make room."""
        weight, body = entry.size + entry.outputs_size, json.dumps(asdict(entry))
        self._insert("cache", entry.id, entry.subject, entry.source_hash, time.time(), weight, body)
        over_the_limit = (
            "SELECT id FROM (SELECT id, sum(bytes) OVER (ORDER BY used DESC) AS total"
            " FROM cache WHERE subject = ?) WHERE total > ?"
        )
        for entry_id in self._column(over_the_limit, entry.subject, most_bytes):
            self.remove(entry_id)

    def note_use(self, entry_id: str) -> None:
        self._sql.execute("UPDATE cache SET used = ? WHERE id = ?", (time.time(), entry_id))

    def remove(self, entry_id: str) -> None:
        self._sql.execute("DELETE FROM cache WHERE id = ?", (entry_id,))
        self.values_path(entry_id).unlink(missing_ok=True)
        self.outputs_path(entry_id).unlink(missing_ok=True)

    def sizes(self) -> dict[str, int]:
        return dict(self._sql.execute("SELECT id, bytes FROM cache").fetchall())

    def remove_other_versions(self, guest_version: int) -> None:
        query = "SELECT id FROM cache WHERE json_extract(body, '$.guest_version') IS NOT ?"
        for entry_id in self._column(query, guest_version):
            self.remove(entry_id)

    def remove_unfinished(self) -> None:
        known = self.sizes()
        for path in self.folder.glob("*"):
            if path.stem not in known:
                path.unlink()
