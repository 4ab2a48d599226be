"""Merges the notebook with its copy in the machine's browser tab.

Each round reads the tab, applies what differs from the last reading as a person's edits, and only
then writes our own changes. So the tab wins wherever both have changed a cell.
"""

import time
from collections import defaultdict, deque
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from cellwright.core.access.caller import PERSON, SYSTEM
from cellwright.core.documents.ipynb_reading import merge_and_store
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.journal import Journal
from cellwright.errors import Refusal
from cellwright.notebook import ipynb
from cellwright.notebook.cell import CELL_ID, Cell
from cellwright.notebook.document import Draft
from cellwright.notebook.merging.merge import MergeBase, longest_rising
from cellwright.redaction import Redactor
from cellwright.runtimes.api.tab import BrowserTab, TabCell, same_text
from cellwright.text import encodable

# A tab saves by itself, now and then. What was written within this time may not outlast a reload.
_UNSAVED_SECONDS = 120
_ATTEMPTS = 10


class _LinkedCell(NamedTuple):
    """One of the tab's cells, as it was last seen there."""

    cell: str
    digest: str
    execution_count: int | None = None


@dataclass(frozen=True)
class _TabWrite:
    time: float
    tab_id: str
    # None for a cell that was added.
    before: _LinkedCell | None


class _Overtaken(Exception):
    """The person has changed the tab since this round read it."""


