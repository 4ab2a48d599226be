"""The SQLite file: opening, numbered migrations and transactions."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from cellwright.errors import Refusal


class Database:
    """The connection to store.db. Opening it applies the migrations that are due."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._durable = True
        folder = resources.files(__package__) / "migrations"
        self._scripts = sorted(folder.iterdir(), key=lambda script: script.name)
        # It holds the credentials of remote machines. SQLite gives its other files the same mode.
        os.close(os.open(path, os.O_CREAT, 0o600))
        path.chmod(0o600)
        try:
            if path.with_name(f"{path.name}-wal").exists():
                # A connection that may write would fold that log into the file on closing.
                with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as reader:
                    self._format_in(reader)
            self.sql = sqlite3.connect(path, isolation_level=None)
            self._migrate()
        except sqlite3.OperationalError as error:
            raise Refusal(
                "runtime_unavailable",
                f"The store {path} cannot be opened: {error}. See that its disk has free space "
                "and can be written, then try again.",
            ) from error
        except sqlite3.DatabaseError as error:
            raise Refusal(
                "runtime_unavailable",
                f"The store {path} cannot be opened: {error}. Restore it or move it away; "
                "the .ipynb files do not depend on it.",
            ) from error

    def _format_in(self, sql: sqlite3.Connection) -> int:
        (version,) = sql.execute("PRAGMA user_version").fetchone()
        if version > len(self._scripts):
            raise Refusal(
                "runtime_unavailable",
                f"The store {self.path} has format {version}, and this version reads up to "
                f"{len(self._scripts)}. It is untouched; upgrade Cellwright.",
            )
        return int(version)

    def _migrate(self) -> None:
        version = self._format_in(self.sql)
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            self.sql.execute(f"PRAGMA {pragma}")
        for number, script in enumerate(self._scripts[version:], version + 1):
            self.sql.executescript(
                f"BEGIN; {script.read_text()}; PRAGMA user_version={number}; COMMIT;"
            )

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[None]:
        """Opens a transaction. A nested use joins the outer one. Never await inside.

        Without `durable`, a commit survives the death of this process, and reaches the disk with
        the next durable one. That suits steps which no reply acknowledges by themselves.
        """
        if self.sql.in_transaction:
            yield
            return
        if durable != self._durable:
            self.sql.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        try:
            self.sql.execute("BEGIN IMMEDIATE")
            yield
            self.sql.execute("COMMIT")
        except (sqlite3.OperationalError, OSError) as error:
            raise Refusal(
                "runtime_unavailable",
                f"The store in {self.path.parent} cannot be written: {error}. "
                "Free some space there, then try again.",
            ) from error
        finally:
            if self.sql.in_transaction:
                self.sql.execute("ROLLBACK")

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """A connection for a worker thread, which sees the store as it is right now."""
        reader = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        with closing(reader):
            reader.execute("BEGIN")
            reader.execute("SELECT 1 FROM workspaces LIMIT 1").fetchall()
            yield reader


class Tables:
    """The base of the classes that each read and write a few of the store's tables."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def _insert(self, table: str, *row: object, replace: bool = False) -> None:
        """Inserts a value for each column. Pass None for an id that SQLite is to choose."""
        verb = "INSERT OR REPLACE" if replace else "INSERT"
        self._sql.execute(f"{verb} INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._sql.execute(query, values)]

    def _value(self, query: str, *values: object) -> Any:
        """The query's first value, or None."""
        return next(iter(self._column(query, *values)), None)

    def _bodies(self, source: str, *values: object) -> list[Any]:
        """The JSON column `body` of each row. `source` is a table, with any condition."""
        return [json.loads(body) for body in self._column(f"SELECT body FROM {source}", *values)]
