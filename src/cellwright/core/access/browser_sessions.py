"""Signs browsers in and out. No MCP tool can reach this module."""

import secrets
import time
from dataclasses import dataclass, replace

from cellwright.core.access.caller import OPERATOR, PERSON
from cellwright.core.access.tokens import secret_digest
from cellwright.settings import Settings
from cellwright.store.browser_sessions import BrowserSignIn
from cellwright.store.store import Store

LINK_SECONDS = 300
SIGN_IN_SECONDS = 7 * 24 * 3600
_MOST_PER_SUBJECT = 100


@dataclass(frozen=True)
class SessionCookie:
    """A browser's session credential: a key and a secret, each useless without the other."""

    # In the path of its pages, and of its cookie.
    key: str
    # In the cookie.
    secret: str

    @property
    def digest(self) -> str:
        return secret_digest(f"{self.key} {self.secret}")


class BrowserSessions:
    """The signed-in browsers, and the one-time links of `cellwright open`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = store.browser_sessions

    @property
    def exist(self) -> bool:
        return bool(self._rows.all())

    @property
    def has_unspent_link(self) -> bool:
        return any(record.is_link for record in self._rows.all())

    def new_link(self, settings: Settings) -> str:
        """The code of a link that signs the operator in."""
        code, expires = secrets.token_urlsafe(32), time.time() + LINK_SECONDS
        with self._store.transaction():
            self._rows.add(
                BrowserSignIn(secret_digest(code), True, expires, OPERATOR, settings.storable())
            )
        return code

    def _link(self, code: str) -> BrowserSignIn | None:
        found = self._rows.get(secret_digest(code))
        return found if found and found.is_link else None

    def is_link(self, code: str) -> bool:
        return self._link(code) is not None

    def spend(self, code: str) -> SessionCookie | None:
        if (link := self._link(code)) is None:
            return None
        with self._store.transaction():
            self._rows.remove(link.digest)
            return self._issue(link, SIGN_IN_SECONDS)

    def admit(self, subject: str, seconds: float, seal: str | None = None) -> SessionCookie:
        """Starts a session after a login by OAuth, or by a token whose digest is `seal`."""
        with self._store.transaction():
            return self._issue(BrowserSignIn("", False, 0, subject, seal=seal), seconds)

    def _issue(self, like: BrowserSignIn, seconds: float) -> SessionCookie:
        issued = SessionCookie(secrets.token_urlsafe(12), secrets.token_urlsafe(32))
        record = replace(like, digest=issued.digest, is_link=False, expires=time.time() + seconds)
        self._rows.add(record)
        alike = (record.subject, record.is_operator)
        own = [other for other in self._rows.all() if (other.subject, other.is_operator) == alike]
        for oldest in own[:-_MOST_PER_SUBJECT]:
            self._rows.remove(oldest.digest)
        self._log("browser.signed_in", record)
        return issued

    def find(self, offered: SessionCookie) -> BrowserSignIn | None:
        found = self._rows.get(offered.digest)
        return None if found and found.is_link else found

    def end(self, *records: BrowserSignIn) -> None:
        with self._store.transaction():
            for record in records:
                self._rows.remove(record.digest)
                if not record.is_link:
                    self._log("browser.signed_out", record)

    def end_all(self) -> int:
        """Ends every session and unused link. Returns the number of browsers signed out."""
        records = self._rows.all()
        self.end(*records)
        return sum(not record.is_link for record in records)

    def _log(self, event_type: str, record: BrowserSignIn) -> None:
        self._store.events.append(None, PERSON, event_type, {"subject": record.subject})
