"""Reads waivers from cells' tags."""

import re
from collections.abc import Iterable
from contextlib import suppress

from cellwright.core.publishing.result import Waiver, WaiverKind
from cellwright.errors import Refusal
from cellwright.notebook.cell import Cell
from cellwright.text import shorten

_PLAIN: tuple[WaiverKind, ...] = ("varies", "skip-execution", "raises-exception")
_TOLERANCE = re.compile(r"tolerance\s*[=:]\s*(.*)")
_WIDEST_TOLERANCE = 0.1


def waivers_of(cells: Iterable[Cell]) -> list[Waiver]:
    waivers = []
    for cell in (cell for cell in cells if cell.is_code):
        waivers += [Waiver(cell.id, kind) for kind in _PLAIN if cell.has_tag(kind)]
        if tolerance := tolerance_of(cell):
            waivers.append(Waiver(cell.id, "tolerance", tolerance))
    return waivers


def tolerance_of(cell: Cell) -> float:
    tags = cell.metadata.get("tags")
    matches = (_TOLERANCE.fullmatch(str(tag)) for tag in (tags if isinstance(tags, list) else ()))
    if (match := next(filter(None, matches), None)) is None:
        return 0
    with suppress(ValueError):
        if 0 < (tolerance := float(match[1])) <= _WIDEST_TOLERANCE:
            return tolerance
    raise Refusal(
        "invalid_input",
        f"{cell.id} has the tag {shorten(match[0], 60)!r}. Give a relative tolerance of at most "
        f"{_WIDEST_TOLERANCE}, like tolerance=1e-6.",
    )
