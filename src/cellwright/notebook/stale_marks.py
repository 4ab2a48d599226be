"""The mark that tells a reader of an .ipynb that a cell's saved result is stale.

A mark is added as a cell is written and taken out as it is read, so it is never among the
metadata that is merged, shown or published.

Jupyter keeps metadata that it does not know, also through a run. So the mark names the result that
it is about. A run may give the very same result, so there is also a key in `metadata.execution`,
which JupyterLab and nbclient empty whenever they run the cell.
"""

import hashlib
import json
from typing import Any, NamedTuple

from cellwright.notebook.cell import METADATA_KEY, Cell
from cellwright.notebook.outputs import Output
from cellwright.text import printable, shorten

_REASON, _RESULT = "stale", "stale_result"
_EXECUTION, _NOT_RUN_SINCE = "execution", "cellwright.stale"
_REASON_CHARACTERS = 240
_NO_REASON = "is marked as stale in the file"


class FoundMark(NamedTuple):
    """What a file says about a cell's result."""

    # Why it is stale, if it is.
    reason: str | None = None
    # It was marked, and another program has run or cleared it since.
    has_lapsed: bool = False


NO_MARK = FoundMark()


def bounded(reason: str) -> str:
    """One short line without control codes."""
    line = " ".join(reason[: 4 * _REASON_CHARACTERS].split())
    return shorten(printable(line), _REASON_CHARACTERS) or _NO_REASON


def result_digest(cell: Cell, outputs: list[Output]) -> str:
    return f"{cell.execution_count or ''}:{_content_digest(outputs)}"


def with_mark(cell: Cell, outputs: list[Output], reason: str) -> dict[str, Any]:
    """Returns the cell's metadata with a mark."""
    result = result_digest(cell, outputs)
    metadata = cell.metadata
    return {
        **metadata,
        METADATA_KEY: {**_section(metadata, METADATA_KEY), _REASON: reason, _RESULT: result},
        _EXECUTION: {**_section(metadata, _EXECUTION), _NOT_RUN_SINCE: "not run since"},
    }


def take_mark(cell: Cell, outputs: list[Output]) -> FoundMark:
    """Removes any mark from the metadata of a cell that has just been parsed."""
    reason = _take(cell.metadata, METADATA_KEY, _REASON)
    result = _take(cell.metadata, METADATA_KEY, _RESULT)
    is_untouched = _take(cell.metadata, _EXECUTION, _NOT_RUN_SINCE) is not None
    if not (reason and cell.is_runnable):
        return NO_MARK
    count = cell.execution_count
    holds = bool(outputs) or count is not None
    if holds and isinstance(result, str):
        marked_count, _, content = result.partition(":")
        # With no count it has not run. Filters for git strip counts and `execution` together.
        has_run = count is not None and not (is_untouched and marked_count == str(count or ""))
        holds = not has_run and content == _content_digest(outputs)
    if not holds:
        return FoundMark(has_lapsed=True)
    return FoundMark(bounded(reason) if isinstance(reason, str) else _NO_REASON)


def _section(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    section = metadata.get(name)
    return section if isinstance(section, dict) else {}


def _take(metadata: dict[str, Any], name: str, key: str) -> object:
    section = _section(metadata, name)
    if key not in section:
        return None
    if len(section) == 1:
        del metadata[name]
    return section.pop(key)


def _content_digest(outputs: list[Output]) -> str:
    """Covers only text and images, since editors rewrite the rest when they merely save."""
    parts: list[object] = []
    for output in outputs:
        data = _section(output, "data")
        parts += [output.get("text"), output.get("evalue"), *(data[mime] for mime in sorted(data))]
    texts = [part.strip() for part in parts if isinstance(part, str)]
    return hashlib.blake2b(json.dumps(texts).encode(), digest_size=8).hexdigest()
