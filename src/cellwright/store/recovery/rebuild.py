"""Puts the workspaces and artifacts of records.jsonl back into a store that lacks them."""

import json
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cellwright.numbered_names import name_then_numbered
from cellwright.policy.rules import highest
from cellwright.store.database import reading
from cellwright.store.records import Manifest, Status
from cellwright.store.recovery.replacing import STORE
from cellwright.store.second_copy import KEYS, Row, recorded_rows


@dataclass
class Rebuilt:
    """What has come back."""

    # By id, each one's name, and its earlier one, which may have been taken meanwhile.
    workspaces: dict[str, tuple[str, str]] = field(default_factory=dict)
    artifacts: int = 0


def lacks_anything(home: Path) -> bool:
    """Whether a store that is whole, empty or absent has anything to get back."""
    workspaces, artifacts = set(), set()
    with suppress(sqlite3.OperationalError), reading(home / STORE) as sql:
        workspaces = {one for (one,) in sql.execute("SELECT id FROM workspaces")}
        artifacts = set(sql.execute("SELECT subject, uri FROM artifacts WHERE NOT removed"))
    return any(
        (table == "workspaces" and row["id"] not in workspaces)
        or (table == "artifacts" and _is_kept(row, home) and _key(row) not in artifacts)
        for table, row in recorded_rows(home)
    )


def _key(artifact: Row) -> tuple[str, str]:
    return artifact["subject"], artifact["uri"]


def _is_kept(artifact: Row, home: Path) -> bool:
    return not artifact["removed"] and (home / "artifacts" / artifact["sha256"]).is_file()


def rebuild(sql: sqlite3.Connection, home: Path) -> Rebuilt:
    rebuilt = Rebuilt()
    for table, row in recorded_rows(home):
        where = " AND ".join(f"{column} = :{column}" for column in KEYS[table])
        present = sql.execute(f"SELECT * FROM {table} WHERE {where}", row).fetchone()
        if table == "artifacts":
            rebuilt.artifacts += _put_artifact(sql, row, home)
        elif table == "class_marks" and present:
            if (data_class := highest(present[-1], row["data_class"])) != present[-1]:
                _insert(sql, table, row | {"data_class": data_class})
        elif table == "workspaces" and not present:
            manifest = _closed_manifest(sql, row, home)
            rebuilt.workspaces[manifest.id] = manifest.name, row["name"]
            _insert(sql, table, row | {"name": manifest.name, "body": json.dumps(vars(manifest))})
        elif not present:
            _insert(sql, table, row)
    return rebuilt


def _insert(sql: sqlite3.Connection, table: str, row: Row) -> None:
    values = ", ".join("?" * len(row))
    sql.execute(
        f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({values})", [*row.values()]
    )


def _put_artifact(sql: sqlite3.Connection, row: Row, home: Path) -> bool:
    """One whose bytes are gone comes back as removed, so that its URI is not given out again."""
    query = "SELECT id, removed FROM artifacts WHERE subject = ? AND uri = ?"
    number, is_removed = sql.execute(query, _key(row)).fetchone() or (None, True)
    is_back = bool(is_removed) and _is_kept(row, home)
    if is_back or number is None:
        _insert(sql, "artifacts", row | {"id": number, "removed": not is_back})
    return is_back


def put_artifacts_in_order(sql: sqlite3.Connection) -> None:
    """`latest` goes by the id."""
    query = "SELECT id FROM artifacts ORDER BY json_extract(body, '$.created'), id"
    order = [one for (one,) in sql.execute(query)]
    if order != sorted(order):
        sql.executemany(
            "UPDATE artifacts SET id = ? WHERE id = ?", enumerate(order, max(order) + 1)
        )


def _closed_manifest(sql: sqlite3.Connection, row: Row, home: Path) -> Manifest:
    """It is local, as whatever machine it had cannot be reached without the store."""
    body = json.loads(row["body"])
    manifest = Manifest(
        **body, runtime="local", status=Status.COMPLETED, expires=time.time() + body["ttl"]
    )
    manifest.folder = manifest.folder_name
    if not (home / "workspaces" / manifest.folder).is_dir():
        manifest.status = Status.EXPIRED
    query = "SELECT name FROM workspaces WHERE subject = :subject AND root = :root"
    taken = {name for (name,) in sql.execute(query, row)}
    manifest.name = next(name for name in name_then_numbered(manifest.name) if name not in taken)
    # If only its own row was lost, the store may have cells that the file lacks.
    has_cells = sql.execute("SELECT 1 FROM cells WHERE workspace = :id", row).fetchone()
    manifest.unsaved = bool(has_cells) and manifest.status is Status.COMPLETED
    return manifest
