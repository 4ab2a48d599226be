"""The document in memory and its rows in the store, changed together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cellwright.notebook.document import Draft
from cellwright.workspaces.journal import Journal


class StoredNotebook:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.document = journal.store.notebooks.load(journal.id)
        self.running_keys: set[str] = set()
        # Called with the keys of changed outputs, whenever the file has fallen behind.
        self.on_unsaved: Callable[[set[str]], None] = lambda keys: None

    @contextmanager
    def changing(
        self, actor: str, *, durable: bool = True, reaches_file: bool = True, loading: bool = False
    ) -> Iterator[Draft]:
        """Whatever else the block writes to the store commits with the draft, or not at all.

        `loading` is for the cells that a notebook starts with, which are no edits.
        """
        journal, draft = self._journal, Draft(self.document)
        with journal.transaction(durable):
            yield draft
            if not loading:
                draft.finish()
                for event_type, data in draft.events:
                    journal.record(actor, event_type, revision=draft.header.revision, **data)
            journal.store.notebooks.save(journal.id, draft, self.document.header)
            reaches_file = reaches_file and bool(draft.changed or draft.removed)
            journal.manifest.unsaved |= reaches_file
        self.document.apply(draft)
        if reaches_file:
            self.on_unsaved(set())
