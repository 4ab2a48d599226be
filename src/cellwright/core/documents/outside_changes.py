"""Finds out what another program did to an .ipynb: which version it had, or where it moved it."""

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from hashlib import blake2b
from operator import xor

from cellwright.core.access.caller import FILE
from cellwright.core.journal import Journal
from cellwright.folder import Entry, Folder
from cellwright.notebook.cell import Cell
from cellwright.notebook.document import Document
from cellwright.notebook.ipynb import FileNotebook
from cellwright.notebook.merging.unseen_edits import UnseenEdits
from cellwright.runtimes.support.files import walk

_MOST_SEARCHED = 100_000


def version_of(cells: Iterable[Cell]) -> str:
    """A digest of the ids and sources, so that undoing an edit gives the same file again."""
    return f"{reduce(xor, (_digest(cell.id, cell.source_hash) for cell in cells), 0):016x}"


def _digest(cell_id: str, source_hash: str) -> int:
    return int.from_bytes(blake2b(f"{cell_id} {source_hash}".encode(), digest_size=8).digest())


def revision_loaded(journal: Journal, document: Document, file: FileNotebook) -> int | None:
    """Our revision when the program that saved this file had loaded it, if that is known."""
    origin = journal.manifest.file_origin
    earliest = origin[1] if origin and origin[0] == file.version else None
    if file.version is None:
        return earliest
    version, revision = int(version_of(document), 16), document.header.revision
    # Cells' digests are joined by XOR, so each edit can be taken out again.
    for event in reversed(journal.store.events.edits_after(journal.id, earliest or 0)):
        if event.data["revision"] <= revision:
            if f"{version:016x}" == file.version:
                return revision
            revision = event.data["revision"] - 1
        for source in (event.data[key] for key in ("source", "previous") if key in event.data):
            version ^= _digest(event.data["cell"], Cell("", "code", source).source_hash)
    return revision if f"{version:016x}" == file.version else earliest


def unseen_by(journal: Journal, file: FileNotebook, loaded: int) -> UnseenEdits | None:
    events = journal.store.events.edits_after(journal.id, loaded)
    if file.version is None:
        # Some programs drop metadata. One that has a cell of ours has loaded it, after all.
        ids = {one.cell.id for one in file.cells}
        added = [e.data for e in events if e.type == "cell.inserted" and e.actor != FILE]
        known = (one["revision"] for one in added if one["cell"] in ids and "after" not in one)
        loaded = max(known, default=loaded)
    later = (event for event in events if event.data["revision"] > loaded)
    return UnseenEdits.among(
        (event.actor == FILE and "script" not in event.data, event.type, event.data)
        for event in later
    )


def moved_to(folder: Folder, signature: str) -> str | None:
    """The notebook below the folder that is the same file. A hidden folder may be a trash."""
    folders = [""]
    for path, kind in walk(str(folder.top), folders, _MOST_SEARCHED):
        name = posixpath.basename(path)
        if name.startswith(".") or name == "node_modules":
            continue
        if kind == "folder":
            folders.append(f"{path}/")
        elif kind == "file" and name.endswith(".ipynb"):
            with suppress(OSError):
                if Entry.of(path, os.lstat(folder.top / path)).signature == signature:
                    return path
    return None
