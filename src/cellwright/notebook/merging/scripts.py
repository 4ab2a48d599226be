"""Merges a paired script into the document, by a three-way merge.

A script has no ids and no outputs, so its cells are matched by their text. Nor does it hold every
cell exactly: one may lose its last blank lines, or be split at a line that looks like a marker.
So a script is only ever compared with a script, and such cells are first put back as they were.
"""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

from cellwright.guest.analysis import magics
from cellwright.notebook.cell import METADATA_KEY, Cell, State
from cellwright.notebook.document import Draft
from cellwright.notebook.ipynb import FileCell, FileNotebook, digest, fingerprint, new_fields
from cellwright.notebook.merging.merge import MergeBase, merge

# How far away an edited cell is looked for, and the share of its words that it has to keep.
_NEARBY = 20
_SHARED_WORDS = 0.4
_WORD = re.compile(r"\w+|\S")


def _text(cell: Cell) -> tuple[str, str]:
    return cell.kind, cell.source


def _opcodes(old: Sequence[Cell], new: Sequence[Cell]) -> list[tuple[str, range, range]]:
    matcher = SequenceMatcher(None, [*map(_text, old)], [*map(_text, new)], len(new) > 2000)
    return [(tag, range(a, b), range(c, d)) for tag, a, b, c, d in matcher.get_opcodes()]


def has_same_cells(one: FileNotebook, other: FileNotebook) -> bool:
    return [item.cell for item in one.cells] == [item.cell for item in other.cells]


@dataclass(frozen=True)
class Rendition:
    """Some cells, the script that jupytext makes of them, and what it reads from that script."""

    cells: Sequence[Cell]
    text: str
    parsed: FileNotebook

    def is_like(self, script: FileNotebook) -> bool:
        """Whether the script has these cells, perhaps more exactly than jupytext writes them."""
        if [_text(item.cell) for item in self.parsed.cells] == [*map(_text, self.cells)]:
            return has_same_cells(self.parsed, script)
        theirs, ours = (
            [(_text(cell), cell.metadata.get("tags")) for cell in cells]
            for cells in (self.restored(script), self.cells)
        )
        return theirs == ours or has_same_cells(self.parsed, script)

    def restored(self, script: FileNotebook) -> list[Cell]:
        """A script's cells, with ours in place of those that only jupytext has altered."""
        parsed = [item.cell for item in self.parsed.cells]
        altered: dict[tuple[str, str], tuple[list[Cell], list[Cell]]] = {}
        for tag, ours, theirs in _opcodes(self.cells, parsed):
            if tag == "replace" and len(ours) == len(theirs):
                for one, other in zip(ours, theirs, strict=True):
                    altered[_text(parsed[other])] = [parsed[other]], [self.cells[one]]
            elif tag != "equal" and theirs:
                runs = [parsed[i] for i in theirs], [self.cells[i] for i in ours]
                altered[_text(parsed[theirs[0]])] = runs
        cells, found, index = [item.cell for item in script.cells], list[Cell](), 0
        while index < len(cells):
            run, originals = altered.get(_text(cells[index]), ([], []))
            present = cells[index : index + len(run)]
            if run and [*map(_text, present)] == [*map(_text, run)]:
                for number, original in enumerate(originals):
                    shown = present[min(number, len(present) - 1)]
                    found.append(replace(shown, kind=original.kind, source=original.source))
                index += len(run)
            else:
                found.append(cells[index])
                index += 1
        return found


def continued(old: Sequence[Cell], new: Sequence[Cell]) -> dict[int, int]:
    """For each new cell that is an old one, whether moved or edited, that one's index."""
    opcodes, found = _opcodes(old, new), dict[int, int]()
    unmatched: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
    for tag, olds, news in opcodes:
        if tag == "equal":
            found.update(zip(news, olds, strict=True))
        else:
            for index in olds:
                unmatched[_text(old[index])].append(index)
    for index, cell in enumerate(new):
        if index not in found and unmatched[_text(cell)]:
            found[index] = unmatched[_text(cell)].popleft()
    taken = set(found.values())
    for _, olds, news in opcodes:
        left, right = [i for i in olds if i not in taken], [i for i in news if i not in found]
        pairs = [
            (-_likeness(old[one], new[other]), one, other)
            for place, one in enumerate(left)
            for other in right[max(place - _NEARBY, 0) : place + _NEARBY]
        ]
        for unlikeness, one, other in sorted(pairs):
            if -unlikeness >= _SHARED_WORDS and one not in taken and other not in found:
                found[other] = one
                taken.add(one)
        left, right = [i for i in left if i not in taken], [i for i in right if i not in found]
        if len(left) == len(right):
            found.update(zip(right, left, strict=True))
    return found


