"""The ordered cells of a notebook, and the drafts through which they change.

A draft is worked out first, committed to the store second and applied last, so a failure at any
point leaves the document as it was.
"""

import bisect
import copy
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.notebook.cell import CELL_ID, Cell, State
from cellwright.notebook.flow import Cause, Flow
from cellwright.notebook.trace import Trace
from cellwright.text import byte_length, shorten, size, some

_FROM_THIS_KERNEL = (State.OK, State.FAILED)
_HAS_RESULT = (State.SAVED, *_FROM_THIS_KERNEL)
# Installs and imports may come before a notebook's heading.
_OPENING_CELLS = 3


@dataclass(frozen=True)
class Header:
    """All of a notebook but its cells."""

    # The file's top-level keys other than `cells`.
    fields: dict[str, Any]
    revision: int = 0
    next_number: int = 1


class Document:
    """A notebook's cells in order, and which of their results are stale."""

    def __init__(self, header: Header, cells: Iterable[Cell] = ()) -> None:
        self.header = header
        self.by_id = {cell.id: cell for cell in cells}
        self.order = sorted(self.by_id, key=lambda cell_id: self.by_id[cell_id].position)
        self._stale: set[str] = set()
        self.flow = Flow()
        self._last_traced_position = -math.inf
        # No cell beyond this position has run without a trace, which saves appends a search.
        self.last_run_position = -math.inf
        self._index(self.by_id.values())

    def __iter__(self) -> Iterator[Cell]:
        return map(self.by_id.__getitem__, self.order)

    def __len__(self) -> int:
        return len(self.order)

    def for_drafting(self) -> "Document":
        """A copy for a thread's draft, whose cells and order stay as they are now."""
        other = copy.copy(self)
        other.by_id = dict(self.by_id)
        return other

    def cell(self, cell_id: str) -> Cell:
        if cell_id not in self.by_id:
            raise _unknown_cell(cell_id, self.order)
        return self.by_id[cell_id]

    @property
    def title(self) -> str | None:
        """The heading that the notebook opens with."""
        for cell in map(self.cell, self.order[:_OPENING_CELLS]):
            if cell.kind == "markdown" and (heading := re.match(r"\s*#{1,2} +(\S.*)", cell.source)):
                return heading[1].strip()
        return None

    def index_of(self, cell: Cell) -> int:
        return bisect.bisect_left(self.order, cell.position, key=self._position_of)

    def _position_of(self, cell_id: str) -> float:
        return self.by_id[cell_id].position

    def flow_to(self, end: int | None) -> Flow:
        """Returns the flow, simulated for at least `end` cells, or for all."""
        for cell_id in self.order[len(self.flow.steps) : end]:
            self.flow.take(self.by_id[cell_id])
        return self.flow

    def cause_of(self, cell_id: str) -> Cause | None:
        cell = self.by_id[cell_id]
        return self.flow_to(self.index_of(cell) + 1).stale.get(cell_id) if cell.trace else None

    def state_of(self, cell: Cell) -> State:
        return State.STALE if self.cause_of(cell.id) else cell.state

    def stale_ids(self) -> list[str]:
        stale = self._stale.union(self.flow_to(self._traced_end()).stale)
        return sorted(stale, key=self._position_of)

    @property
    def steps_behind(self) -> int:
        """How many cells `stale_ids` would have to simulate."""
        return max(self._traced_end() - len(self.flow.steps), 0)

    def _traced_end(self) -> int:
        return bisect.bisect_right(self.order, self._last_traced_position, key=self._position_of)

    def apply(self, draft: "Draft") -> None:
        old = (self.by_id[i] for i in (*draft.removed, *draft.changed) if i in self.by_id)
        positions = (cell.position for cell in (*old, *draft.changed.values()))
        self.flow.undo_from(min(positions, default=math.inf))
        for cell_id in draft.removed:
            del self.by_id[cell_id]
            self._stale.discard(cell_id)
        self.by_id.update(draft.changed)
        self.order = draft.order
        self.header = draft.header
        self.last_run_position = draft.last_run_position
        self._index(draft.changed.values())

    def _index(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            if cell.state is State.STALE:
                self._stale.add(cell.id)
            else:
                self._stale.discard(cell.id)
            if cell.trace:
                self._last_traced_position = max(self._last_traced_position, cell.position)
            elif cell.state is State.OK:
                self.last_run_position = max(self.last_run_position, cell.position)


class Draft:
    """Changes to a document that have not been applied yet.

    A result with no trace, such as one from a file, is stale after any change to the code above.
    """

    def __init__(self, document: Document) -> None:
        self._before = document
        self.header = document.header
        self.order = document.order
        self.last_run_position = document.last_run_position
        self.changed: dict[str, Cell] = {}
        self.removed: set[str] = set()
        self.events: list[tuple[str, dict[str, Any]]] = []
        self._stale_from = math.inf

    def __contains__(self, cell_id: str) -> bool:
        known = cell_id in self.changed or cell_id in self._before.by_id
        return known and cell_id not in self.removed

    def cell(self, cell_id: str) -> Cell:
        if cell_id not in self:
            raise _unknown_cell(cell_id, self.order)
        return self.changed.get(cell_id) or self._before.by_id[cell_id]

    def index_of(self, cell_id: str) -> int:
        position = self.cell(cell_id).position
        return bisect.bisect_left(self.order, position, key=lambda other: self.cell(other).position)

    def new_id(self) -> str:
        number = self.header.next_number
        while f"c{number}" in self:
            number += 1
        self.header = replace(self.header, next_number=number + 1)
        return f"c{number}"

    def insert(self, cell: Cell, index: int, **details: str) -> None:
        check_cell_id(cell.id)
        if cell.id in self:
            raise Refusal("invalid_input", f"Cell {cell.id} exists. Update it, or use a new id.")
        if len(self.order) >= limits.CELLS:
            raise Refusal(
                "too_large", f"A notebook holds {limits.CELLS:,} cells at most. Start another."
            )
        check_source_size(cell.source)
        self._place(cell, index)
        self._record("cell.inserted", cell, source=cell.source, kind=cell.kind, **details)

    def put_back(self, cell: Cell, index: int) -> None:
        """Insert a deleted cell again. Its event says where, to tell a move from an undo."""
        self.insert(cell, index, after=self.order[index - 1] if index else "")

    @contextmanager
    def settled(self) -> Iterator[None]:
        """For a draft's only changes, whose effect is there already and so makes nothing stale."""
        assert self._stale_from == math.inf
        try:
            yield
        finally:
            self._stale_from = math.inf

    def update(self, cell: Cell) -> None:
        """Give a cell another source, kind or extras."""
        old = self.cell(cell.id)
        if (cell.source, cell.kind) != (old.source, old.kind):
            check_source_size(cell.source)
            cell = replace(cell, version=old.version + 1)
            if not cell.is_code:
                cell = replace(cell, state=State.NEW, outputs_key=None, execution_count=None)
            cell = replace(cell, trace=_after_edit(old, cell))
            if old.is_code or cell.is_code:
                self._stale_from = min(self._stale_from, self.index_of(cell.id))
            kinds = {"kind": cell.kind} | ({"was": old.kind} if old.kind != cell.kind else {})
            self._record("cell.updated", cell, source=cell.source, previous=old.source, **kinds)
        self.put(cell)

    def move(self, cell_id: str, index: int) -> None:
        """Move a cell to just before the one that is now at `index`."""
        current = self.index_of(cell_id)
        if index not in (current, current + 1):
            cell = self._lift(cell_id)
            self._place(cell, index - (index > current))
            self._record("cell.moved", cell)

    def remove(self, cell_id: str) -> None:
        index = self.index_of(cell_id)
        cell = self._lift(cell_id)
        above = self.order[index - 1] if index else ""
        facts = {"previous": cell.source, "kind": cell.kind, "after": above}
        # Its tags and attachments, which are nowhere else once it is gone.
        extra = {"extra": cell.extra} if any(cell.extra.values()) else {}
        self._record("cell.deleted", cell, **facts, **extra)

    def reorder(self, ids: Sequence[str], moved: Iterable[str]) -> None:
        """Put all of the cells in a new order, in one pass."""
        old_code = [cell_id for cell_id in self.order if self.cell(cell_id).is_code]
        new_code = [cell_id for cell_id in ids if self.cell(cell_id).is_code]
        for old, new in zip(old_code, new_code, strict=True):
            if old != new:
                self._stale_from = min(self._stale_from, self.index_of(old), ids.index(new))
                break
        self.order = list(ids)
        self._renumber()
        for cell_id in moved:
            self._record("cell.moved", self.cell(cell_id))

    def put(self, cell: Cell) -> None:
        """Change a cell in a way that leaves the revision alone: its result or its extras."""
        if cell != self.cell(cell.id):
            self.changed[cell.id] = cell

    def begin_run(self, cell_id: str, outputs_key: str) -> None:
        cell = self.cell(cell_id)
        if cell.position < self.last_run_position:
            self._mark_stale(self.index_of(cell_id) + 1, _FROM_THIS_KERNEL)
            self.last_run_position = cell.position
        trace = cell.trace and cell.trace.model_copy(update={"is_superseded": True})
        begun = replace(cell, outputs_key=outputs_key, execution_count=None, state=State.FAILED)
        self.put(replace(begun, trace=trace, stale_reason=None))

    def doubt_results_below(self, cell_id: str) -> None:
        """Marks the later results that have no trace as stale, as they may depend on anything."""
        self._stale_from = min(self._stale_from, self.index_of(cell_id))

    def forget_kernel(self) -> None:
        for cell in map(self.cell, self.order):
            if cell.state in _FROM_THIS_KERNEL:
                self.put(replace(cell, state=State.SAVED))
        self.last_run_position = -math.inf

    def finish(self) -> None:
        if self.events:
            self.header = replace(self.header, revision=self._before.header.revision + 1)
        if self._stale_from < len(self.order):
            self._mark_stale(int(self._stale_from), _HAS_RESULT)

    def _mark_stale(self, start: int, states: tuple[State, ...]) -> None:
        for cell in map(self.cell, self.order[start:]):
            # After a run that was cut short, the trace is not that of what the cell shows.
            if cell.state in states and (cell.trace is None or cell.trace.is_superseded):
                self.put(replace(cell, state=State.STALE))

    def _record(self, event_type: str, cell: Cell, **details: object) -> None:
        self.events.append((event_type, {"cell": cell.id, "version": cell.version, **details}))

    def _own_order(self) -> list[str]:
        if self.order is self._before.order:
            self.order = list(self.order)
        return self.order

    def _lift(self, cell_id: str) -> Cell:
        cell, index = self.cell(cell_id), self.index_of(cell_id)
        del self._own_order()[index]
        self.changed.pop(cell_id, None)
        if cell_id in self._before.by_id:
            self.removed.add(cell_id)
        if index < self._stale_from:
            self._stale_from = index if cell.state is not State.NEW else self._stale_from - 1
        return cell

    def _place(self, cell: Cell, index: int) -> None:
        position = self._free_position(index)
        if position is None:
            self._renumber()
            position = index - 0.5
        self._own_order().insert(index, cell.id)
        self.removed.discard(cell.id)
        self.changed[cell.id] = replace(cell, position=position)
        if index <= self._stale_from:
            self._stale_from = index if cell.is_code else self._stale_from + 1

    def _free_position(self, index: int) -> float | None:
        if index == len(self.order):
            return self.cell(self.order[-1]).position + 1 if self.order else 0
        after = self.cell(self.order[index]).position
        before = self.cell(self.order[index - 1]).position if index else after - 2
        middle = (before + after) / 2
        return middle if before < middle < after else None

    def _renumber(self) -> None:
        for index, cell in enumerate([*map(self.cell, self.order)]):
            self.put(replace(cell, position=index))
        self.last_run_position = len(self.order)


def _after_edit(old: Cell, new: Cell) -> Trace | None:
    """Returns an edited cell's trace. Reverting the edit makes the result current again."""
    if old.trace is None or not new.is_code:
        return None
    ran = old.source if old.trace.source is None else old.trace.source
    return old.trace.model_copy(update={"source": None if ran == new.source else ran})


def check_cell_id(cell_id: str) -> None:
    if not CELL_ID.fullmatch(cell_id):
        raise Refusal(
            "invalid_input",
            f"{shorten(cell_id, 80)!r} cannot be a cell id. Use up to 64 of A-Z a-z 0-9 - _.",
        )


def check_source_size(source: str) -> None:
    if (length := byte_length(source)) > limits.CELL_SOURCE_BYTES:
        raise Refusal(
            "too_large",
            f"A source of {size(length)} is over the limit of {size(limits.CELL_SOURCE_BYTES)} "
            "for a cell. Put the data in a file and read it from there.",
        )


def _unknown_cell(cell_id: str, order: Sequence[str]) -> Refusal:
    known = f"The cells are {some(order, 12)}" if order else "The notebook has no cells"
    return Refusal(
        "not_found",
        f"There is no cell {shorten(cell_id, 80)!r}. {known}; read_notebook gives the outline.",
    )
