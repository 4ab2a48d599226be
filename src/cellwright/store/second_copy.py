"""records.jsonl: a second copy of the rows that say what the home's files are.

Without them, an artifact is a file named by a hash, and a workspace's folder belongs to no project.
Triggers add a line of JSON for each change. The file only grows, so no store can spoil it.
"""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from cellwright.errors import Refusal
from cellwright.folder import Folder

RECORDS = "records.jsonl"
Row = dict[str, Any]

# The tables, each with the columns that tell its rows apart.
KEYS = {
    "workspaces": ("id",),
    "inputs": ("workspace", "path"),
    "artifacts": ("subject", "uri"),
    "input_lists": ("digest",),
    "class_marks": ("subject", "thing"),
    "bundles": ("folder",),
}
# Of a manifest, what outlasts its kernel and its machine. Their credentials are left out.
_LASTING = (
    *("id", "name", "subject", "tenant", "task", "root", "notebook_id", "notebook", "script"),
    *("in_place", "start_folder", "created", "ttl", "one_shot", "source_notebook", "is_a_copy"),
    *("packages", "data_class", "team_root", "folder", "why_private", "returns_to_project"),
    *("left_project", "import_folders", "made_anew", "followed", "unfollowed", "is_strict"),
    *("kept_at_expiry", "python"),
)
_LASTING_PATHS = ", ".join(f"'$.{name}'" for name in _LASTING)


def columns_of(sql: sqlite3.Connection, table: str) -> list[str]:
    return [name for _, name, *_ in sql.execute(f"PRAGMA table_info({table})")]


def _line(table: str, columns: list[str], is_deleted: bool, *values: object) -> str:
    row: Row = dict(zip(columns, values, strict=True))
    if table == "workspaces":
        manifest = json.loads(row["body"])
        row["body"] = json.dumps({name: manifest[name] for name in _LASTING if name in manifest})
    return json.dumps({"table": table, "deleted" if is_deleted else "row": row}) + "\n"


class SecondCopy:
    """Follows a connection's changes, and appends those that are committed."""

    def __init__(self, sql: sqlite3.Connection, home: Path) -> None:
        self._home = home
        self._lines: list[str] = []
        self._committed = 0
        # With damage or a full disk there is no copy, and the next start tries again.
        with suppress(sqlite3.DatabaseError, Refusal, ValueError):
            tables = {table: columns_of(sql, table) for table in KEYS}
            if not (home / RECORDS).exists():
                self._copy_all(sql, tables)
            for table, columns in tables.items():
                self._follow(sql, table, columns)

    def _copy_all(self, sql: sqlite3.Connection, tables: dict[str, list[str]]) -> None:
        with Folder(self._home, "the home").replacing(RECORDS, mode=0o600) as file:
            for table, columns in tables.items():
                for row in sql.execute(f"SELECT * FROM {table} ORDER BY rowid"):
                    file.write(_line(table, columns, False, *row).encode())

    def _follow(self, sql: sqlite3.Connection, table: str, columns: list[str]) -> None:
        line: Callable[..., str] = partial(_line, table, columns)
        sql.create_function(f"copy_{table}", -1, lambda *row: self._lines.append(line(*row)))
        for event, row in ("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old"):
            is_news = "1"
            if (table, event) == ("workspaces", "UPDATE"):
                old, new = (f"json_extract({one}.body, {_LASTING_PATHS})" for one in ("old", "new"))
                is_news = f"{old} != {new}"
            elif (table, event) == ("artifacts", "UPDATE"):
                # It may only reserve the URI of another store's version, which is not removed.
                is_news = "NOT (old.removed AND new.removed)"
            values = ", ".join(f"{row}.{column}" for column in columns)
            sql.execute(
                f"CREATE TEMP TRIGGER copy_{table}_{event} AFTER {event} ON {table} WHEN {is_news}"
                f" BEGIN SELECT copy_{table}({event == 'DELETE'}, {values}); END"
            )

    def after_commit(self) -> None:
        """If there is no room, the lines wait for a later commit."""
        if self._lines:
            with suppress(OSError):
                with open(self._home / RECORDS, "a", opener=_private) as file:
                    # The newline ends whatever a crash has left of the last line.
                    file.write("".join(["\n", *self._lines]))
                self._lines.clear()
        self._committed = len(self._lines)

    def drop_uncommitted(self) -> None:
        del self._lines[self._committed :]


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def recorded_rows(home: Path) -> Iterator[tuple[str, Row]]:
    """Each row as it last was, with its table. Lines that are not whole are skipped."""
    rows: dict[tuple[Any, ...], Row] = {}
    with suppress(FileNotFoundError), (home / RECORDS).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                record = json.loads(line)
                row = record.get("row") or record["deleted"]
                key = record["table"], *(row[column] for column in KEYS[record["table"]])
                rows[key] = row
                if "deleted" in record:
                    del rows[key]
    return ((key[0], row) for key, row in rows.items())