@dataclass(eq=False)
class TabMerge:
    """A three-way merge of the notebook with the tab, one round at a time."""

    journal: Journal
    notebook: StoredNotebook
    redactor: Redactor
    tab: BrowserTab

    def __post_init__(self) -> None:
        self.manifest = self.journal.manifest
        # By the tab's ids, and in its order.
        self._links = {row[0]: _LinkedCell(*row[1:]) for row in self.manifest.page_cells}
        # The ids of all that the tab has, helper cells and blank ones too.
        self._order = list(self._links)
        self._writes: deque[_TabWrite] = deque()
        self._connection = 0
        # The cell that the person ran last, as we last saw it. It may still be running.
        self._latest: TabCell | None = None

    def id_in_tab(self, cell_id: str) -> str | None:
        return next((key for key, link in self._links.items() if link.cell == cell_id), None)

    @property
    def has_read_since_connecting(self) -> bool:
        return self._connection == self.tab.connection_count

    async def run_round(self) -> None:
        async with self.tab.editing:
            for _ in range(_ATTEMPTS):
                await self._read()
                with suppress(_Overtaken):
                    try:
                        return await self._write()
                    finally:
                        self._remember()
        raise Refusal("runtime_unavailable", "It changes whenever we are about to write to it.")

    def _remember(self) -> None:
        self._links = {key: self._links[key] for key in self._order if key in self._links}
        if (listed := _listed(self._links)) != list(map(tuple, self.manifest.page_cells)):
            with self.journal.transaction(durable=False):
                self.manifest.page_cells = listed

    async def _read(self) -> None:
        connection, everything = self.tab.connection_count, await self.tab.cells()
        links, is_reopened = dict(self._links), connection != self._connection
        if is_reopened:
            links, self._latest = self._as_reopened(everything), None
        # A new notebook starts with a blank cell, which is nobody's work.
        cells = [c for c in everything if not c.is_helper and (c.id in links or c.source.strip())]
        indexes = {cell.id: index for index, cell in enumerate(everything)}
        results = {}
        for number, cell in enumerate(cells):
            link = links.get(cell.id)
            is_new = self._has_new_result(cell, link, is_reopened)
            if is_new or self._may_have_more(cell):
                found = await self.tab.cell_at(indexes[cell.id], with_outputs=True)
                # A run counts as seen only with its outputs. It may have begun since the listing.
                if not (found and found.id == cell.id):
                    count = link.execution_count if link else None
                    cells[number] = replace(cell, execution_count=count)
                elif is_new or found != self._latest:
                    cells[number] = results[cell.id] = found
        lost = [link.cell for key, link in self._links.items() if links.get(key) != link]
        self._apply_edits(cells, links, results)
        if not is_reopened:
            self._note_typing(links)
            self._note_latest(cells, links, results)
        if lost := [cell_id for cell_id in lost if cell_id in self.notebook.document.by_id]:
            self.journal.record(SYSTEM, "notebook.put_back", cells=lost)
        self._order, self._connection = list(indexes), connection
        while self._writes and self._writes[0].time < time.monotonic() - _UNSAVED_SECONDS:
            self._writes.popleft()

    def _note_typing(self, before: dict[str, _LinkedCell]) -> None:
        """Records the person's edits as unsaved: a reload may lose them. Deletions may return."""
        for key, link in self._links.items():
            if key not in before or before[key].digest != link.digest:
                self._writes.append(_TabWrite(time.monotonic(), key, before.get(key)))

    def _note_latest(
        self, cells: list[TabCell], before: dict[str, _LinkedCell], results: dict[str, TabCell]
    ) -> None:
        """Tracks the person's latest cell. A tab shows no end, so it ends when another begins."""
        if begun := [cell for cell in cells if _has_run_since(cell, before.get(cell.id))]:
            self._latest = results.get(max(begun, key=lambda cell: cell.execution_count or 0).id)
        elif self._latest:
            self._latest = results.get(self._latest.id, self._latest)

    def _may_have_more(self, cell: TabCell) -> bool:
        latest, link = self._latest, self._links.get(cell.id)
        is_latest = latest is not None and latest.id == cell.id and not _has_run_since(cell, link)
        return bool(is_latest and link and self._at_rest(link))

    def _as_reopened(self, cells: list[TabCell]) -> dict[str, _LinkedCell]:
        """The links after a reload: what the tab lost counts as unwritten, and not as undone."""
        shown = {cell.id: cell for cell in cells}
        links = dict(self._links)
        for write in self._writes:
            cell, before = shown.get(write.tab_id), write.before
            if before is None and not (cell and cell.source.strip()):
                links.pop(write.tab_id, None)
            elif cell and before and _digest(cell) == before.digest:
                links[cell.id] = before
        is_same_notebook = any(cell.id in links and cell.source.strip() for cell in cells)
        return links if is_same_notebook else {}

    def _has_new_result(self, cell: TabCell, link: _LinkedCell | None, is_reopened: bool) -> bool:
        if link is None or cell.kind != "code":
            return cell.kind == "code"
        if not (_has_run_since(cell, link) and (ours := self._at_rest(link))):
            return False
        if is_reopened:
            # A lower number is that of an earlier result, which the tab had saved.
            return (cell.execution_count or 0) > (ours.execution_count or 0)
        return cell.execution_count != ours.execution_count

    def _at_rest(self, link: _LinkedCell) -> Cell | None:
        """Our cell, unless we are running it."""
        ours = self.notebook.document.by_id.get(link.cell)
        return None if ours and ours.outputs_key in self.notebook.running_keys else ours

    def _as_ours(self, cell: TabCell, link: _LinkedCell) -> Cell:
        """Converts the tab's cell, less the differences that a tab makes. It has no raw cells."""
        ours = self.notebook.document.by_id.get(link.cell)
        kind = ours.kind if ours and ours.is_code == (cell.kind == "code") else cell.kind
        is_same = ours and same_text(encodable(ours.source), cell.source)
        return Cell(link.cell, kind, ours.source if ours and is_same else cell.source)

    def _apply_edits(
        self, cells: list[TabCell], links: dict[str, _LinkedCell], results: dict[str, TabCell]
    ) -> None:
        self.notebook.commit_typing()
        as_last_seen = [(key, link.digest) for key, link in links.items()]
        if not results and [(cell.id, _digest(cell)) for cell in cells] == as_last_seen:
            self._links = {cell.id: _seen(cell, links[cell.id]) for cell in cells}
            return
        is_start = not (self.notebook.document or self.notebook.document.header.revision)
        with self.notebook.changing(PERSON, loading=is_start) as draft:
            known = {**links, **_matching_cells(draft, cells, links)}
            ran = {key: known[key].cell for key in results if key in links}
            taken, theirs, seen = {link.cell for link in known.values()}, [], {}
            for cell in cells:
                link = known.get(cell.id) or _LinkedCell(_free_id(draft, cell.id, taken), "")
                seen[cell.id] = _seen(cell, link)
                read, outputs = self._as_ours(cell, link), []
                if (result := results.get(cell.id)) and (cell.id in ran or cell.id not in known):
                    read = replace(read, execution_count=result.execution_count)
                    outputs = self.redactor.redact_output(result.outputs)
                theirs.append(ipynb.FileCell(read, outputs))
            base, live = _base_of(draft, known, theirs, ran), self.notebook.running_keys
            copy = ipynb.FileNotebook(draft.header.fields, theirs)
            if conflicts := merge_and_store(self.journal, draft, base, copy, live).conflicts:
                self.journal.record(PERSON, "notebook.crossed", cells=conflicts)
            if begun := [ran[key] for key in ran if _has_run_since(results[key], links[key])]:
                self.journal.record(PERSON, "notebook.ran_in_page", cells=begun)
            if is_start and cells:
                self.journal.record(SYSTEM, "notebook.read_in", cells=len(cells))
            self.manifest.page_cells = _listed(seen)
        self._links = seen

    async def _write(self) -> None:
        tab, cells = self.tab, list(self.notebook.document)
        wanted = {cell.id: cell for cell in cells}
        for key, link in list(self._links.items()):
            cell = wanted.get(link.cell)
            if cell and _digest(cell) == link.digest:
                continue
            shown = await self._unchanged(key, link)
            self._writes.append(_TabWrite(time.monotonic(), key, link))
            if cell and cell.is_code == (shown.kind == "code"):
                await tab.update(key, cell.source)
                self._links[key] = link._replace(digest=_digest(cell))
            else:
                await tab.delete(key)
                self._order.remove(key)
                del self._links[key]
        keys = {link.cell: key for key, link in self._links.items()}
        ranks = {key: index for index, key in enumerate(self._order)}
        staying = longest_rising([ranks[keys[cell.id]] for cell in cells if cell.id in keys])
        above = None
        for cell in cells:
            key = keys.get(cell.id, "")
            if ranks.get(key) not in staying:
                order = [other for other in self._order if other != key]
                index = order.index(above) + 1 if above else 0
                if key:
                    await tab.move(key, index)
                else:
                    key = await tab.add(index, cell.kind, cell.source)
                    self._links[key] = _LinkedCell(cell.id, _digest(cell))
                    self._writes.append(_TabWrite(time.monotonic(), key, None))
                self._order = [*order[:index], key, *order[index:]]
            above = key

    async def _unchanged(self, key: str, link: _LinkedCell) -> TabCell:
        """Checks the cell again just before a write, as the tab has no conditional update."""
        cell = await self.tab.cell_at(self._order.index(key))
        if cell is None or cell.id != key or _digest(cell) != link.digest:
            raise _Overtaken
        return cell


