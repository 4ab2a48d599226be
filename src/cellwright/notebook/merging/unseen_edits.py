"""What was done to a notebook after an editor loaded it, and so is missing from that one's save."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cellwright.notebook.cell import Cell
from cellwright.notebook.ipynb import CellFingerprint


@dataclass
class UnseenEdits:
    """The cells that were added, changed, deleted or moved since then, other than in the file."""

    inserted: set[str] = field(default_factory=set)
    # What the editor has as the source of each cell that was changed or deleted.
    sources: dict[str, str] = field(default_factory=dict)
    has_moves: bool = False

    @classmethod
    def among(cls, events: Iterable[tuple[bool, str, Mapping[str, Any]]]) -> "UnseenEdits | None":
        """Each event comes with whether it was read from the file, and with its type and data."""
        unseen = cls()
        for is_from_file, event_type, data in events:
            cell_id = data["cell"]
            if is_from_file:
                unseen.sources.pop(cell_id, None)
            elif event_type == "cell.moved" or cell_id in unseen.sources:
                # A cell that is inserted again was cut and pasted.
                unseen.has_moves |= event_type in ("cell.moved", "cell.inserted")
            elif event_type == "cell.inserted":
                unseen.inserted.add(cell_id)
            elif cell_id not in unseen.inserted:
                unseen.sources[cell_id] = data["previous"]
        return unseen if unseen != cls() else None

    def as_loaded(
        self, read: Cell, saved: CellFingerprint, written: CellFingerprint | None, has_result: bool
    ) -> CellFingerprint | None:
        """The base for one cell of the save. `written` is what the file held just before it."""
        if read.id in self.sources:
            is_edited = read.source != self.sources[read.id]
            return (written or saved)._replace(source="") if is_edited else saved
        if written and written.source == saved.source and has_result:
            # Its outputs are older than ours, or come from older code above it.
            return saved._replace(extra=written.extra)
        return written
