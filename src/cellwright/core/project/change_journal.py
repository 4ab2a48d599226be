"""Reads a run's journal, and compares it with the project, to find what the run has changed."""

import filecmp
import os
import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cellwright.core.project import snapshots
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX, Folder
from cellwright.guest import file_signatures
from cellwright.guest.file_versions import database_of, read_entries, state_of
from cellwright.guest.syncing import make_folders, sync_path, sync_paths
from cellwright.store.file_changes import FileChange, State

# The state of a path behind a folder that nobody may enter.
UNREADABLE = {"kind": "unreadable"}
_UNFINISHED = re.compile(rf"{re.escape(STAGED_PREFIX)}[0-9a-f]{{12}}\.tmp")


@dataclass
class JournalContents:
    """What one run's journal records."""

    changes: list[FileChange] = field(default_factory=list)
    refusals: list[dict[str, Any]] = field(default_factory=list)
    # Open for writing when the run ended.
    left_open: list[str] | None = None
    # Where a shell command has looked in vain, and what it has listed.
    missed: list[str] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)


def state_now(top: str, path: str) -> State:
    try:
        return state_of(top, path)
    except PermissionError:
        return UNREADABLE


def is_same(path: str, one: State, other: State) -> bool:
    """Compares only what undo restores, so that a restored file equals its old state."""

    def restorable(state: State) -> object:
        is_empty_journal = state and state.get("size") == 0 and database_of(path) != path
        keys = ("kind", "mode", "size", "modified", "target")
        return [state.get(key) for key in keys] if state and not is_empty_journal else None

    return restorable(one) == restorable(other)


def read_journal(top: str, folder: Path, versions: Path) -> JournalContents:
    """Finds a run's changes, and links the old bytes that are worth keeping into `versions`."""
    found = JournalContents()
    before: dict[str, tuple[State, str | None]] = {}
    for entry in read_entries(str(folder)):
        if "path" in entry:
            kept = str(folder / entry["bytes"]) if "bytes" in entry else None
            before.setdefault(entry["path"], (entry["before"], kept))
        elif "withdrawn" in entry:
            before.pop(entry["withdrawn"], None)
        elif "whole" in entry:
            but = tuple(entry["but"])
            new = (path for path in snapshots.walk(top) if not f"{top}/{path}/".startswith(but))
            before = {**dict.fromkeys(new, (None, None)), **entry["whole"], **before}
        elif "refused" in entry:
            found.refusals.append(entry)
        elif "open" in entry:
            found.left_open = entry["open"]
        elif "missed" in entry:
            found.missed, found.listed = entry["missed"], entry["listed"]
    after = {path: state_now(top, path) for path in before}
    changed = {p for p, (was, kept) in before.items() if _differs(top, p, was, after[p], kept)}
    databases = {database_of(path) for path in changed}
    if all(map(is_by_product, changed)):
        return found
    holders = {state["inode"]: path for path, state in after.items() if state and "inode" in state}
    for path, (was, kept) in before.items():
        if path in changed or database_of(path) in databases:
            change = FileChange(
                folder.name, path, was, after[path], is_companion=path not in changed
            )
            if was and kept and os.path.exists(kept):
                change.kept = f"{folder.name}-{os.path.basename(kept)}"
                _link_into(versions, kept, change.kept)
            elif was and kept and not _is_given_up(kept):
                change.source = holders.get(was["inode"])
            found.changes.append(change)
    if any(change.kept for change in found.changes):
        sync_path(versions)
        # Or a power cut could leave them as neither state, and undo would take that for an edit.
        sync_changed(top, changed)
    return found


def remove_unfinished_files(top: Path, journals: Iterable[Path]) -> None:
    """Removes what a daemon that died was writing beside the paths in its journals.

    No write of this daemon's may have begun.
    """
    root, paths = Folder(top, "the project"), set[str]()
    for journal in journals:
        with suppress(OSError):
            paths.update(entry["path"] for entry in read_entries(str(journal)) if "path" in entry)
    for parent in set(map(posixpath.dirname, paths)):
        with suppress(OSError, Refusal), root.opened_folder(parent or ".") as folder:
            for name in filter(_UNFINISHED.fullmatch, os.listdir(folder)):
                with suppress(OSError):
                    os.unlink(name, dir_fd=folder)


def sync_changed(top: str, paths: Collection[str]) -> None:
    """Syncs the project's files and folders, with their names or their absence."""
    touched = {*paths, *(os.path.dirname(path) or "." for path in paths)}
    kinds = {f"{top}/{path}": (state_now(top, path) or {}).get("kind") for path in touched}
    plain = (path for path, kind in kinds.items() if kind in ("file", "folder"))
    sync_paths([path for path in plain if os.access(path, os.R_OK)])


def is_by_product(path: str) -> bool:
    return any(map(file_signatures.is_by_product, path.split("/")))


def _is_given_up(kept: str) -> bool:
    return os.path.exists(f"{kept}.lost")


def _differs(top: str, path: str, was: State, now: State, kept: str | None) -> bool:
    if was == now or not is_same(path, was, now):
        return was != now
    if was and now and was.get("inode") != now.get("inode") and max(was["links"], now["links"]) > 1:
        # An equal file has taken the name, but not its hard links.
        return True
    # Only the inode or its time of change differs, which a new link does too, and `cp -p`.
    is_file = was and now and was["kind"] == "file" and kept and os.path.exists(kept)
    filecmp.clear_cache()
    return bool(is_file) and not filecmp.cmp(str(kept), f"{top}/{path}", shallow=False)


def _link_into(versions: Path, kept: str, name: str) -> None:
    make_folders(versions, 0o700)
    for ending in ("", ".link"):
        if os.path.exists(kept + ending) and not (versions / (name + ending)).exists():
            os.link(kept + ending, versions / (name + ending))
