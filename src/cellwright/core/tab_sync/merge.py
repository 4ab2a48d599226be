"""Keeps the notebook and the machine's own notebook page as one.

Each round reads the page, takes in what differs from the last reading as a person's edits, and only
then writes our own changes. So the page wins wherever both have changed a cell.
"""

import time
from collections import defaultdict, deque
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from cellwright.core.access.caller import PERSON, SYSTEM
from cellwright.core.documents.ipynb_sync import merge_and_store
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.journal import Journal
from cellwright.errors import Refusal
from cellwright.notebook import ipynb
from cellwright.notebook.cell import CELL_ID, Cell
from cellwright.notebook.document import Draft
from cellwright.notebook.merge import MergeBase, longest_rising
from cellwright.redaction import Redactor
from cellwright.runtimes.api.tab import BrowserTab, TabCell, same_text
from cellwright.text import encodable

# A page saves by itself, now and then. What was written within this time may not outlast a reload.
_UNSAVED_SECONDS = 120
_ATTEMPTS = 10


class _LinkedCell(NamedTuple):
    """One of the page's cells, as it was last seen there."""

    cell: str
    digest: str
    execution_count: int | None = None


@dataclass(frozen=True)
class _TabWrite:
    time: float
    page_id: str
    # None for a cell that was added.
    before: _LinkedCell | None


class _Overtaken(Exception):
    """The person has changed the page since this round read it."""


@dataclass(eq=False)
class TabMerge:
    """A three-way merge of the notebook with the tab, one round at a time."""

    journal: Journal
    notebook: StoredNotebook
    redactor: Redactor
    _page: BrowserTab

    def __post_init__(self) -> None:
        self.manifest = self.journal.manifest
        # By the page's ids, and in its order.
        self._links = {row[0]: _LinkedCell(*row[1:]) for row in self.manifest.page_cells}
        # The ids of all that the page has, helper cells and blank ones too.
        self._row = list(self._links)
        self._writes: deque[_TabWrite] = deque()
        self._opening = 0
        # The cell that the person ran last, as we last saw it. It may still be running.
        self._latest: TabCell | None = None

    def id_in_page(self, cell_id: str) -> str | None:
        return next((key for key, link in self._links.items() if link.cell == cell_id), None)

    @property
    def has_read_this_opening(self) -> bool:
        return self._opening == self._page.connection_count

    async def go_round(self) -> None:
        async with self._page.editing:
            for _ in range(_ATTEMPTS):
                await self._read()
                with suppress(_Overtaken):
                    try:
                        return await self._write()
                    finally:
                        self._remember()
        raise Refusal("runtime_unavailable", "It changes whenever we are about to write to it.")

    def _remember(self) -> None:
        self._links = {key: self._links[key] for key in self._row if key in self._links}
        if (listed := _listed(self._links)) != list(map(tuple, self.manifest.page_cells)):
            with self.journal.transaction(durable=False):
                self.manifest.page_cells = listed

    async def _read(self) -> None:
        opening, everything = self._page.connection_count, await self._page.cells()
        links, is_reopened = dict(self._links), opening != self._opening
        if is_reopened:
            links, self._latest = self._as_reopened(everything), None
        # A new notebook starts with a blank cell, which is nobody's work.
        cells = [c for c in everything if not c.is_helper and (c.id in links or c.source.strip())]
        indexes = {cell.id: index for index, cell in enumerate(everything)}
        results = {}
        for cell in cells:
            is_new = self._has_new_result(cell, links.get(cell.id), is_reopened)
            if is_new or self._may_have_more(cell):
                found = await self._page.cell_at(indexes[cell.id], with_outputs=True)
                if found and found.id == cell.id and (is_new or found != self._latest):
                    results[cell.id] = found
        lost = [link.cell for key, link in self._links.items() if links.get(key) != link]
        self._take_in(cells, links, results)
        if not is_reopened:
            self._note_typing(links)
            self._note_latest(cells, links, results)
        if lost := [cell_id for cell_id in lost if cell_id in self.notebook.document.by_id]:
            self.journal.record(SYSTEM, "notebook.put_back", cells=lost)
        self._row, self._opening = list(indexes), opening
        while self._writes and self._writes[0].time < time.monotonic() - _UNSAVED_SECONDS:
            self._writes.popleft()

    def _note_typing(self, before: dict[str, _LinkedCell]) -> None:
        """The person's own text is as easily lost. What they have deleted may come back."""
        for key, link in self._links.items():
            if key not in before or before[key].digest != link.digest:
                self._writes.append(_TabWrite(time.monotonic(), key, before.get(key)))

    def _note_latest(
        self, cells: list[TabCell], before: dict[str, _LinkedCell], results: dict[str, TabCell]
    ) -> None:
        """A page does not say when a cell has ended, but that is so once another has begun."""
        if begun := [cell for cell in cells if _has_run_since(cell, before.get(cell.id))]:
            self._latest = results.get(max(begun, key=lambda cell: cell.execution_count or 0).id)
        elif self._latest:
            self._latest = results.get(self._latest.id, self._latest)

    def _may_have_more(self, cell: TabCell) -> bool:
        latest, link = self._latest, self._links.get(cell.id)
        is_latest = latest is not None and latest.id == cell.id and not _has_run_since(cell, link)
        return bool(is_latest and link and self._at_rest(link))

    def _as_reopened(self, cells: list[TabCell]) -> dict[str, _LinkedCell]:
        """Links by which what the page has lost counts as not written yet, and not as undone."""
        shown = {cell.id: cell for cell in cells}
        links = dict(self._links)
        for write in self._writes:
            cell, before = shown.get(write.page_id), write.before
            if before is None and not (cell and cell.source.strip()):
                links.pop(write.page_id, None)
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
            # A lower number is that of an earlier result, which the page had saved.
            return (cell.execution_count or 0) > (ours.execution_count or 0)
        return cell.execution_count != ours.execution_count

    def _at_rest(self, link: _LinkedCell) -> Cell | None:
        """Our cell, unless we are running it."""
        ours = self.notebook.document.by_id.get(link.cell)
        return None if ours and ours.outputs_key in self.notebook.running_keys else ours

    def _as_ours(self, cell: TabCell, link: _LinkedCell) -> Cell:
        """Without the differences that are the page's own doing. It has no raw cells."""
        ours = self.notebook.document.by_id.get(link.cell)
        kind = ours.kind if ours and ours.is_code == (cell.kind == "code") else cell.kind
        is_same = ours and same_text(encodable(ours.source), cell.source)
        return Cell(link.cell, kind, ours.source if ours and is_same else cell.source)

    def _take_in(
        self, cells: list[TabCell], links: dict[str, _LinkedCell], results: dict[str, TabCell]
    ) -> None:
        self.notebook.take_in_typing()
        as_last_seen = [(key, link.digest) for key, link in links.items()]
        if not results and [(cell.id, _digest(cell)) for cell in cells] == as_last_seen:
            self._links = {cell.id: _seen(cell, links[cell.id]) for cell in cells}
            return
        is_start = not (self.notebook.document or self.notebook.document.header.revision)
        with self.notebook.changing(PERSON, loading=is_start) as draft:
            known = {**links, **_twins(draft, cells, links)}
            ran = {key: known[key].cell for key in results if key in links}
            taken, theirs, seen = {link.cell for link in known.values()}, [], {}
            for cell in cells:
                link = known.get(cell.id) or _LinkedCell(_free_id(draft, cell.id, taken), "")
                seen[cell.id] = _seen(cell, link)
                read, outputs = self._as_ours(cell, link), []
                if (result := results.get(cell.id)) and (cell.id in ran or cell.id not in known):
                    read = replace(read, execution_count=result.execution_count)
                    outputs = self.redactor.redact(result.outputs)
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
        page, cells = self._page, list(self.notebook.document)
        wanted = {cell.id: cell for cell in cells}
        for key, link in list(self._links.items()):
            cell = wanted.get(link.cell)
            if cell and _digest(cell) == link.digest:
                continue
            shown = await self._unchanged(key, link)
            self._writes.append(_TabWrite(time.monotonic(), key, link))
            if cell and cell.is_code == (shown.kind == "code"):
                await page.update(key, cell.source)
                self._links[key] = link._replace(digest=_digest(cell))
            else:
                await page.delete(key)
                self._row.remove(key)
                del self._links[key]
        keys = {link.cell: key for key, link in self._links.items()}
        ranks = {key: index for index, key in enumerate(self._row)}
        staying = longest_rising([ranks[keys[cell.id]] for cell in cells if cell.id in keys])
        above = None
        for cell in cells:
            key = keys.get(cell.id, "")
            if ranks.get(key) not in staying:
                row = [other for other in self._row if other != key]
                index = row.index(above) + 1 if above else 0
                if key:
                    await page.move(key, index)
                else:
                    key = await page.add(index, cell.kind, cell.source)
                    self._links[key] = _LinkedCell(cell.id, _digest(cell))
                    self._writes.append(_TabWrite(time.monotonic(), key, None))
                self._row = [*row[:index], key, *row[index:]]
            above = key

    async def _unchanged(self, key: str, link: _LinkedCell) -> TabCell:
        """A last look, since the page has no way to make a change depend on what it holds."""
        cell = await self._page.cell_at(self._row.index(key))
        if cell is None or cell.id != key or _digest(cell) != link.digest:
            raise _Overtaken
        return cell


