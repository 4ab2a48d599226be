"""The pinned cells that installs leave, so that a notebook runs elsewhere."""

import re
from collections.abc import Mapping

from packaging.utils import canonicalize_name, canonicalize_version

from cellwright.notebook.cell import Cell, State
from cellwright.notebook.document import Draft
from cellwright.notebook.trace import Trace

_INSTALL_LINE = re.compile(r"^[ \t]*[!%][^#\n]*?pip[\d.]* [^#\n]*?\binstall ([^#\n]*)", re.M)
_PIN = re.compile(r"""(?<![^\s"'])([\w.-]+)(?:\[[^\]]*\])?==([\w.!+-]+)(?![^\s"';])""")
_ONLY_PINS = re.compile(r"%pip install(?: [\w.-]+==\S+)+\s*")


def only_pins(cell: Cell) -> bool:
    return bool(_ONLY_PINS.fullmatch(cell.source))


def _pins_in(cell: Cell) -> list[tuple[str, str]]:
    if not cell.is_code or "pip" not in cell.source or cell.has_tag("skip-execution"):
        return []
    return [
        (canonicalize_name(name), canonicalize_version(version))
        for line in _INSTALL_LINE.findall(cell.source.replace("\\\n", " "))
        for name, version in _PIN.findall(line)
    ]


def leave_install_cell(draft: Draft, versions: Mapping[str, str], asker: str | None) -> str | None:
    """Inserts a cell that pins these versions, and returns its id. None if they are pinned."""
    wanted = {name: canonicalize_version(version) for name, version in versions.items()}
    cells = [draft.cell(cell_id) for cell_id in draft.order]
    asked_at = draft.index_of(asker) if asker is not None and asker in draft else None
    pinned = dict(pin for cell in cells[:asked_at] for pin in _pins_in(cell))
    own = _pins_in(cells[asked_at]) if asked_at is not None else []
    if all(
        pinned.get(name) == version or (name, version) in own for name, version in wanted.items()
    ):
        return None
    source = " ".join(["%pip install", *(f"{name}=={versions[name]}" for name in sorted(versions))])
    cell = Cell(draft.new_id(), "code", source, state=State.OK, trace=Trace(run="install"))
    index = _earliest_place(cells, wanted) if asked_at is None else asked_at
    draft.insert_settled(cell, index)
    return cell.id


def _earliest_place(cells: list[Cell], wanted: Mapping[str, str]) -> int:
    """Returns an index above the code that may import them, but below any conflicting pin."""
    code = (n for n, c in enumerate(cells) if c.is_code and not only_pins(c))
    after_rivals = (
        index + 1
        for index, cell in enumerate(cells)
        if any(wanted.get(name, version) != version for name, version in _pins_in(cell))
    )
    return max([next(code, len(cells)), *after_rivals])