def _likeness(one: Cell, other: Cell) -> float:
    ours, theirs = set(_WORD.findall(one.source)), set(_WORD.findall(other.source))
    return len(ours & theirs) / len(ours | theirs) if ours != theirs else 1


def merge_script(
    draft: Draft, ours: Rendition, base: FileNotebook, theirs: FileNotebook
) -> list[str]:
    """Makes the changes from `base` to `theirs`. Gives the cells that both sides had changed."""
    cells = [draft.cell(cell_id) for cell_id in draft.order]
    old, new = ours.restored(base), ours.restored(theirs)
    old_ids = {index: cells[i].id for i, index in continued(old, cells).items()}
    origins = continued(old, new)
    for index, was in origins.items():
        # Which blank lines count as a cell's own depends on its neighbours.
        if new[index].source.rstrip("\n") == old[was].source.rstrip("\n"):
            new[index] = replace(new[index], source=old[was].source)
        is_edited = was in old_ids and _text(old[was]) != _text(new[index])
        # A cell of ours that only stands in the old one's place is no version of it, so both stay.
        if is_edited and _likeness(old[was], draft.cell(old_ids[was])) < _SHARED_WORDS:
            del old_ids[was]
    added_here: defaultdict[tuple[str, str], deque[str]] = defaultdict(deque)
    known, kept = set(old_ids.values()), set(origins.values())
    for cell in cells:
        if cell.id not in known:
            added_here[_text(cell)].append(cell.id)

    merge_base = MergeBase(digest(draft.header.fields))
    for index, cell in enumerate(old):
        present = draft.cell(old_ids[index]) if index in old_ids else None
        # A cell that we have edited outlasts its deletion there.
        if present and (index in kept or _text(present) == _text(cell)):
            merge_base.cells[present.id] = fingerprint(replace(cell, extra=present.extra), [])

    saved = []
    for index, cell in enumerate(new):
        origin = origins.get(index)
        before = None if origin is None else old[origin]
        cell_id = None if origin is None else old_ids.get(origin)
        if cell_id is None and before and _text(before) == _text(cell):
            continue  # We have deleted it.
        if cell_id is None and added_here[_text(cell)]:
            cell_id = added_here[_text(cell)].popleft()
        if cell_id:
            present = draft.cell(cell_id)
            metadata = _with_changes(
                present.metadata, before.metadata if before else {}, cell.metadata
            )
            is_same = metadata == present.metadata
            extra = present.extra if is_same else {**present.extra, "metadata": metadata}
            cell = replace(cell, extra=extra)
        saved.append(FileCell(replace(cell, id=cell_id or draft.new_id()), []))

    fields = draft.header.fields
    metadata = _with_changes(fields["metadata"], base.fields["metadata"], theirs.fields["metadata"])
    file = FileNotebook({**fields, "metadata": metadata}, saved)
    # With every output counted as newer, the merge stores none.
    merged = merge(draft, merge_base, file, str, {cell.outputs_key for cell in cells})
    for cell in cells:
        if cell.id in draft and not _is_same_code(cell, now := draft.cell(cell.id)):
            unrun = replace(now, outputs_key=None, execution_count=None, state=State.NEW)
            draft.put(replace(unrun, trace=None, stale_reason=None))
    return merged.conflicts


def _with_changes(ours: dict[str, Any], old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in ours.items() if key in new or key not in old}
    return kept | {key: value for key, value in new.items() if key not in old or old[key] != value}


def _is_same_code(before: Cell, after: Cell) -> bool:
    """Whether at most its layout and comments differ, as after a formatter."""
    if _text(before) == _text(after):
        return True
    trees = [magics.parse(cell.source, magics.without_ipython) for cell in (before, after)]
    has_magics = any(
        line.lstrip().startswith(("%", "!"))
        for cell in (before, after)
        for line in cell.source.splitlines()
    )
    if before.kind != after.kind or has_magics or trees[0] is None or trees[1] is None:
        return False
    try:
        return [*map(ast.dump, trees[0])] == [*map(ast.dump, trees[1])]
    except RecursionError:
        return False


def fields_of_new_notebook(script: FileNotebook) -> dict[str, Any]:
    """For a script that has no .ipynb yet. Its header may well name no kernel."""
    fields, given = new_fields(), script.fields["metadata"]
    del fields["metadata"][METADATA_KEY]
    return {**fields, "metadata": given if "kernelspec" in given else fields["metadata"] | given}


def left_out(cells: Sequence[Cell], script: Sequence[Cell]) -> list[tuple[str | None, str]]:
    """The sources that only the script has, each with the id of our version of it, if any."""
    origins = continued(cells, script)
    versions = ((cells[origins[i]] if i in origins else None, one) for i, one in enumerate(script))
    return [
        (ours.id if ours else None, theirs.source)
        for ours, theirs in versions
        if theirs.source.strip() and not (ours and ours.source == theirs.source)
    ]
