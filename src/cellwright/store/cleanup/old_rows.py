"""Finds the rows that are beyond their bounds. It reads a snapshot, in a worker thread.

Each finder gives statements for the daemon's own connection. They name rows that nothing can come
to need again, so they still hold after whatever has been committed since the snapshot.
"""

import json
import sqlite3
import time
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

from cellwright import limits
from cellwright.notebook.outputs import stream
from cellwright.store.cleanup.old_files import times_of_writing
from cellwright.store.records import Execution, Manifest, Status

Statement = tuple[str, tuple[object, ...]]

_GONE = "[This run's output is no longer kept, as newer runs took its place.]\n"
# Of the line above, which stands in for the outputs.
_GONE_POSITION = -1
# A file's time may be a little outside those of the execution that wrote it.
_CLOCK_SLACK_SECONDS = 0.05


def _current_keys(sql: sqlite3.Connection, workspace: str) -> set[str | None]:
    """The keys of the cells' outputs, and of the executions that their traces are from."""
    # A notebook's metadata may have NaN, which is no JSON to SQLite.
    query = (
        "SELECT iif(json_valid(body), json_extract(body, '$.outputs_key', '$.trace.run'), body)"
        " FROM cells WHERE workspace = ?"
    )
    keys: set[str | None] = set()
    for (text,) in sql.execute(query, (workspace,)):
        if isinstance(found := json.loads(text), dict):
            found = found["outputs_key"], (found["trace"] or {}).get("run")
        keys.update(found)
    return keys


def old_history(sql: sqlite3.Connection, manifest: Manifest) -> Iterator[Statement]:
    """The replaced outputs of its notebook that do not fit. A cell keeps its latest result."""
    rows = sql.execute(
        "SELECT key, cell, is_error, (SELECT total(bytes) FROM outputs WHERE key = old.key),"
        " EXISTS (SELECT 1 FROM cells WHERE workspace = old.workspace AND id = old.cell)"
        " FROM replaced_outputs AS old WHERE subject = ? AND notebook = ? ORDER BY id DESC",
        (manifest.subject, bytes(Path(manifest.root, manifest.notebook))),
    )
    room, has_result = limits.OUTPUT_HISTORY_BYTES, set()
    for number, (key, cell, is_error, weight, has_cell) in enumerate(rows):
        if has_cell and not is_error and cell not in has_result:
            has_result.add(cell)
        elif (room := room - weight) < 0 and number:
            yield "DELETE FROM replaced_outputs WHERE key = ?", (key,)


def old_runs(sql: sqlite3.Connection, manifest: Manifest, folder: Path) -> Iterator[Statement]:
    """The runs before the latest, except those that account for a result or a file."""
    rows = sql.execute(
        "SELECT number, executions.body FROM runs LEFT JOIN executions"
        " ON executions.workspace = runs.workspace AND run = number"
        " WHERE runs.workspace = ?1 AND finished"
        " AND number <= (SELECT max(number) FROM runs WHERE workspace = ?1) - ?2"
        " AND json_extract(runs.body, '$.kind') NOT IN ('gate', 'variants')"
        " AND NOT EXISTS (SELECT 1 FROM file_changes WHERE workspace = ?1 AND run = number)",
        (manifest.id, limits.KEPT_RUNS),
    ).fetchall()
    if not rows or manifest.files_away:
        return
    current = _current_keys(sql, manifest.id)
    written = times_of_writing(folder)

    def is_needed(execution: Execution) -> bool:
        start, end = execution.machine_times or (execution.started, execution.ended or 0)
        first = bisect_left(written, start - _CLOCK_SLACK_SECONDS)
        has_file = first < len(written) and written[first] <= end + _CLOCK_SLACK_SECONDS
        return has_file or execution.key in current

    needed = {number for number, body in rows if body and is_needed(Execution(**json.loads(body)))}
    for number in sorted({number for number, _ in rows} - needed):
        yield "DELETE FROM runs WHERE workspace = ? AND number = ?", (manifest.id, number)
        yield "DELETE FROM executions WHERE workspace = ? AND run = ?", (manifest.id, number)


