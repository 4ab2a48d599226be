"""The SQLite file: opening, numbered migrations and transactions."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.guest.syncing import make_folders, sync_path
from cellwright.store.damage import damaged, is_damage
from cellwright.store.second_copy import SecondCopy

# After a large transaction, the write-ahead log is cut back to this.
_LOG_BYTES = 8 * limits.MB


@cache
def migrations() -> list[Traversable]:
    folder = resources.files(__package__) / "migrations"
    return sorted(folder.iterdir(), key=lambda script: script.name)


def format_of(sql: sqlite3.Connection, path: Path) -> int:
    """Refuses the format of a newer version."""
    (version,) = sql.execute("PRAGMA user_version").fetchone()
    if version > len(migrations()):
        raise Refusal(
            "runtime_unavailable",
            f"The store {path} has format {version}, and this version reads up to "
            f"{len(migrations())}. It is untouched; upgrade Cellwright.",
        )
    return int(version)


def migrate(sql: sqlite3.Connection, version: int, wanted: int) -> None:
    for number, script in enumerate(migrations()[version:wanted], version + 1):
        sql.executescript(f"BEGIN; {script.read_text()}; PRAGMA user_version={number}; COMMIT;")


def reading(path: Path) -> closing[sqlite3.Connection]:
    """A connection that leaves the file as it is. One that may write folds the log in."""
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None))


def creating(path: Path) -> closing[sqlite3.Connection]:
    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    return closing(sqlite3.connect(path, isolation_level=None))


def copy_database(sql: sqlite3.Connection, path: Path) -> None:
    """Copies one committed state to a new file, which needs no log beside it."""
    with creating(path) as copy:
        sql.backup(copy)
        copy.execute("PRAGMA journal_mode=DELETE")


class Database:
    """The connection to store.db. Opening it applies the migrations that are due."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._durable = True
        self._copy: SecondCopy | None = None
        # It holds the credentials of remote machines. SQLite gives its other files the same mode.
        os.close(os.open(path, os.O_CREAT, 0o600))
        path.chmod(0o600)
        try:
            if path.with_name(f"{path.name}-wal").exists():
                with reading(path) as reader:
                    format_of(reader, path)
            self.sql = sqlite3.connect(path, isolation_level=None)
            self._migrate()
        except sqlite3.DatabaseError as error:
            if is_damage(error):
                raise damaged(error) from error
            raise Refusal(
                "runtime_unavailable",
                f"The store {path} cannot be opened: {error}. See that its disk has free space "
                "and can be written, then try again.",
            ) from error

    def keep_second_copy(self) -> None:
        self._copy = SecondCopy(self.sql, self.path.parent)

    def _migrate(self) -> None:
        version = format_of(self.sql, self.path)
        self.is_new = version == 0
        # The home may be as new as its store, and so may the folders above it.
        for folder in self.path.parents if self.is_new else ():
            with suppress(OSError):
                sync_path(folder)
        if 0 < version < len(migrations()):
            self._back_up(version)
        if self.sql.execute("PRAGMA auto_vacuum").fetchone() == (0,):
            # So that the file can shrink. On a full disk or with damage, a later start tries again.
            with suppress(sqlite3.DatabaseError):
                self.sql.execute("PRAGMA auto_vacuum=INCREMENTAL")
                if not self.is_new:
                    self.sql.execute("VACUUM")
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            self.sql.execute(f"PRAGMA {pragma}")
        self.sql.execute(f"PRAGMA journal_size_limit={_LOG_BYTES}")
        migrate(self.sql, version, len(migrations()))

    def _back_up(self, version: int) -> None:
        """Keeps the store as the earlier version of Cellwright left it."""
        folder = self.path.with_name("backups")
        make_folders(folder, 0o700)
        staged = folder / "unfinished"
        staged.unlink(missing_ok=True)
        copy_database(self.sql, staged)
        staged.replace(folder / f"store-format-{version}.db")
        sync_path(folder)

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
            if self._copy:
                self._copy.after_commit()
        except (sqlite3.OperationalError, OSError) as error:
            raise Refusal(
                "runtime_unavailable",
                f"The store in {self.path.parent} cannot be written: {error}. "
                "Free some space there, then try again.",
            ) from error
        finally:
            if self.sql.in_transaction:
                self.sql.execute("ROLLBACK")
            if self._copy:
                self._copy.drop_uncommitted()

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """A connection for a worker thread, which sees the store as it is right now."""
        reader = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        with closing(reader):
            reader.execute("BEGIN")
            reader.execute("SELECT 1 FROM workspaces LIMIT 1").fetchall()
            yield reader

    def sync(self) -> None:
        """Makes every commit so far durable. SQLite has no lock on the log that this could drop."""
        sync_path(f"{self.path}-wal")

    def checkpoint(self) -> None:
        """Folds the log into the file, which only then shrinks. For a worker thread."""
        with closing(sqlite3.connect(self.path, isolation_level=None)) as sql:
            sql.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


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
