"""Merges a changed file into the document, by a three-way merge.

The base is what the file held when we last wrote or read it. Whatever differs from the base was
changed by someone else and wins. Whatever does not is left as we have it, so changes of ours that
had not reached the file yet survive. So do those that the saving editor had never loaded.
"""

import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cellwright.notebook.cell import Cell, State
from cellwright.notebook.document import Draft
from cellwright.notebook.ipynb import (
    CellFingerprint,
    FileCell,
    FileNotebook,
    digest,
    fingerprint,
    source_digest,
)
from cellwright.notebook.merging.older_results import OlderResults, cells_with_older_results
from cellwright.notebook.merging.unseen_edits import UnseenEdits
from cellwright.notebook.outputs import Output


@dataclass(frozen=True)
class MergeBase:
    """Digests of the file's metadata and cells, as they last were."""

    fields: str = ""
    # In the file's order.
    cells: dict[str, CellFingerprint] = field(default_factory=dict)
    older_results: OlderResults = field(default_factory=dict)


@dataclass
class MergeResult:
    """The new base, the outputs to store, and what the merge replaced."""

    base: MergeBase
    outputs: dict[str, list[Output]] = field(default_factory=dict)
    # Cells that both sides changed. Our source is in the event's `previous`.
    conflicts: list[str] = field(default_factory=list)
    replaced_outputs: list[str] = field(default_factory=list)
    # Cells for which the file has gone back to a result that we have replaced.
    outdated: set[str] = field(default_factory=set)


def merge(
    draft: Draft,
    base: MergeBase,
    file: FileNotebook,
    new_key: Callable[[], str],
    live_outputs: Container[str | None] = (),
    unseen: UnseenEdits | None = None,
) -> MergeResult:
    """Merges `file` into `draft`. It keeps the outputs in `live_outputs`, which are newer."""
    if unseen:
        base = replace(
            base, cells={i: c for i, c in base.cells.items() if i not in unseen.inserted}
        )
    fingerprints = [cell.fingerprint for cell in file.cells]
    ids = _identify(draft, base, [cell.cell.id for cell in file.cells], fingerprints)
    theirs, older = dict(zip(ids, fingerprints, strict=True)), dict(base.older_results)
    result = MergeResult(MergeBase(digest(file.fields), theirs, older))
    ours = {cell_id: draft.cell(cell_id) for cell_id in older if cell_id in draft}
    result.outdated = cells_with_older_results(older, base.cells, theirs, file.cells, ours)
    if result.base.fields != base.fields:
        draft.header = replace(draft.header, fields=file.fields)

    for cell_id in reversed(base.cells):
        if cell_id not in theirs and cell_id in draft:
            is_unseen = unseen and cell_id in unseen.sources
            if is_unseen or source_digest(draft.cell(cell_id)) != base.cells[cell_id].source:
                result.conflicts.append(cell_id)
            draft.remove(cell_id)

    def with_result(cell: Cell, read: Cell, outputs: list[Output]) -> Cell:
        key = new_key() if outputs else None
        if key:
            result.outputs[key] = outputs
        state = cell.state
        if state is State.NEW and (outputs or read.execution_count is not None):
            state = State.SAVED
        return replace(cell, outputs_key=key, execution_count=read.execution_count, state=state)

    added: dict[str, Cell] = {}
    for cell_id, file_cell in zip(ids, file.cells, strict=True):
        read = replace(file_cell.cell, id=cell_id)
        old, new = base.cells.get(cell_id), theirs[cell_id]
        if unseen:
            has_result = cell_id in draft and bool(draft.cell(cell_id).outputs_key)
            old = unseen.as_loaded(read, new, old, has_result)
        source_changed = old is None or new.source != old.source
        if cell_id not in draft:
            if source_changed:
                added[cell_id] = _follow_mark(
                    with_result(read, read, file_cell.outputs), file_cell, None, new
                )
            continue
        cell = draft.cell(cell_id)
        if source_changed:
            if source_digest(cell) not in (new.source, old and old.source):
                result.conflicts.append(cell_id)
            cell = replace(cell, kind=read.kind, source=read.source)
        if old is None or new.extra != old.extra:
            cell = replace(cell, extra=read.extra)
        has_their_result = cell.outputs_key not in live_outputs and cell_id not in result.outdated
        if has_their_result:
            if old and new.result != old.result:
                # That program may well run the cell again, and get one of our earlier results.
                older.pop(cell_id, None)
            if old is None or new.outputs != old.outputs:
                cell = with_result(cell, read, file_cell.outputs)
                result.replaced_outputs.append(cell_id)
            elif new.execution_count != old.execution_count:
                cell = replace(cell, execution_count=read.execution_count)
        draft.update(cell)
        if has_their_result:
            draft.put(_follow_mark(draft.cell(cell_id), file_cell, old, new))

    if not (unseen and unseen.has_moves):
        _follow_their_order(draft, [i for i in ids if i in base.cells and i in draft], base)
    previous = None
    for cell_id in ids:
        if cell_id in added:
            draft.insert(added[cell_id], 0 if previous is None else draft.index_of(previous) + 1)
        if cell_id in draft:
            previous = cell_id
    return result


