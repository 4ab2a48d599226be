"""Reading and writing the .ipynb format, keeping whatever we do not understand."""

import hashlib
import itertools
import json
import re
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cellwright import limits, yielding_json
from cellwright.errors import Refusal
from cellwright.notebook.cell import CELL_ID, METADATA_KEY, Cell
from cellwright.notebook.document import check_source_size
from cellwright.notebook.outputs import SUMMARY_KEY, Output, joined
from cellwright.notebook.stale_marks import NO_MARK, FoundMark, result_digest, take_mark, with_mark
from cellwright.notebook.widgets.models import without_models
from cellwright.notebook.widgets.saved_state import move_into_views, saved_models, with_saved

OPENING = b'{\n "cells": [\n'
SEPARATOR = b",\n"

_MERGE_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.M)
_SPLIT_TYPES = ("text/", "application/javascript", "image/svg+xml")


class CellFingerprint(NamedTuple):
    """The parts of a cell that can change apart from each other, the large ones as digests."""

    source: str
    extra: str
    outputs: str
    execution_count: int | None
    # The reason in its stale mark.
    stale: str | None = None
    # What stays the same in its result when an editor saves it. Empty if it has none.
    result: str = ""


@dataclass(frozen=True)
class FileCell:
    """A cell as a file has it. `cell.id` is empty where the file gives no usable one."""

    cell: Cell
    outputs: list[Output]
    mark: FoundMark = NO_MARK

    @property
    def fingerprint(self) -> CellFingerprint:
        return fingerprint(self.cell, self.outputs, self.mark.reason)


@dataclass(frozen=True)
class FileNotebook:
    """A notebook as a file has it."""

    fields: dict[str, Any]
    cells: list[FileCell]
    # Of the sources, as we wrote them. An editor saves it back as it was loaded.
    version: str | None = None