def _has_run_since(cell: TabCell, link: _LinkedCell | None) -> bool:
    return cell.execution_count not in (None, link and link.execution_count)


def _listed(links: dict[str, _LinkedCell]) -> list[tuple[str, str, str, int | None]]:
    return [(key, *link) for key, link in links.items()]


def _digest(cell: Cell | TabCell) -> str:
    """Of as much as a page can tell apart."""
    return ipynb.digest([cell.kind == "code", encodable(cell.source).replace("\r\n", "\n")])


def _seen(cell: TabCell, link: _LinkedCell) -> _LinkedCell:
    return _LinkedCell(link.cell, _digest(cell), cell.execution_count)


def _base_of(
    draft: Draft, links: dict[str, _LinkedCell], theirs: list[ipynb.FileCell], ran: Container[str]
) -> MergeBase:
    """Only sources and order are compared, and the outputs of the cells that the person ran."""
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


def _twins(
    draft: Draft, cells: list[TabCell], links: dict[str, _LinkedCell]
) -> dict[str, _LinkedCell]:
    """Pairs new cells of the page with ours that are not in it, if they are the same cells."""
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


def _free_id(draft: Draft, page_id: str, taken: set[str]) -> str:
    cell_id = page_id
    while not CELL_ID.fullmatch(cell_id) or cell_id in draft or cell_id in taken:
        cell_id = draft.new_id()
    taken.add(cell_id)
    return cell_id
