"""Files in the home that another store.db left: one that was emptied, lost or replaced.

That this store does not name a file proves it unused only if this store has been here all along.
So the store and the home share a random mark, which changes whenever the store is opened or
closed. If the two differ, whatever the store does not name is kept until a person removes it.
"""

import json
import secrets
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.store.database import Database

RECORD = "unclaimed.json"
# For each folder of the home, the names in it.
Names = Mapping[str, set[str]]


def disown_store(home: Path) -> None:
    """Leaves a mark that no store has, so the next one deletes nothing that it does not know."""
    _write(home, None, {})


def _write(home: Path, mark: int | None, names: Names) -> None:
    record = {"mark": mark, "names": {folder: sorted(some) for folder, some in names.items()}}
    with Folder(home, "the home").replacing(RECORD, mode=0o600) as file:
        file.write(json.dumps(record).encode())


class UnclaimedFiles:
    """The record of them. `named` gives what the store names now."""

    def __init__(self, database: Database, named: Callable[[], Names]) -> None:
        self._sql, self._home, self._named = database.sql, database.path.parent, named
        (mark,) = self._sql.execute("PRAGMA application_id").fetchone()
        # A store from before there were marks has 0, and no record.
        known = 0
        self._names: dict[str, set[str]] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((self._home / RECORD).read_bytes())
            known, self._names = record["mark"], {k: set(v) for k, v in record["names"].items()}
        self.follows_another_store = database.is_new or known != mark
        if self.follows_another_store:
            self._names = {
                folder: {path.name for path in (self._home / folder).glob("[!.]*")} - names
                for folder, names in named().items()
            }
        self.renew_mark()

    def in_folder(self, folder: str) -> set[str]:
        return self._names.get(folder, set())

    def paths(self) -> list[Path]:
        """Those that are still there, and that this store has not come to use as well."""
        named = self._named() if any(self._names.values()) else {}
        found = (
            self._home / folder / name
            for folder, used in named.items()
            for name in sorted(self.in_folder(folder) - used)
        )
        return list(filter(Path.exists, found))

    def forget(self) -> None:
        self._names = {}
        self.renew_mark()

    def renew_mark(self) -> None:
        """If this fails, as on a full disk, the marks differ or stay, and neither deletes more."""
        mark = 1 + secrets.randbelow(2**31 - 1)
        with suppress(Refusal, OSError, sqlite3.Error):
            _write(self._home, mark, self._names)
            self._sql.execute(f"PRAGMA application_id = {mark}")
