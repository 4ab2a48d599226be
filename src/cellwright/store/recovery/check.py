"""Reads a whole store, and says what is damaged."""

import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from cellwright.store.blobs import holding_blobs
from cellwright.store.damage import is_damage
from cellwright.store.database import reading
from cellwright.text import count


def tables_of(sql: sqlite3.Connection) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    return [name for (name,) in sql.execute(query)]


def ends_in_zeros(row: tuple[object, ...]) -> bool:
    """SQLite has no check for the last page of a long row, which ends with its JSON."""
    return isinstance(row[-1], str) and row[-1].endswith("\0")


def bad_blobs(sql: sqlite3.Connection, home: Path) -> list[str]:
    """The files of outputs that are missing or changed."""

    def is_whole(digest: str) -> bool:
        try:
            with (home / "blobs" / digest).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == digest
        except FileNotFoundError:
            return False

    named = sql.execute("SELECT DISTINCT blob FROM outputs WHERE blob IS NOT NULL").fetchall()
    return [digest for (digest,) in named if not is_whole(digest)]


def _damage_in(sql: sqlite3.Connection, home: Path | None) -> Iterator[str]:
    tables = tables_of(sql)
    for table in tables:
        try:
            is_sound = sql.execute(f'PRAGMA integrity_check("{table}")').fetchall() == [("ok",)]
            if not is_sound or any(map(ends_in_zeros, sql.execute(f'SELECT * FROM "{table}"'))):
                yield f"the table {table} is not whole"
        except sqlite3.DatabaseError:
            yield f"the table {table} is not whole"
    if sql.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
        yield "its pages do not add up"
    if home and "outputs" in tables and (bad := bad_blobs(sql, home)):
        yield f"the stored file of {count(len(bad), 'output')} is missing or changed"


def find_damage(database: Path, home: Path | None) -> str | None:
    """The first damage found, in words. With `home`, the files of its outputs are read too."""
    if not database.exists():
        return None
    try:
        with holding_blobs(database.parent), reading(database) as sql:
            sql.execute("BEGIN")
            return next(_damage_in(sql, home), None)
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            return str(error)
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            # Its very first write was cut short, which the next start takes back.
            return None
        raise OSError(f"{database} cannot be read: {error}") from error
