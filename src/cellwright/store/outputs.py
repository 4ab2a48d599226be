"""Outputs, a row for each: stream text in chunks, and large displays as blobs."""

import json
import sqlite3
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from cellwright import yielding_json
from cellwright.errors import Refusal
from cellwright.notebook.outputs import Output, OutputChanges, PreparedOutput, stream_name
from cellwright.store.blobs import Blobs
from cellwright.store.database import Tables
from cellwright.text import byte_length

_INLINE_BYTES = 16_000
_DELETE = "DELETE FROM outputs WHERE key = ? AND position = ?"


class OutputRow(NamedTuple):
    """Enough about an output to decide whether to load it."""

    key: str
    position: int
    # stdout, stderr, image, or other.
    kind: str
    written_at: int
    bytes: int
    lines: int

    @property
    def is_stream(self) -> bool:
        return self.kind in ("stdout", "stderr")


class _Encoded(NamedTuple):
    kind: str
    bytes: int
    lines: int
    blob: str | None
    body: str | None


class OutputReader(Tables):
    """Reads outputs, from the store or from a snapshot of it."""

    def __init__(self, sql: sqlite3.Connection, blobs: Blobs) -> None:
        super().__init__(sql)
        self._blobs = blobs

    def rows(self, key: str | None, after: int = 0) -> list[OutputRow]:
        found = self._sql.execute(
            "SELECT key, position, kind, stamp, bytes, lines FROM outputs"
            " WHERE key = ? AND stamp > ? ORDER BY position",
            (key, after),
        )
        return [OutputRow(*row) for row in found]

    def load(self, key: str, position: int) -> Output:
        blob, body = self._sql.execute(
            "SELECT blob, body FROM outputs WHERE key = ? AND position = ?", (key, position)
        ).fetchone()
        output: Output = yielding_json.loads(self._blobs.get(blob)) if blob else json.loads(body)
        return output

    def each(self, key: str | None) -> Iterator[Output]:
        return (self.load(row.key, row.position) for row in self.rows(key))


class OutputStore(OutputReader):
    """Reads and writes outputs."""

    _written_at = 0

    def apply(self, workspace: str, key: str, changes: OutputChanges) -> set[str]:
        """Returns the key of every set of outputs that changed."""
        self._written_at = max(self._written_at + 1, time.time_ns())
        if changes.cleared:
            self._sql.execute("DELETE FROM outputs WHERE key = ?", (key,))
        self._sql.executemany(_DELETE, ((key, position) for position in changes.dropped))
        for position, output in changes.written.items():
            self._put(workspace, key, position, output, changes.display_ids.get(position))
        touched = {key}
        for display_id, shown in changes.display_updates.items():
            for other_key, position in self._sql.execute(
                "SELECT key, position FROM outputs WHERE workspace = ? AND display_id = ?",
                (workspace, display_id),
            ).fetchall():
                if shown:
                    output = {**self.load(other_key, position), **shown}
                    self._put(workspace, other_key, position, output, display_id)
                else:
                    self._sql.execute(_DELETE, (other_key, position))
                touched.add(other_key)
        return touched

    def _put(
        self, workspace: str, key: str, position: int, output: Output, display_id: str | None
    ) -> None:
        row: _Encoded | None = output.encoded if isinstance(output, PreparedOutput) else None
        if row is None or (row.blob and not self._blobs.claim(row.blob)):
            row = self._encode(output, json.dumps(output))
        listed = key, position, workspace, row.kind, self._written_at, row.bytes, row.lines
        self._insert("outputs", *listed, display_id, row.blob, row.body, replace=True)

    def prepare(self, output: Output) -> Output:
        """For a worker thread: encodes an output and writes its blob, ahead of `apply`."""
        # On a full disk, `apply` tries again, and its transaction reports the failure.
        with suppress(Refusal, OSError):
            return PreparedOutput(output, self._encode(output, yielding_json.dumps(output)))
        return output

    def _encode(self, output: Output, body: str) -> _Encoded:
        blob = None
        if kind := stream_name(output):
            weight, lines = byte_length(output["text"]), output["text"].count("\n")
        else:
            data = output.get("data")
            is_image = isinstance(data, dict) and any(mime.startswith("image/") for mime in data)
            kind, weight, lines = "image" if is_image else "other", len(body), 1
            if len(body) > _INLINE_BYTES:
                blob = self._blobs.put(body.encode())
        return _Encoded(kind, weight, lines, blob, None if blob else body)

    def with_display_ids(self, workspace: str, prefix: str) -> Iterator[tuple[str, Output]]:
        """The outputs whose display ids begin so, each with its id."""
        for display_id, key, position in self._sql.execute(
            "SELECT display_id, key, position FROM outputs"
            " WHERE workspace = ? AND display_id GLOB ?",
            (workspace, f"{prefix}*"),
        ).fetchall():
            yield display_id, self.load(key, position)

    def forget_display_ids(self, workspace: str) -> None:
        self._sql.execute(
            "UPDATE outputs SET display_id = NULL WHERE workspace = ? AND display_id IS NOT NULL",
            (workspace,),
        )

    def keep_only(self, workspace: str, keys: Container[str | None]) -> None:
        """Deletes a workspace's outputs, except `keys` and those in a cell's history."""
        held = self._sql.execute(
            "SELECT DISTINCT key FROM outputs"
            " WHERE workspace = ? AND key NOT IN (SELECT key FROM replaced_outputs)",
            (workspace,),
        ).fetchall()
        self._sql.executemany(
            "DELETE FROM outputs WHERE key = ?", (row for row in held if row[0] not in keys)
        )

    def used_blobs(self, snapshot: sqlite3.Connection | None = None) -> set[str]:
        rows = (snapshot or self._sql).execute("SELECT blob FROM outputs WHERE blob IS NOT NULL")
        return {digest for (digest,) in rows}
