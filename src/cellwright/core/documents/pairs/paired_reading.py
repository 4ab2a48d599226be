"""Reads a pair as it is on disk, with no workspace. It blocks, so use a thread."""

from dataclasses import replace

from cellwright.core.documents.ipynb_reading import read_notebook_file
from cellwright.core.documents.pairs.jupytext_calls import JupytextFailure, UnsupportedFormat
from cellwright.core.documents.pairs.pairing import find_pairing, has_header
from cellwright.core.documents.pairs.script_access import ScriptAccess
from cellwright.core.documents.pairs.script_files import ScriptFile
from cellwright.errors import Refusal
from cellwright.notebook import ipynb
from cellwright.notebook.document import Document, Draft, Header
from cellwright.notebook.merging.scripts import fields_of_new_notebook, merge_script


def existing_script(access: ScriptAccess, notebook: str) -> str | None:
    """A script from which a notebook that has no .ipynb can be opened."""
    scripts = find_pairing(access, notebook, {}, None).scripts
    root = access.caller.root
    return next(
        (path for path in scripts if not access.against_touching(path) and root.find(path)), None
    )


def read_pair(
    access: ScriptAccess, path: str, script: str | None
) -> tuple[ipynb.FileNotebook, bool]:
    """The notebook, and whether its cells are those of a newer script, and so have no outputs."""
    root = access.caller.root
    entry = root.find(path)
    notebook = ipynb.FileNotebook({**ipynb.new_fields(), "metadata": {}}, [])
    if entry or not script:
        notebook = read_notebook_file(root, path).notebook
    pairing = find_pairing(access, path, notebook.fields["metadata"], script)
    present = [
        e for one in pairing.scripts if not access.against_touching(one) and (e := root.find(one))
    ]
    if not (newest := max(present, key=lambda one: one.modified_ns, default=None)):
        return notebook, False
    file = ScriptFile(root, newest.path, pairing.scripts[newest.path], pairing.config)
    items = enumerate(ipynb.with_ids(notebook.cells))
    cells = [replace(item.cell, position=index, execution_count=None) for index, item in items]
    try:
        reading = file.read()
        is_older = entry and reading.is_older_than(entry.modified_ns)
        if is_older or access.against_reading(file.path, has_header(reading.text)):
            return notebook, False
        reading.require_merged("\n".join(cell.source for cell in cells))
        theirs, ours = file.parse(reading.text), file.render(cells, notebook.fields, reading.text)
    except UnsupportedFormat:
        return notebook, False
    except JupytextFailure as failure:
        raise Refusal("invalid_input", f"{file.unreadable(failure)} Fix it.") from None
    draft = Draft(
        Document(Header(notebook.fields if entry else fields_of_new_notebook(theirs)), cells)
    )
    merge_script(draft, ours, ours.parsed, theirs)
    merged = [ipynb.FileCell(draft.cell(cell_id), []) for cell_id in draft.order]
    return (
        (ipynb.FileNotebook(draft.header.fields, merged), True)
        if draft.events
        else (notebook, False)
    )
