"""Works out all that reading an .ipynb in will change. It runs in a worker thread."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from cellwright.core.documents.ipynb_reading import new_outputs_key
from cellwright.core.documents.outside_changes import revision_loaded, unseen_by
from cellwright.core.journal import Journal
from cellwright.notebook.document import Document, Draft
from cellwright.notebook.ipynb import FileNotebook
from cellwright.notebook.merging.merge import (
    MergeBase,
    MergeResult,
    base_for_taking_whole,
    forget_runs,
    merge,
)
from cellwright.notebook.merging.unseen_edits import UnseenEdits
from cellwright.notebook.outputs import chunked
from cellwright.store.outputs import OutputStore


@dataclass(frozen=True)
class FileMerge:
    """The terms of one merge. By default, those for a notebook that has no cells yet."""

    file: FileNotebook
    outputs: OutputStore
    base: MergeBase = field(default_factory=MergeBase)
    # The keys of outputs that are newer than the file's.
    live: Container[str] = ()
    # And of those that the file held, as we last wrote or read it.
    written: Container[str | None] = ()
    # The file wins everywhere.
    is_whole: bool = True
    # Our revision when the file's editor had loaded it, and our edits since.
    loaded: int | None = None
    unseen: UnseenEdits | None = None

    def as_edit(self, journal: Journal, document: Document) -> "FileMerge":
        """The same for an editor's save, which keeps what that editor had not seen."""
        loaded, unseen = revision_loaded(journal, document, self.file), None
        if loaded is not None and loaded < document.header.revision:
            unseen = unseen_by(journal, self.file, loaded)
        return replace(self, is_whole=False, loaded=loaded, unseen=unseen)

    def __call__(self, draft: Draft) -> "MergedFile":
        base, live = self.base, self.live
        if self.is_whole:
            base, live = base_for_taking_whole(draft, base, self.written), ()
        merged = merge(draft, base, self.file, new_outputs_key, live, self.unseen)
        if self.is_whole:
            forget_runs(draft, merged.replaced_outputs)
        for key, outputs in merged.outputs.items():
            merged.outputs[key] = list(map(self.outputs.prepare, chunked(outputs)))
        return MergedFile(self, merged)


@dataclass(frozen=True)
class MergedFile:
    """A merge that has been worked out, with its outputs ready for the store."""

    terms: FileMerge
    result: MergeResult
