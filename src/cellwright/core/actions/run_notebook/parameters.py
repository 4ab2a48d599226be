"""The copy of a notebook that a run with parameters works on, and that copy's name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cellwright.errors import Refusal
from cellwright.notebook import ipynb
from cellwright.notebook.cell import Cell
from cellwright.notebook.literals import from_literal, is_literal
from cellwright.notebook.parameters import (
    PARAMETERS_TAG,
    Parameter,
    find_parameters,
    with_injected_cell,
    with_recorded_values,
)
from cellwright.text import printable, shorten, some

# By name: the value's literal, and how it was spelled if its type was inferred from that.
GivenValues = Mapping[str, Sequence[str]]

_PAPERMILLS_ERROR_NOTICE = "papermill-error-cell-tag"
_LONGEST_LABEL = 60


def output_name(source: str, given: GivenValues) -> str:
    """Beside the source, and different for each set of values, so no run replaces another's."""
    literals = sorted((name, literal) for name, (literal, _) in given.items())
    label = ".".join(f"{name}-{_as_word(literal)}" for name, literal in literals)
    if not re.fullmatch(rf"[a-z0-9_.-]{{1,{_LONGEST_LABEL}}}", label):
        # Some file systems do not tell capitals apart.
        start = re.sub(r"[^\w.-]+", "_", label, flags=re.ASCII)[: _LONGEST_LABEL - 9]
        label = f"{start.strip('._-')}-{ipynb.digest(literals)[:8]}".lstrip("-")
    return f"{source[: -len('.ipynb')]}.{label}.ipynb"


def _as_word(literal: str) -> str:
    """Text loses its quotes, unless it would then look like a number."""
    return literal if is_literal(bare := literal.strip('"')) else bare


def parameterised(notebook: ipynb.FileNotebook, given: GivenValues) -> tuple[bytes, list[str]]:
    """The copy's content, and notes. It has no outputs, since those came from other values."""
    values = {name: from_literal(literal) for name, (literal, _) in given.items()}
    items = ipynb.with_ids(notebook.cells)
    cells = [_unrun(item.cell) for item in items if not item.cell.has_tag(_PAPERMILLS_ERROR_NOTICE)]
    result = with_injected_cell(cells, values)
    known = {name: one for name, one in find_parameters(cells).items() if name in given}
    for name, parameter in known.items():
        _require_meant(parameter, values[name], given[name][1])
    fields = with_recorded_values(notebook.fields, values)
    fields["metadata"].pop("widgets", None)
    notes = []
    if used := [
        n for n, p in known.items() if p.is_used_in_cell and p.cell.has_tag(PARAMETERS_TAG)
    ]:
        notes.append(
            f"The cell tagged `{PARAMETERS_TAG}` goes on to use {some(used)}, and gets your value "
            "too. papermill would use the default there."
        )
    return ipynb.render_unrun(result, fields), notes


def _unrun(cell: Cell) -> Cell:
    """Without the times and status that Jupyter and papermill recorded for its last run."""
    metadata = {k: v for k, v in cell.metadata.items() if k not in ("execution", "papermill")}
    return replace(cell, extra={**cell.extra, "metadata": metadata}, execution_count=None)


def _require_meant(parameter: Parameter, value: object, spelling: str | None) -> None:
    """Refuses a value whose inferred type belies the default's: 007 as 7, or `false` as text."""
    if spelling is None or not (parameter.default and is_literal(parameter.default)):
        return
    default, name = from_literal(parameter.default), parameter.name
    advice, is_text = "", isinstance(value, str)
    if isinstance(default, str):
        advice = "" if is_text or value is None or str(value) == spelling else "For text"
    elif is_text and isinstance(default, bool):
        advice = "Write True or False. For text"
    elif is_text and isinstance(default, int | float) and re.fullmatch(r"[-+\d\s.,'%]*", spelling):
        advice = "Write a number like 1200.5. For text"
    elif is_text and isinstance(default, list | tuple | dict):
        advice = "Give it in a --parameters-file, as in `names: [a, b]`. For text"
    if advice:
        read, usual = (shorten(printable(text), 60) for text in (repr(value), parameter.default))
        raise Refusal(
            "invalid_input",
            f"{name} would be {'the text ' if is_text else ''}{read}, but its default is {usual}. "
            f"{advice}, use -r {name} VALUE, or quotes in a file.",
        )
