"""Tells a result that an editor saves back from one that another program has made.

A rerun changes no source, so the file's version does not show that an editor's copy is older. The
merge base therefore lists, for each cell, the results that our own writes have replaced.
"""

from collections.abc import Mapping, Sequence

from cellwright.notebook.cell import Cell
from cellwright.notebook.ipynb import CellFingerprint, FileCell

# By cell id, the `result` of each fingerprint, oldest first.
OlderResults = dict[str, list[str]]

# A cell that prints for long is written often, so the first are kept as well as the latest.
_KEPT_AT_EACH_END = 50


def after_write(
    older: OlderResults, before: Mapping[str, CellFingerprint], now: Mapping[str, CellFingerprint]
) -> OlderResults:
    found = {}
    for cell_id, written in now.items():
        results, replaced = older.get(cell_id, []), before.get(cell_id, written).result
        if replaced not in (written.result, *results):
            results = [*results, replaced]
            del results[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
        if results:
            found[cell_id] = results
    return found


def cells_with_older_results(
    older: OlderResults,
    before: Mapping[str, CellFingerprint],
    saved: Mapping[str, CellFingerprint],
    read: Sequence[FileCell],
    ours: Mapping[str, Cell],
) -> set[str]:
    """The cells of a save whose results the file had earlier. `read` is in the order of `saved`."""
    found = {
        cell_id
        for (cell_id, now), theirs in zip(saved.items(), read, strict=True)
        if now.result in older.get(cell_id, ())
        and cell_id in before
        and cell_id in ours
        and now.result != before[cell_id].result
        and not _has_run_since(theirs.cell, ours[cell_id])
    }
    has_edits = [(i, one.source) for i, one in saved.items()] != [
        (i, one.source) for i, one in before.items()
    ]
    # A save that only takes results away is a request to clear them.
    return found if has_edits or any(saved[cell_id].result for cell_id in found) else set()


def _has_run_since(theirs: Cell, ours: Cell) -> bool:
    """nbclient, and JupyterLab if asked to, note the times of each run."""
    times = theirs.metadata.get("execution")
    return bool(times) and times != ours.metadata.get("execution")
