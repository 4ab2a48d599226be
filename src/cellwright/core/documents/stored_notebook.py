"""The document in memory and its rows in the store, changed together."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from cellwright.core.access.caller import FILE
from cellwright.core.journal import Journal
from cellwright.notebook.document import Document, Draft
from cellwright.store.notebooks import DraftRows
from cellwright.tasks import Subscribers

T = TypeVar("T")
_ATTEMPTS_IN_A_THREAD = 2
_STEPS_AT_A_TIME = 50


class LiveEditors(Protocol):
    """People who have the notebook open in a browser, and may be typing in it."""

    def commit_typing(self) -> None:
        """Commit what has arrived from them."""

    async def catch_up(self) -> None:
        """Commit what is on its way too. Refuses if a browser does not answer."""

    def is_typing_in(self, cell_id: str) -> bool: ...

    def show(self, draft: Draft) -> None: ...

    def show_outputs(self, keys: set[str]) -> None: ...


@dataclass(frozen=True)
class PreparedChange(Generic[T]):
    """A finished draft with its rows, and what the work on it returned."""

    draft: Draft
    rows: DraftRows
    result: T


def prepare_change(
    document: Document, work: Callable[[Draft], T], loading: bool = False
) -> PreparedChange[T]:
    result = work(draft := Draft(document))
    return PreparedChange(draft, _finished(draft, loading), result)


def _finished(draft: Draft, loading: bool) -> DraftRows:
    if not loading:
        draft.finish()
    return DraftRows.of(draft, has_events=not loading)


class StoredNotebook:
    """The notebook's document. A change is a draft, which is committed and then applied."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.document = journal.store.notebooks.load(journal.id)
        self.running_keys: set[str] = set()
        # Called with the keys of changed outputs, whenever the file has fallen behind.
        self.on_unsaved = Subscribers[set[str]]()
        # Called after a change that the file does not hold, but that may have made results stale.
        self.on_state_changed = Subscribers[Draft]()
        self.editors: LiveEditors | None = None
        # Counts what would outdate a draft.
        self._changes = 0

    def commit_typing(self) -> None:
        if self.editors:
            self.editors.commit_typing()

    async def catch_up(self) -> None:
        if self.editors:
            await self.editors.catch_up()

    def outputs_changed(self, keys: set[str]) -> None:
        self._changes += not keys <= self.running_keys
        self.on_unsaved.notify(keys)
        if self.editors:
            self.editors.show_outputs(keys)

    async def simulate(self, end: int | None = None) -> None:
        """Brings the flow up to that step, or to the last trace, while other work goes on."""
        document, changes = self.document, self._changes
        # A run may undo the steps again and again, so a change ends it.
        while self._changes == changes:
            done = len(document.flow.steps)
            behind = document.steps_behind if end is None else min(end, len(document)) - done
            if behind <= _STEPS_AT_A_TIME:
                return
            document.flow_to(done + _STEPS_AT_A_TIME)
            await asyncio.sleep(0)

    async def prepare(self, plan: Callable[[], Callable[[Draft], T]]) -> PreparedChange[T]:
        """Works out a large change in a thread. Give it to `changing` with no await between.

        `plan` gives the work for the notebook as it is, and is asked again if that changes.
        """
        self._commit_pending()
        for _ in range(_ATTEMPTS_IN_A_THREAD):
            changes, work, document = self._changes, plan(), self.document.for_drafting()
            prepared = await asyncio.to_thread(prepare_change, document, work)
            self._commit_pending()
            if self._changes == changes:
                return prepared
        return prepare_change(self.document, plan())

    def _commit_pending(self) -> None:
        self._journal.write_deferred()
        self.commit_typing()

    @contextmanager
    def changing(
        self,
        actor: str,
        *,
        durable: bool = True,
        reaches_file: bool = True,
        loading: bool = False,
        prepared: PreparedChange[Any] | None = None,
    ) -> Iterator[Draft]:
        """Whatever else the block writes to the store commits with the draft, or not at all.

        `loading` is for the cells that a notebook starts with, which are no edits. The block
        must not change a `prepared` draft.
        """
        self._commit_pending()
        journal, draft = self._journal, prepared.draft if prepared else Draft(self.document)
        with journal.transaction(durable):
            yield draft
            rows = prepared.rows if prepared else _finished(draft, loading)
            journal.store.events.append_encoded(journal.id, actor, rows.events)
            journal.store.notebooks.save(journal.id, draft, self.document.header, rows)
            if actor != FILE:
                journal.store.output_history.follow(journal.manifest, actor, self.document, draft)
            reaches_file = reaches_file and bool(draft.changed or draft.removed)
            journal.manifest.unsaved |= reaches_file
        self.document.apply(draft)
        self._changes += 1
        if reaches_file:
            self.on_unsaved.notify(set())
        elif draft.changed and actor != FILE:
            self.on_state_changed.notify(draft)
        if self.editors:
            self.editors.show(draft)