def _has_run_since(cell: TabCell, link: _LinkedCell | None) -> bool:
    return cell.execution_count not in (None, link and link.execution_count)


def _listed(links: dict[str, _LinkedCell]) -> list[tuple[str, str, str, int | None]]:
    return [(key, *link) for key, link in links.items()]


def _digest(cell: Cell | TabCell) -> str:
    """Hashes as much of a cell as a tab can tell apart."""
    return ipynb.digest([cell.kind == "code", encodable(cell.source).replace("\r\n", "\n")])


def _seen(cell: TabCell, link: _LinkedCell) -> _LinkedCell:
    return _LinkedCell(link.cell, _digest(cell), cell.execution_count)


def _base_of(
    draft: Draft, links: dict[str, _LinkedCell], theirs: list[ipynb.FileCell], ran: Container[str]
) -> MergeBase:
    """The merge base: sources, order, and the outputs of the cells that the person ran."""
    base = MergeBase(ipynb.digest(draft.header.fields))
    blank = ipynb.fingerprint(Cell("", "", ""), [])
    shown = {item.cell.id: item.cell for item in theirs}
    for key, link in links.items():
        sides = shown.get(link.cell), draft.cell(link.cell) if link.cell in draft else None
        unchanged = (cell for cell in sides if cell and _digest(cell) == link.digest)
        source = next(map(ipynb.source_digest, unchanged), "")
        outputs = "" if key in ran else blank.outputs
        base.cells[link.cell] = blank._replace(source=source, outputs=outputs)
    return base


def _matching_cells(
    draft: Draft, cells: list[TabCell], links: dict[str, _LinkedCell]
) -> dict[str, _LinkedCell]:
    """Pairs new cells of the tab with ours that are not in it, if they are the same cells."""
    placed = {link.cell for link in links.values()}
    loose = {cell_id: draft.cell(cell_id) for cell_id in draft.order if cell_id not in placed}
    new = [cell for cell in cells if cell.id not in links]
    pairs = {cell.id: loose.pop(cell.id) for cell in new if cell.id in loose}
    by_text: defaultdict[tuple[bool, str], deque[Cell]] = defaultdict(deque)
    for ours in loose.values():
        by_text[ours.is_code, ours.source].append(ours)
    for cell in new:
        if cell.id not in pairs and (alike := by_text[cell.kind == "code", cell.source]):
            pairs[cell.id] = alike.popleft()
    return {key: _LinkedCell(ours.id, _digest(ours)) for key, ours in pairs.items()}


def _free_id(draft: Draft, tab_id: str, taken: set[str]) -> str:
    cell_id = tab_id
    while not CELL_ID.fullmatch(cell_id) or cell_id in draft or cell_id in taken:
        cell_id = draft.new_id()
    taken.add(cell_id)
    return cell_id
