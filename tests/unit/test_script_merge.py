"""Random changes to a notebook and to its script, merged. jupytext reads and writes the script."""

import random
from pathlib import Path

import pytest

from cellwright.core.documents.pairs.script_files import ScriptFile
from cellwright.folder import Folder
from cellwright.notebook import ipynb
from cellwright.notebook.cell import Cell
from cellwright.notebook.document import Document, Draft, Header
from cellwright.notebook.merging.scripts import merge_script

pytestmark = pytest.mark.thorough

# With some that no script holds exactly.
_SOURCES = [
    "{0} = 1",
    "{0} = 1\n\n",
    "def {0}():\n    pass\n\n\n{0}()",
    "%time {0} = 1",
    "{0} = 1\n# %%\n{0} += 1",
    "print()",
    "",
]
_FORMATS = [(".py", "percent"), (".py", "light"), (".md", "markdown"), (".md", "myst")]


def _lines(cells):
    return [line for cell in cells for line in cell.source.splitlines() if line not in ("", "# %%")]


def _changed(chance, cells, side, spared):
    """Edits, adds or deletes a few cells, other than those whose ids are spared."""
    cells = list(cells)
    for number in range(chance.randint(1, 3)):
        index, name = chance.randrange(len(cells)), f"{side}{number}"
        action, cell = chance.choice(["add", "edit", "delete"]), cells[index]
        if action == "add" or cell.id in spared or "_" not in cell.source or len(cells) < 2:
            cells.insert(index, Cell(name, "code", f"{name}_new = 2"))
        elif action == "edit":
            cells[index] = Cell(cell.id, "code", f"{cell.source.rstrip()}\n{name} = 3")
        else:
            del cells[index]
    return cells


def _document(cells):
    numbered = (Cell(c.id, c.kind, c.source, position=n) for n, c in enumerate(cells))
    return Document(Header(ipynb.new_fields()), numbered)


@pytest.mark.parametrize(("extension", "name"), _FORMATS)
def test_no_side_loses_a_change_and_the_script_alone_is_taken_as_it_reads(extension, name):
    fmt, fields = {"extension": extension, "format_name": name}, ipynb.new_fields()
    file = ScriptFile(Folder(Path("/"), "the root"), f"n{extension}", fmt, None)
    for seed in range(150):
        chance = random.Random(seed)
        start = [Cell(f"s{n}", "code", chance.choice(_SOURCES).format(f"v_{n}")) for n in range(6)]
        base, theirs = file.render(start, fields, None), _changed(chance, start, "their", ())
        script = file.render(theirs, fields, None)
        touched = {c.id for c in start if c not in theirs}
        for ours in (start, _changed(chance, start, "our", touched)):
            draft = Draft(_document(ours))
            merge_script(draft, file.render(ours, fields, None), base.parsed, script.parsed)
            merged = [draft.cell(cell_id) for cell_id in draft.order]
            if ours is start:
                assert _lines(merged) == _lines(theirs), seed
            text = "\n".join(cell.source for cell in merged)
            new = [c for c in (*ours, *theirs) if c not in start]
            assert [c for c in new if c.source.splitlines()[-1] not in text] == [], seed
            untouched = [c for c in start if c in ours and c in theirs and "_" in c.source]
            assert [
                c for c in untouched if text.count(f"v_{c.id[1:]}") != c.source.count("v_")
            ] == [], seed
