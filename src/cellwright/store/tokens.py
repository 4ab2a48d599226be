"""Tokens for one workspace, found by their hashes."""

import json

from cellwright.store.database import Tables
from cellwright.store.records import Token


class TokenStore(Tables):
    """Minted tokens. Only the hash of a secret is stored."""

    def add(self, token: Token, digest: str) -> None:
        self._insert("tokens", token.id, digest, json.dumps(vars(token)))

    def update(self, token: Token) -> None:
        query = "UPDATE tokens SET body = ? WHERE id = ?"
        self._sql.execute(query, (json.dumps(vars(token)), token.id))

    def with_digest(self, digest: str) -> Token | None:
        return next((Token(**b) for b in self._bodies("tokens WHERE digest = ?", digest)), None)

    def all(self) -> list[Token]:
        return [Token(**body) for body in self._bodies("tokens ORDER BY rowid")]
