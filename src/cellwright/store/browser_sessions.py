"""Browsers' sign-ins and one-time links, found by their hashes."""

import json
import time
from dataclasses import dataclass
from typing import Any

from cellwright.store.database import Tables


@dataclass(frozen=True)
class BrowserSignIn:
    """A browser's session, or a one-time link that starts one."""

    digest: str
    is_link: bool
    expires: float
    subject: str
    # The settings of the `cellwright open` that it came from. Only the operator's has them.
    settings: dict[str, Any] | None = None
    # Ties it to the server's token that it was made with.
    seal: str | None = None

    @property
    def is_operator(self) -> bool:
        return self.settings is not None


class BrowserSessionStore(Tables):
    """The sessions and links that have not expired."""

    def add(self, record: BrowserSignIn) -> None:
        self._sql.execute("DELETE FROM sign_ins WHERE expires <= ?", (time.time(),))
        body = json.dumps({key: getattr(record, key) for key in ("subject", "settings", "seal")})
        self._insert("sign_ins", record.digest, record.is_link, record.expires, body)

    def remove(self, digest: str) -> None:
        self._sql.execute("DELETE FROM sign_ins WHERE digest = ?", (digest,))

    def get(self, digest: str) -> BrowserSignIn | None:
        return next(iter(self._current("digest = ?", digest)), None)

    def all(self) -> list[BrowserSignIn]:
        """Oldest first."""
        return self._current("1 ORDER BY rowid")

    def _current(self, condition: str, *values: str) -> list[BrowserSignIn]:
        query = f"SELECT * FROM sign_ins WHERE expires > ? AND {condition}"
        rows = self._sql.execute(query, (time.time(), *values))
        return [
            BrowserSignIn(digest, bool(is_link), expires, **json.loads(body))
            for digest, is_link, expires, body in rows
        ]