def old_outputs(sql: sqlite3.Connection, workspace: str) -> Iterator[Statement]:
    """Outputs that no cell has, now or in its history. A run that is kept says that they went."""
    held = sql.execute(
        "SELECT key, total(bytes), max(stamp), max(position) FROM outputs WHERE workspace = ?"
        " GROUP BY key HAVING key NOT IN (SELECT key FROM replaced_outputs) ORDER BY 3 DESC",
        (workspace,),
    )
    current = _current_keys(sql, workspace)
    unused = [row for row in held if row[0] not in current]
    query = "SELECT json_extract(body, '$.status') FROM workspaces WHERE id = ?"
    has_expired = sql.execute(query, (workspace,)).fetchone() == (Status.EXPIRED,)
    runs, recent = _runs_by_key(sql, workspace) if unused and not has_expired else ({}, set())
    room = limits.RUN_HISTORY_BYTES
    for key, weight, stamp, last in unused:
        # A variant's key is its run's, with a number.
        run = runs.get(key) or runs.get(key.rpartition("-")[0])
        if run and (run in recent or last == _GONE_POSITION):
            continue
        if run and weight <= room:
            room -= weight
            continue
        if run:
            yield (
                "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, 'stderr', ?, ?, 1, NULL, NULL, ?)",
                (key, _GONE_POSITION, workspace, stamp, len(_GONE), _gone_body()),
            )
        query = "SELECT position FROM outputs WHERE key = ? AND position >= ?"
        for (position,) in sql.execute(query, (key, 0 if run else _GONE_POSITION)):
            yield "DELETE FROM outputs WHERE key = ? AND position = ?", (key, position)


def _gone_body() -> str:
    return json.dumps(stream("stderr", _GONE))


def _runs_by_key(sql: sqlite3.Connection, workspace: str) -> tuple[dict[str, int], set[int]]:
    """The run that each key belongs to, and the runs that keep their output whatever its size."""

    def listed(query: str) -> list[tuple[str, int]]:
        return sql.execute(query, (workspace,)).fetchall()

    executions = listed(
        "SELECT json_extract(body, '$.key'), run FROM executions WHERE workspace = ?"
    )
    of_runs = "SELECT workspace || '-r' || number, number FROM runs WHERE workspace = ? AND"
    variants = listed(f"{of_runs} json_extract(body, '$.kind') = 'variants'")
    recent = {number for _, number in listed(f"{of_runs} NOT finished")}
    for kind in executions, variants:
        recent.update(sorted({number for _, number in kind})[-limits.RECENT_RUNS :])
    return dict(executions + variants), recent


def old_events(sql: sqlite3.Connection, workspace: str | None) -> Iterator[Statement]:
    """Of a workspace, or of none. Merges, lineage and reports need the kinds that stay."""
    long_ago = time.time() - limits.LOG_SECONDS
    routine = sql.execute(
        "SELECT id FROM (SELECT id, time, row_number() OVER (ORDER BY id DESC) AS age FROM events"
        " WHERE workspace IS ? AND instr(type, 'cell.') != 1"
        " AND type NOT IN ('input.added', 'notebook.published'))"
        " WHERE age > ? OR (age > ? AND time < ?)",
        (workspace, limits.MOST_EVENTS, limits.KEPT_EVENTS, long_ago),
    )
    # A cell's first edit stays, as it has the source that the cell was loaded with.
    edits = sql.execute(
        "SELECT id FROM (SELECT id, time, row_number() OVER cell AS age,"
        " lead(id) OVER cell AS prior FROM events WHERE workspace IS ? AND type = 'cell.updated'"
        " WINDOW cell AS (PARTITION BY json_extract(data, '$.cell') ORDER BY id DESC))"
        " WHERE age > ? AND time < ? AND prior",
        (workspace, limits.KEPT_EDITS, long_ago),
    )
    for row in (*routine, *edits):
        yield "DELETE FROM events WHERE id = ?", row


def old_requests(sql: sqlite3.Connection, manifest: Manifest | None) -> Iterator[Statement]:
    """An answer goes long before its request, which is what keeps a retry from acting twice."""
    rows = sql.execute(
        "SELECT id, request_id, length(answer) FROM requests"
        " WHERE workspace IS ?1 AND answer IS NOT NULL"
        " AND (?1 IS NULL OR (subject, root) = (?2, ?3)) ORDER BY id DESC",
        (manifest.name, manifest.subject, manifest.root) if manifest else (None, None, None),
    )
    room = limits.KEPT_ANSWER_BYTES
    for age, (*row, weight) in enumerate(rows):
        if age >= limits.KEPT_REQUESTS:
            yield "DELETE FROM requests WHERE id = ? AND request_id = ?", tuple(row)
        elif weight and (room := room - weight) < 0:
            yield "UPDATE requests SET answer = '' WHERE id = ? AND request_id = ?", tuple(row)


def old_readers(sql: sqlite3.Connection, workspace: str) -> Iterator[Statement]:
    query = "SELECT connection FROM readers WHERE workspace = ? ORDER BY told DESC, rowid DESC"
    for (connection,) in sql.execute(query, (workspace,)).fetchall()[limits.KEPT_READERS :]:
        yield "DELETE FROM readers WHERE connection = ? AND workspace = ?", (connection, workspace)
