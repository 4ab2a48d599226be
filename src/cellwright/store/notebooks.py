"""Notebooks: their cells, and what their files last held."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from cellwright.notebook.cell import Cell, State
from cellwright.notebook.document import Document, Draft, Header
from cellwright.notebook.ipynb import CellFingerprint
from cellwright.notebook.merging.merge import MergeBase
from cellwright.notebook.trace import Trace
from cellwright.store.database import Tables

_CELL_FIELDS = [field.name for field in fields(Cell)]


@dataclass(frozen=True)
class FileState:
    """What an .ipynb held when we last wrote or read it."""

    signature: str
    base: MergeBase
    # A state is recorded before its file is moved into place. While a file of this name still
    # exists, that move has not happened.
    staged_name: str | None = None

    @property
    def size(self) -> int:
        return int(self.signature.split(":")[1]) if self.signature else 0


def _cell_in(body: dict[str, Any]) -> Cell:
    trace = Trace.model_validate(body["trace"]) if body.get("trace") else None
    return Cell(**{**body, "state": State(body["state"]), "trace": trace})


def _body_of(cell: Cell) -> str:
    trace = cell.trace and cell.trace.model_dump(exclude_defaults=True)
    return json.dumps({**{key: getattr(cell, key) for key in _CELL_FIELDS}, "trace": trace})


@dataclass(frozen=True)
class DraftRows:
    """A finished draft as JSON: its changed cells by id, and its events by type."""

    cells: list[tuple[str, str]]
    events: list[tuple[str, str]]

    @classmethod
    def of(cls, draft: Draft, has_events: bool) -> Self:
        revision, events = draft.header.revision, draft.events if has_events else ()
        return cls(
            [(cell.id, _body_of(cell)) for cell in draft.changed.values()],
            [(kind, json.dumps({"revision": revision, **data})) for kind, data in events],
        )


def _base_in(body: str) -> MergeBase:
    fields_digest, cells, *older_results = json.loads(body)
    fingerprints = {key: CellFingerprint(*parts) for key, parts in cells.items()}
    return MergeBase(fields_digest, fingerprints, *older_results)


class NotebookStore(Tables):
    """Loads a notebook's document, and saves drafts of it."""

    def create(self, workspace: str, header: Header) -> None:
        top_level = json.dumps(header.fields)
        self._insert("notebooks", workspace, header.revision, header.next_number, top_level)

    def load(self, workspace: str) -> Document:
        revision, next_number, header = self._sql.execute(
            "SELECT revision, next_number, header FROM notebooks WHERE workspace = ?", (workspace,)
        ).fetchone()
        cells = map(_cell_in, self._bodies("cells WHERE workspace = ?", workspace))
        return Document(Header(json.loads(header), revision, next_number), cells)

    def save(self, workspace: str, draft: Draft, before: Header, rows: DraftRows) -> None:
        header = draft.header
        if header is not before:
            changed_fields = None if header.fields is before.fields else json.dumps(header.fields)
            self._sql.execute(
                "UPDATE notebooks SET revision = ?, next_number = ?, header = coalesce(?, header)"
                " WHERE workspace = ?",
                (header.revision, header.next_number, changed_fields, workspace),
            )
        self._sql.executemany(
            "DELETE FROM cells WHERE workspace = ? AND id = ?",
            ((workspace, cell_id) for cell_id in draft.removed),
        )
        self._sql.executemany(
            "INSERT OR REPLACE INTO cells VALUES (?, ?, ?)",
            ((workspace, *row) for row in rows.cells),
        )

    def forget(self, workspace: str) -> None:
        """Leaves the notebook to its file, which is read in whole when it is next loaded."""
        for table in "cells", "file_states", "script_states":
            self._sql.execute(f"DELETE FROM {table} WHERE workspace = ?", (workspace,))

    def file_states(self, workspace: str) -> list[FileState]:
        """Newest first."""
        query = "SELECT signature, staged_name, body FROM file_states WHERE workspace = ?"
        rows = self._sql.execute(f"{query} ORDER BY id DESC", (workspace,))
        return [FileState(signature, _base_in(body), staged) for signature, staged, body in rows]

    def add_file_state(self, workspace: str, state: FileState) -> None:
        """Adds a state, and keeps the one before it, in case the new file never arrives."""
        self._sql.execute(
            "DELETE FROM file_states WHERE workspace = ?1"
            " AND id < (SELECT max(id) FROM file_states WHERE workspace = ?1)",
            (workspace,),
        )
        body = json.dumps([state.base.fields, state.base.cells, state.base.older_results])
        self._insert("file_states", None, workspace, state.signature, state.staged_name, body)

    def remove_file_state(self, workspace: str, state: FileState) -> None:
        self._sql.execute(
            "DELETE FROM file_states WHERE workspace = ? AND staged_name = ?",
            (workspace, state.staged_name),
        )

    def script_texts(self, workspace: str, path: str) -> list[str]:
        """What a paired script last held. While it is being replaced, the new text follows."""
        query = "SELECT body FROM script_states WHERE workspace = ? AND path = ?"
        return next(map(json.loads, self._column(query, workspace, json.dumps(path))), [])

    def save_script_texts(self, workspace: str, path: str, texts: Sequence[str]) -> None:
        self._insert("script_states", workspace, json.dumps(path), json.dumps(texts), replace=True)

    def forget_scripts(self, workspace: str) -> None:
        self._sql.execute("DELETE FROM script_states WHERE workspace = ?", (workspace,))
