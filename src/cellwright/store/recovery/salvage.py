"""Makes a new store from the readable rows of a damaged one, and from records.jsonl."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cellwright.store.database import creating, format_of, migrate, migrations, reading
from cellwright.store.recovery.check import bad_blobs, ends_in_zeros, tables_of
from cellwright.store.recovery.rebuild import Rebuilt, put_artifacts_in_order, rebuild
from cellwright.store.recovery.replacing import STORE, replace_from, staging
from cellwright.store.second_copy import SecondCopy

_NOTEBOOK_TABLES = {"notebooks", "cells", "outputs", "file_states"}
# After so many unreadable row numbers, the steps grow, or a lost top page would take for ever.
_SINGLE_STEPS = 20_000


@dataclass
class Salvage:
    """What became of a damaged store."""

    # Where it is now.
    aside: Path = field(init=False)
    workspaces: int = 0
    rebuilt: Rebuilt = field(default_factory=Rebuilt)
    tables_with_losses: set[str] = field(default_factory=set)
    # The workspaces whose notebooks are read from their files again.
    reread: list[str] = field(default_factory=list)


def salvage(home: Path) -> Salvage:
    """Replaces the home's store. No daemon may be running."""
    result = Salvage()
    (home / STORE).touch(0o600)
    with staging(home) as staged:
        with reading(home / STORE) as old, creating(staged / STORE) as new:
            migrate(new, _copy(old, new, home, result), len(migrations()))
            records = SecondCopy(new, home)
            new.execute("BEGIN")
            result.rebuilt = rebuild(new, home)
            put_artifacts_in_order(new)
            bad = _mend(old, new, home, result)
            new.execute("COMMIT")
        result.aside = replace_from(staged, home, [f"blobs/{digest}" for digest in bad])
    records.after_commit()
    return result


def _copy(old: sqlite3.Connection, new: sqlite3.Connection, home: Path, result: Salvage) -> int:
    """Gives the format, or 0 if nothing can be read."""
    try:
        # So that a file that is cut short gives the pages that it has.
        old.execute("PRAGMA writable_schema = ON")
        version = format_of(old, home / STORE) if tables_of(old) else 0
    except sqlite3.DatabaseError:
        version = 0
    migrate(new, 0, version)
    new.execute("BEGIN")
    for table in tables_of(new):
        for row in _rows_of(old, table):
            if row is None or not _insert(new, table, row):
                result.tables_with_losses.add(table)
    new.execute("COMMIT")
    return version


def _mend(
    old: sqlite3.Connection, new: sqlite3.Connection, home: Path, result: Salvage
) -> list[str]:
    """Leaves each notebook that is not whole to its file. Gives the blobs that are damaged."""
    # The rows of a workspace that is lost itself.
    for table, rowid, *_ in new.execute("PRAGMA foreign_key_check").fetchall():
        new.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
    bad = bad_blobs(new, home)
    query = "DELETE FROM outputs WHERE blob IN (SELECT value FROM json_each(?)) RETURNING workspace"
    broken = new.execute(query, (json.dumps(bad),)).fetchall()
    broken += new.execute("SELECT id FROM workspaces EXCEPT SELECT workspace FROM notebooks")
    doubtful = _NOTEBOOK_TABLES & result.tables_with_losses
    for workspace, name, body in new.execute("SELECT id, name, body FROM workspaces").fetchall():
        result.workspaces += 1
        if (workspace,) in broken or not all(
            _is_all_there(old, new, table, workspace) for table in doubtful
        ):
            _forget_the_file(new, workspace, json.loads(body).get("unsaved", False))
            result.reread.append(name)
    return bad


def _rows_of(old: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...] | None]:
    """Each row that can be read, and None wherever some cannot."""
    start, failures = 0, 0
    while start < 2**62:
        try:
            # One at a time, as Python drops the row before one that fails.
            query = f"SELECT rowid FROM {table} NOT INDEXED WHERE rowid >= ? ORDER BY rowid LIMIT 1"
            if not (found := old.execute(query, (start,)).fetchone()):
                return
            start = max(start, found[0])
            row = old.execute(f"SELECT * FROM {table} WHERE rowid = ?", found).fetchone()
            failures = 0
        except sqlite3.DatabaseError:
            row, failures = None, failures + 1
        yield row
        start += 2 ** max(0, failures - _SINGLE_STEPS)


def _insert(new: sqlite3.Connection, table: str, row: tuple[Any, ...]) -> bool:
    if not ends_in_zeros(row):
        with suppress(sqlite3.IntegrityError):
            new.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            return True
    return False


def _is_all_there(
    old: sqlite3.Connection, new: sqlite3.Connection, table: str, workspace: str
) -> bool:
    """The old count comes from an index, which still lists the rows that are lost."""
    query = f"SELECT count(*) FROM {table} WHERE workspace = ?", (workspace,)
    with suppress(sqlite3.DatabaseError):
        return bool(old.execute(*query).fetchone() == new.execute(*query).fetchone())
    return False


def _forget_the_file(new: sqlite3.Connection, workspace: str, is_unsaved: bool) -> None:
    """Has the whole .ipynb read in as news. Otherwise the rows that are left would replace it."""
    new.execute("INSERT OR IGNORE INTO notebooks VALUES (?, 0, 1, '{}')", (workspace,))
    new.execute("DELETE FROM file_states WHERE workspace = ?", (workspace,))
    if "script_states" in tables_of(new):
        new.execute("DELETE FROM script_states WHERE workspace = ?", (workspace,))
    if not is_unsaved:
        new.execute("DELETE FROM cells WHERE workspace = ?", (workspace,))
