"""The event log, and each connection's read position in it."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from cellwright.store.database import Tables
from cellwright.store.records import Event

_SOURCES = (
    "workspace = ? AND type IN ('cell.inserted', 'cell.updated', 'cell.deleted', 'cell.set_aside')"
)
_OF_TYPE = "(?2 IS NULL OR type = ?2 OR instr(type, ?2 || '.') = 1)"
# In any case of A to Z, and in values but not in keys. The plain search of `data` is only quicker.
_HAS_WORD = (
    "(instr(type || ' ' || actor, lower(?{0})) OR (instr(lower(data), lower(?{1})) AND EXISTS"
    " (SELECT 1 FROM json_tree(data) WHERE instr(lower(atom), lower(?{0})))))"
)


class EventStore(Tables):
    """Appends to the event log, and queries it."""

    def append(
        self, workspace: str | None, actor: str, event_type: str, data: dict[str, Any]
    ) -> None:
        self._insert("events", None, workspace, time.time(), actor, event_type, json.dumps(data))

    def append_encoded(self, workspace: str, actor: str, events: Sequence[tuple[str, str]]) -> None:
        """Each is a type, and its data as JSON."""
        rows = ((workspace, time.time(), actor, *event) for event in events)
        self._sql.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def latest_id(self, workspace: str) -> int:
        return self._value("SELECT max(id) FROM events WHERE workspace = ?", workspace) or 0

    def latest_of_all(self) -> int:
        return self._value("SELECT max(id) FROM events") or 0

    def get(self, workspace: str, event_id: int) -> Event | None:
        return next(self._select("workspace = ? AND id = ?", workspace, event_id), None)

    def of_cell(self, workspace: str, cell: str, before: int | None, most: int) -> list[Event]:
        """The latest events that set or removed a cell's source."""
        inner = f"{_SOURCES} AND json_extract(data, '$.cell') = ? AND id < coalesce(?, id + 1)"
        return list(self._latest(inner, most, workspace, cell, before))

    def edits_after(self, workspace: str, revision: int) -> list[Event]:
        """The events that changed cells' sources or order after that revision."""
        types = "'cell.inserted', 'cell.updated', 'cell.deleted', 'cell.moved'"
        condition = f"workspace = ? AND type IN ({types}) AND json_extract(data, '$.revision') > ?"
        return list(self._select(condition, workspace, revision))

    def first_change(self, workspace: str, cell: str) -> Event | None:
        inner = (
            f"SELECT id FROM events WHERE {_SOURCES} AND type != 'cell.set_aside'"
            " AND json_extract(data, '$.cell') = ? ORDER BY id LIMIT 1"
        )
        return next(self._select(f"id = ({inner})", workspace, cell), None)

    def last_of_each_cell(self, workspace: str) -> list[tuple[int, Event]]:
        """Each cell's latest source event, with the number of such events that it has."""
        query = (
            f"SELECT count(*), max(id) FROM events WHERE {_SOURCES}"
            " GROUP BY json_extract(data, '$.cell')"
        )
        counts = {last: number for number, last in self._sql.execute(query, (workspace,))}
        events = self._select("id IN (SELECT value FROM json_each(?))", json.dumps([*counts]))
        return [(counts[event.id], event) for event in events]

    def page(
        self,
        workspaces: Sequence[str] | None,
        event_type: str | None,
        before: int | None,
        most: int,
        words: Sequence[str] = (),
    ) -> list[Event]:
        """The latest events of those workspaces, or of the whole log, that have all the words."""
        chosen = "1" if workspaces is None else "workspace IN (SELECT value FROM json_each(?1))"
        condition = f"{chosen} AND {_OF_TYPE} AND id < coalesce(?3, id + 1)"
        values: list[object] = [json.dumps(workspaces), event_type, before]
        for word in words:
            condition += f" AND {_HAS_WORD.format(len(values) + 1, len(values) + 2)}"
            values += [word, json.dumps(word)[1:-1]]
        return list(self._latest(condition, most, *values))

    def last_work(self, workspace: str, before: float) -> float | None:
        """When a run last ended or a cell was last changed, before that time."""
        query = (
            "SELECT time FROM events WHERE workspace = ? AND time < ?"
            " AND (type = 'run.finished' OR instr(type, 'cell.') = 1) ORDER BY id DESC LIMIT 1"
        )
        return next(iter(self._column(query, workspace, before)), None)

    def first_by_others(
        self, workspace: str, after: int, actor: str, types: Sequence[str]
    ) -> Event | None:
        condition = (
            "workspace = ? AND id > ? AND actor != ? AND type IN (SELECT value FROM json_each(?))"
        )
        return next(self._select(condition, workspace, after, actor, json.dumps(types)), None)

    def by_others(self, workspace: str, after: int, actor: str) -> list[Event]:
        condition = "workspace = ? AND id > ? AND actor != ?"
        return list(self._select(condition, workspace, after, actor))

    def last(
        self,
        workspace: str | None,
        event_type: str | None,
        most: int = -1,
        actor: str | None = None,
        since: float = 0,
    ) -> Iterator[Event]:
        """The latest that match, oldest first. A `most` of -1 means all.

        `event_type` is a whole type or the part before its dot, and `actor` a name's start.
        """
        condition = (
            f"(?1 IS NULL OR workspace = ?1) AND {_OF_TYPE}"
            " AND (?3 IS NULL OR instr(actor, ?3) = 1) AND time >= ?4"
        )
        return self._latest(condition, most, workspace, event_type, actor, since)

    def _latest(self, condition: str, most: int, *values: object) -> Iterator[Event]:
        inner = f"SELECT id FROM events WHERE {condition} ORDER BY id DESC LIMIT {most:d}"
        return self._select(f"id IN ({inner})", *values)

    def _select(self, condition: str, *values: object) -> Iterator[Event]:
        rows = self._sql.execute(f"SELECT * FROM events WHERE {condition} ORDER BY id", values)
        for event_id, workspace, when, actor, event_type, data in rows:
            yield Event(event_id, workspace, when, actor, event_type, json.loads(data))

    def told_by_workspace(self, connection: str) -> dict[str, int]:
        query = "SELECT workspace, told FROM readers WHERE connection = ? ORDER BY rowid"
        return dict(self._sql.execute(query, (connection,)))

    def told_anyone(self, workspace: str) -> int:
        return self._value("SELECT max(told) FROM readers WHERE workspace = ?", workspace) or 0

    def set_told(self, connection: str, workspace: str, event_id: int) -> None:
        self._sql.execute(
            "INSERT INTO readers VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET told = ?3",
            (connection, workspace, event_id),
        )