def base_for_taking_whole(
    draft: Draft, base: MergeBase, written: Container[str | None]
) -> MergeBase:
    """A base against which the file wins everywhere, as nothing of ours differs from it.

    `written` has the keys of the outputs that the file is known to have held.
    """
    cells = {}
    for cell in map(draft.cell, draft.order):
        known = base.cells.get(cell.id)
        is_written = known and cell.outputs_key in written
        outputs, mark = (known.outputs, known.stale) if known and is_written else ("", None)
        cells[cell.id] = fingerprint(cell, [], mark)._replace(outputs=outputs)
    return MergeBase(digest(draft.header.fields), cells)


def forget_runs(draft: Draft, cell_ids: Iterable[str]) -> None:
    """For cells whose outputs now come from elsewhere, so that none passes for this kernel's."""
    for cell in map(draft.cell, cell_ids):
        if not cell.stale_reason:
            has_result = cell.outputs_key or cell.execution_count is not None
            draft.put(replace(cell, state=State.SAVED if has_result else State.NEW, trace=None))


def _follow_mark(
    cell: Cell, theirs: FileCell, old: CellFingerprint | None, new: CellFingerprint
) -> Cell:
    """Takes over a stale mark that is news, or ends a staleness whose result has been replaced.

    Either way the result is no longer the one that our trace describes.
    """
    was_marked = bool(old and old.stale)
    is_same_result = old and (old.outputs, old.execution_count) == (
        new.outputs,
        new.execution_count,
    )
    if new.stale and cell.is_runnable:
        if was_marked and is_same_result:
            return cell
        return replace(cell, state=State.STALE, trace=None, stale_reason=new.stale)
    # A mark that is simply missing proves nothing: an editor may have saved a copy from before it.
    is_refreshed = theirs.mark.has_lapsed or not is_same_result or cell.stale_reason
    if was_marked and is_refreshed and source_digest(cell) == new.source:
        has_result = theirs.outputs or new.execution_count is not None
        state = State.SAVED if has_result else State.NEW
        return replace(cell, state=state, trace=None, stale_reason=None)
    return cell


def _identify(
    draft: Draft, base: MergeBase, given: Sequence[str], fingerprints: Sequence[CellFingerprint]
) -> list[str]:
    """An id for each cell of the file: its own, else that of the known cell which it continues."""
    ids = [""] * len(given)
    taken: set[str] = set()

    def assign(index: int, cell_id: str | None) -> None:
        if cell_id and not ids[index] and cell_id not in taken:
            ids[index] = cell_id
            taken.add(cell_id)

    # Of two cells with one id, the one that still has the known source keeps it.
    for index, cell_id in enumerate(given):
        if cell_id in base.cells and base.cells[cell_id].source == fingerprints[index].source:
            assign(index, cell_id)
    for index, cell_id in enumerate(given):
        assign(index, cell_id)

    # From both ends first, so that cells with the same source do not swap ids.
    for direction in (1, -1):
        pairs = zip(range(len(ids))[::direction], list(base.cells)[::direction], strict=False)
        for index, cell_id in pairs:
            if base.cells[cell_id].source != fingerprints[index].source:
                break
            assign(index, cell_id)

    by_source: defaultdict[str, deque[str]] = defaultdict(deque)
    for cell_id, known in base.cells.items():
        if cell_id not in taken:
            by_source[known.source].append(cell_id)
    for index, found in enumerate(fingerprints):
        if not ids[index] and by_source[found.source]:
            assign(index, by_source[found.source].popleft())

    successor = dict(zip(["", *base.cells], base.cells, strict=False))
    for index in range(len(ids)):
        assign(index, successor.get(ids[index - 1] if index else ""))
        while not ids[index]:
            assign(index, draft.new_id())
    return ids


def _follow_their_order(draft: Draft, shared: list[str], base: MergeBase) -> None:
    rank = {cell_id: index for index, cell_id in enumerate(base.cells)}
    unmoved = longest_rising([rank[cell_id] for cell_id in shared])
    if len(unmoved) == len(shared):
        return
    # Cells that only we have stay behind the cell that they followed.
    followers: dict[str, list[str]] = {cell_id: [] for cell_id in ("", *shared)}
    leader = ""
    for cell_id in draft.order:
        if cell_id in followers:
            leader = cell_id
        else:
            followers[leader].append(cell_id)
    order = [i for lead, rest in followers.items() for i in (lead, *rest) if i]
    draft.reorder(order, [cell_id for cell_id in shared if rank[cell_id] not in unmoved])


def longest_rising(numbers: Sequence[int]) -> set[int]:
    ends: list[int] = []
    before: dict[int, int | None] = {}
    for number in numbers:
        length = bisect.bisect_left(ends, number)
        before[number] = ends[length - 1] if length else None
        ends[length : length + 1] = [number]
    chain, last = set(), ends[-1] if ends else None
    while last is not None:
        chain.add(last)
        last = before[last]
    return chain
