"""The SQLite file: opening, numbered migrations and transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

from cellwright.errors import Refusal


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._durable = True
        # It holds the way in to remote machines. SQLite gives its other files the same mode.
        path.touch()
        path.chmod(0o600)
        try:
            self.sql = sqlite3.connect(path, isolation_level=None)
            self._migrate()
        except sqlite3.DatabaseError as error:
            raise Refusal(
                "runtime_unavailable",
                f"The store {path} cannot be opened: {error}. Restore it or move it away; "
                "the .ipynb files do not depend on it.",
            ) from error

    def _migrate(self) -> None:
        folder = resources.files(__package__) / "migrations"
        scripts = sorted(folder.iterdir(), key=lambda script: script.name)
        (version,) = self.sql.execute("PRAGMA user_version").fetchone()
        if version > len(scripts):
            raise Refusal(
                "runtime_unavailable",
                f"The store {self.path} has format {version}, and this version reads up to "
                f"{len(scripts)}. It is untouched; upgrade Cellwright.",
            )
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            self.sql.execute(f"PRAGMA {pragma}")
        for number, script in enumerate(scripts[version:], version + 1):
            self.sql.executescript(
                f"BEGIN; {script.read_text()}; PRAGMA user_version={number}; COMMIT;"
            )

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[None]:
        """A nested use joins the outer one. Never await inside.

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
        try:
            reader.execute("BEGIN")
            reader.execute("SELECT 1 FROM workspaces LIMIT 1").fetchall()
            yield reader
        finally:
            reader.close()