def new_fields() -> dict[str, Any]:
    return {
        "metadata": {
            METADATA_KEY: {"start_folder": "."},
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def metadata_value(fields: dict[str, Any], section: str, key: str) -> str | None:
    values = fields["metadata"].get(section)
    value = values.get(key) if isinstance(values, dict) else None
    return value if isinstance(value, str) else None


def with_version(fields: dict[str, Any], version: str | None) -> dict[str, Any]:
    """The fields with that version in their metadata, or with none."""
    ours = fields["metadata"].get(METADATA_KEY, {})
    if not isinstance(ours, dict) or ours.get("version") == version:
        return fields
    ours = {key: value for key, value in ours.items() if key != "version"}
    ours |= {"version": version} if version else {}
    others = {key: value for key, value in fields["metadata"].items() if key != METADATA_KEY}
    return {**fields, "metadata": {**others, METADATA_KEY: ours} if ours else others}


def digest(value: object, may_be_large: bool = False) -> str:
    text = (yielding_json if may_be_large else json).dumps(value, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def source_digest(cell: Cell) -> str:
    return digest([cell.kind, cell.source_hash])


def fingerprint(cell: Cell, outputs: list[Output], stale: str | None = None) -> CellFingerprint:
    return CellFingerprint(
        source_digest(cell),
        digest({"metadata": {}, **cell.extra}),
        digest([without_models(output) for output in outputs], may_be_large=bool(outputs)),
        cell.execution_count,
        stale,
        result_digest(cell, outputs) if outputs or cell.execution_count is not None else "",
    )


def with_ids(items: Sequence[FileCell]) -> Iterator[FileCell]:
    """Gives an id to each cell that has none, or has that of an earlier cell."""
    given, used = {item.cell.id for item in items}, {""}
    free = (name for number in itertools.count(1) if (name := f"c{number}") not in given)
    for item in items:
        name = next(free) if item.cell.id in used else item.cell.id
        used.add(name)
        yield replace(item, cell=replace(item.cell, id=name))


class _Broken(Exception):
    """Why a file is no notebook, and what to do."""


def parse(content: bytes, name: str) -> FileNotebook:
    try:
        return _parse(content)
    except _Broken as cause:
        raise Refusal(
            "invalid_input", f"{name} cannot be read: {cause}. The file is left as it is."
        ) from None


def _parse(content: bytes) -> FileNotebook:
    notebook = _load_json(content)
    if not isinstance(notebook, dict) or not notebook.keys() & {"cells", "worksheets"}:
        raise _Broken("it is JSON, but not a notebook, as it has no cells. Name an .ipynb file")
    major = notebook.get("nbformat", 4)
    if major == 3:
        notebook = _from_format_3(notebook)
    elif major != 4:
        raise _Broken(f"it has format {major!r:.20}, and we read 3 and 4. Convert it in Jupyter")
    cells = notebook.pop("cells", None)
    if not isinstance(cells, list):
        raise _Broken("its `cells` is not a list. Restore an earlier copy")
    if len(cells) > limits.CELLS:
        raise Refusal(
            "too_large",
            f"The notebook has {len(cells):,} cells, and the limit is {limits.CELLS:,}. Split it.",
        )
    minor = notebook.get("nbformat_minor")
    metadata = notebook.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise _Broken("its `metadata` is not an object. Restore an earlier copy")
    read = [_read_cell(cell, number) for number, cell in enumerate(cells, 1)]
    fields = {
        **notebook,
        "metadata": move_into_views(metadata, (item.outputs for item in read)),
        "nbformat": 4,
        # Cell ids came with 4.5.
        "nbformat_minor": max(minor, 5) if isinstance(minor, int) else 5,
    }
    version = metadata_value(fields, METADATA_KEY, "version")
    return FileNotebook(with_version(fields, None), read, version)


def _load_json(content: bytes) -> object:
    try:
        return yielding_json.loads(content)
    except UnicodeDecodeError as error:
        raise _Broken(f"byte {error.start:,} is not UTF-8. Save it as UTF-8") from None
    except RecursionError:
        raise _Broken("it is nested too deeply to be a notebook. Name an .ipynb file") from None
    except json.JSONDecodeError as error:
        if marker := _MERGE_MARKER.search(content):
            line = content.count(b"\n", 0, marker.start()) + 1
            raise _Broken(f"line {line} has a merge conflict marker. Resolve the merge") from None
        if not error.doc.strip():
            raise _Broken("it is empty. Restore it or delete it") from None
        if not error.doc.lstrip().startswith("{"):
            raise _Broken("it is not a notebook, as it is not JSON. Name an .ipynb file") from None
        # The parser ran out of text, perhaps within a word such as `null` or an escape.
        rest = error.doc[error.pos :].strip()
        if error.msg.startswith("Unterminated") or re.fullmatch(r"[\w\\.-]*", rest):
            raise _Broken(f"it is cut short at line {error.lineno}. Restore a whole copy") from None
        raise _Broken(
            f"its JSON is wrong at line {error.lineno}, column {error.colno} ({error.msg}). Fix it"
        ) from None
    except ValueError as error:
        raise _Broken(f"its JSON is wrong ({error}). Fix it") from None


def _from_format_3(notebook: dict[str, Any]) -> dict[str, Any]:
    import nbformat  # Slow to import, and rarely needed.

    try:
        with warnings.catch_warnings(action="ignore"):
            converted = nbformat.convert(nbformat.v3.to_notebook_json(notebook), 4)
    except (AttributeError, KeyError, TypeError, ValueError, nbformat.ValidationError) as error:
        raise _Broken(f"its format 3 content is damaged ({error!r}). Restore a copy") from None
    for cell in converted.cells:
        # The converter's ids are random, so they would differ on every reading.
        del cell["id"]
    upgraded: dict[str, Any] = json.loads(nbformat.v4.writes(converted))
    return upgraded


def _read_cell(cell: object, number: int) -> FileCell:
    if not isinstance(cell, dict) or not isinstance(cell.get("cell_type"), str):
        raise _Broken(f"cell {number} has no cell_type. Fix that cell")
    kind = cell.pop("cell_type")
    source = _text(cell.pop("source", None) or "")
    if not isinstance(source, str):
        raise _Broken(f"the source of cell {number} is not text. Fix that cell")
    check_source_size(source)
    outputs: Any = []
    count = None
    if kind == "code":
        outputs, count = cell.pop("outputs", None) or [], cell.pop("execution_count", None)
        if not isinstance(outputs, list) or not all(isinstance(item, dict) for item in outputs):
            raise _Broken(f"the outputs of cell {number} are not a list of objects. Clear them")
    cell["metadata"] = cell.get("metadata") or {}
    colab_id = cell["metadata"].get("id") if isinstance(cell["metadata"], dict) else None
    given_ids = (cell.pop("id", None), colab_id)
    cell_id = next((i for i in given_ids if isinstance(i, str) and CELL_ID.fullmatch(i)), "")
    read = Cell(cell_id, kind, source, cell, execution_count=count if type(count) is int else None)
    outputs = list(joined(_map_text(output, _text) for output in outputs))
    return FileCell(read, outputs, take_mark(read, outputs))


def _text(value: Any) -> Any:
    is_lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
    return "".join(value) if is_lines else value


def _lines(value: Any) -> Any:
    return value.splitlines(keepends=True) if isinstance(value, str) else value


def _map_text(output: Output, convert: Any) -> Output:
    """Convert the fields that the format allows to be either a string or a list of lines."""
    if output.get("output_type") == "stream" and "text" in output:
        return {**output, "text": convert(output["text"])}
    if not isinstance(output.get("data"), dict):
        return output
    data = {
        mime: value
        if mime.endswith("json") or (convert is _lines and not mime.startswith(_SPLIT_TYPES))
        else convert(value)
        for mime, value in output["data"].items()
    }
    return {**output, "data": data}


def for_file(outputs: Iterable[Output]) -> list[Output]:
    """Stored outputs as the file has them: streams joined, and without our descriptions."""
    cleaned = []
    for output in joined(outputs):
        metadata = output.get("metadata")
        if isinstance(metadata, dict) and SUMMARY_KEY in metadata:
            kept = {key: value for key, value in metadata.items() if key != SUMMARY_KEY}
            output = {**output, "metadata": kept}
        cleaned.append(output)
    return cleaned


def render_cell(cell: Cell, outputs: list[Output], stale: str | None = None) -> bytes:
    """One element of `cells`, laid out as Jupyter does, so that diffs stay small."""
    fields = {
        "metadata": {},
        **cell.extra,
        "cell_type": cell.kind,
        "id": cell.id,
        "source": _lines(cell.source),
    }
    if stale:
        fields["metadata"] = with_mark(cell, outputs, stale)
    if cell.is_code:
        fields["execution_count"] = cell.execution_count
        fields["outputs"] = [_map_text(without_models(output), _lines) for output in outputs]
    return b"  " + _dump(fields).replace(b"\n", b"\n  ")


def render_unrun(cells: Iterable[Cell], fields: dict[str, Any]) -> bytes:
    """A whole file, with no outputs."""
    body = SEPARATOR.join(render_cell(cell, []) for cell in cells)
    return OPENING + body + render_closing(fields, {})


def render_model(model_id: str, model: object) -> bytes:
    """One widget's entry in the metadata, where it lies five levels deep."""
    return b"     " + _dump(model_id) + b": " + _dump(model).replace(b"\n", b"\n     ")


def render_closing(fields: dict[str, Any], models: Mapping[str, bytes]) -> bytes:
    """All that follows the cells. `models` has the rendered entries of their widgets."""
    if not models:
        return b"\n ],\n" + _dump(fields).removeprefix(b"{\n") + b"\n"
    metadata, mark = fields["metadata"], uuid.uuid4().hex
    entries = {key: render_model(key, model) for key, model in saved_models(metadata).items()}
    state = SEPARATOR.join(entry for _, entry in sorted({**entries, **models}.items()))
    closing = render_closing({**fields, "metadata": with_saved(metadata, mark)}, {})
    return closing.replace(_dump(mark), b"{\n" + state + b"\n    }")


def _dump(value: object) -> bytes:
    laid_out = json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False)
    # For a lone surrogate this gives exactly JSON's own escape.
    return laid_out.encode("utf-8", "backslashreplace")
