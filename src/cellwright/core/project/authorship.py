"""Who wrote a project's file, and what it was before a notebook's own cells changed it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cellwright.core.journal import Journal
from cellwright.core.project.change_journal import state_now
from cellwright.notebook.document import Document
from cellwright.store.file_changes import FileChange, State
from cellwright.store.records import Execution, Run

# A file's time is that of the system's last tick. So it can lie just before its cell's start, and
# a second write within one tick leaves it as it was.
TICK_SECONDS = 0.011


@dataclass(frozen=True)
class PathChange:
    """One run's change to a path."""

    workspace: str
    run: Run
    change: FileChange
    # The run's last execution that wrote it. None for a file tool, an import and the like.
    execution: Execution | None

    @property
    def cell(self) -> str | None:
        return self.execution.cell if self.execution else None


def has_same_content(one: State, other: State) -> bool:
    """Compares two states, ignoring the mode, and the time of an empty file."""
    if not (one and other):
        return one == other
    keys = ("kind", "size", "target", "modified") if one.get("size") else ("kind", "size", "target")
    return all(one.get(key) == other.get(key) for key in keys)


class Authorship:
    """Reads the record of changes, to tell which run and cell wrote a file."""

    def __init__(self, journal: Journal, document: Document) -> None:
        self._store, self._top, self._document = journal.store, journal.manifest.root, document
        self._runs: dict[tuple[str, int], Run | None] = {}

    def steps_to(self, path: str) -> Iterator[PathChange]:
        """The changes that led to its content, the latest first, back to an outside change."""
        state, is_restored = state_now(self._top, path), False
        for workspace, number, change in self._store.file_changes.history_of(self._top, path)[::-1]:
            if change.is_companion or has_same_content(change.before, change.after):
                continue
            if not has_same_content(state, change.after):
                if is_restored:
                    continue
                return
            if (workspace, number) not in self._runs:
                self._runs[workspace, number] = self._store.run(workspace, number)
            if (run := self._runs[workspace, number]) is None:
                return
            # What undo puts back is the work of whoever wrote it then.
            if not (is_restored := run.kind == "undo"):
                yield PathChange(workspace, run, change, self._writer(run, change))
                state = change.before

    def _writer(self, run: Run, change: FileChange) -> Execution | None:
        if run.kind not in ("cells", "scratch", "shell") or not run.executions:
            return None
        moment = (change.after or {}).get("changed", 0) / 1e9 + TICK_SECONDS
        begun = [one for one in run.executions if one.started <= moment] or run.executions
        resources = f"file:{change.path}", f"folder:{change.path}"
        for execution in reversed(begun):
            cell = self._document.by_id.get(execution.cell or "")
            trace = cell.trace if cell and cell.trace and cell.trace.run == execution.key else None
            # One whose trace is still here would have it among its writes.
            if trace is None or not trace.writes.keys().isdisjoint(resources):
                return execution
        return begun[-1]

    def bytes_before(self, change: FileChange) -> Path | None:
        """A file that starts with the old bytes, if there still is one. An append leaves more."""
        rows = self._store.file_changes
        while not change.kept and change.source:
            history = [one for *_, one in rows.history_of(self._top, change.source)]
            held = next((one for one in history if one.journal == change.journal), None)
            later = [o for o in history if o.id > change.id and o.journal != change.journal]
            state = later[0].before if later else state_now(self._top, change.source)
            if held is None or not has_same_content(held.after, state):
                return None
            if not later:
                return Path(self._top, change.source)
            change = later[0]
        kept = rows.folder / change.kept if change.kept else None
        return kept if kept and os.path.exists(kept) else None
