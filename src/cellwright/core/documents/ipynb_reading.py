"""Reads an .ipynb, merges it into a draft, and checks that it can be written again."""

import os
import uuid
from collections.abc import Container
from dataclasses import dataclass

from cellwright import limits
from cellwright.core.documents.git_files import is_from_git
from cellwright.core.documents.ipynb_writer import FROM_FILE_PREFIX
from cellwright.core.journal import Journal
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.notebook import ipynb
from cellwright.notebook.document import Draft
from cellwright.notebook.merging.merge import MergeBase, MergeResult, merge
from cellwright.notebook.outputs import OutputChanges, chunked
from cellwright.text import size


@dataclass(frozen=True)
class FileReading:
    """An .ipynb as it was read, with the file's signature at that moment."""

    signature: str
    notebook: ipynb.FileNotebook
    is_from_git: bool = False


def read_notebook_file(folder: Folder, path: str) -> FileReading:
    with folder.open(path) as file:
        entry = Entry.of(path, os.fstat(file.fileno()))
        if entry.size > limits.NOTEBOOK_BYTES:
            raise Refusal(
                "too_large",
                f"{path} has {size(entry.size)}, and the limit is {size(limits.NOTEBOOK_BYTES)}. "
                "Clear its outputs or split it.",
            )
        notebook = ipynb.parse(file.read(), path)
    beside = (folder.top / path).parent
    return FileReading(entry.signature, notebook, is_from_git(beside, entry))


def new_outputs_key() -> str:
    return FROM_FILE_PREFIX + uuid.uuid4().hex


def merge_and_store(
    journal: Journal,
    draft: Draft,
    base: MergeBase,
    theirs: ipynb.FileNotebook,
    live: Container[str | None],
) -> MergeResult:
    """Merges a tab's copy into the draft, and stores the outputs that it brings."""
    merged = merge(draft, base, theirs, new_outputs_key, live)
    for key, outputs in merged.outputs.items():
        written = dict(enumerate(chunked(outputs)))
        journal.store.outputs.apply(journal.id, key, OutputChanges(written=written))
    return merged


def check_writable(folder: Folder, path: str) -> None:
    if not folder.top.is_dir():
        raise Refusal(
            "not_found",
            f"{path} cannot be saved, as {folder.top} has been moved or deleted. Move it back, or "
            "start the client in the new place, where its work is found again.",
        )
    target = folder.top / path
    parent = next(parent for parent in target.parents if parent.exists())
    if not parent.is_dir():
        raise Refusal("denied", f"{path} cannot be saved, as {parent} is a file. Use another path.")
    for place in (target, parent):
        # The mode bits count even for root, whom the system would let through.
        if place.exists() and not (place.stat().st_mode & 0o222 and os.access(place, os.W_OK)):
            raise Refusal(
                "denied",
                f"{path} cannot be saved, as {place} is read-only. "
                "Have it made writable, or open a notebook elsewhere.",
            )
