"""The files, hosts and modules that a clean run used."""

from collections.abc import Sequence
from functools import cached_property

from pydantic import BaseModel

from cellwright.core.publishing.project_context import InnerPath, LocalImports, SeenFile

# A file's time can lag behind the clock by a tick of the system's.
_TICK_NS = 10_000_000


class AccessLog(BaseModel):
    """The guest's record of one clean run. It comes from the kernel, so it is validated."""

    # By kind: the cell and the subject.
    notes: dict[str, list[tuple[str, str]]] = {}
    starts: list[tuple[str, int]] = []
    # When each new or changed file was last written.
    changed: dict[str, int] = {}
    imported: dict[str, str] = {}
    # The files there at the start that the run used: whether it read each, and what it saw.
    given: dict[InnerPath, tuple[bool, SeenFile]] = {}
    # A watcher saw every call.
    is_complete: bool = False
    local_imports: LocalImports | None = None

    def of(self, *kinds: str) -> list[tuple[str, str]]:
        return [note for kind in kinds for note in self.notes.get(kind, ())]

    @cached_property
    def _cells(self) -> dict[tuple[str, str], list[str]]:
        cells: dict[tuple[str, str], list[str]] = {}
        for kind, notes in self.notes.items():
            for cell, subject in notes:
                cells.setdefault((kind, subject), []).append(cell)
        return cells

    def cells_that(self, kind: str, path: str) -> Sequence[str]:
        return self._cells.get((kind, path), ())

    def writers_of(self, path: str) -> list[str]:
        """The cells that wrote the file, latest last. Writes by C code or programs go by mtime."""
        logged = list(self.cells_that("wrote", path))
        if (moment := self.changed.get(path)) is None:
            return logged
        begun = [cell for cell, start in self.starts if start <= moment + _TICK_NS]
        surely = sum(start <= moment for _, start in self.starts)
        possible = begun[max(surely - 1, 0) :]
        naming = [c for kind in ("missed", "read") for c in self.cells_that(kind, path)]
        likeliest = [c for c in reversed(logged) if c in possible]
        likeliest += [cell for cell in naming if cell in possible]
        last = [*likeliest, *logged[-1:], *possible][:1]
        return [cell for cell in logged if cell not in last] + last
