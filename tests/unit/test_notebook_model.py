"""Properties of the pure model, over more histories than a server could play."""

import itertools
import json
import uuid

from hypothesis import given
from hypothesis import strategies as st
from support.harness import code_cell, notebook_json

from cellwright.notebook import ipynb
from cellwright.notebook.document import Document, Draft, Header
from cellwright.notebook.edits import Edit, apply_edit
from cellwright.notebook.merging.merge import MergeBase, merge
from cellwright.notebook.outputs import CHUNK_CHARACTERS, OutputReducer

steps = st.lists(
    st.tuples(st.sampled_from(["insert", "update", "move", "delete"]), *[st.integers(0, 99)] * 2),
    max_size=8,
)


def play(cells, history, author):
    """Apply a history to a plain list of (id, source), yielding the same steps as edits."""
    for number, (op, which, where) in enumerate(history):
        text = f"{author}{number}"
        if op == "insert" or not cells:
            cell, edit = (text, text), {"op": "insert", "cell": text, "source": text}
        else:
            index = which % len(cells)
            cell = cells.pop(index)
            edit = {"op": op, "cell": cell[0]}
            if op == "update":
                cells.insert(index, (cell[0], text))
                edit["source"] = text
        if edit["op"] in ("insert", "move"):
            index = where % (len(cells) + 1)
            if index < len(cells):
                edit["before"] = cells[index][0]
            elif edit["op"] == "move":
                edit["after"] = cells[-1][0] if cells else cell[0]
            cells.insert(index, cell)
        yield Edit(**edit)


def change(document, action):
    draft = Draft(document)
    result = action(draft)
    draft.finish()
    document.apply(draft)
    return result


def store_content(document, base, cells):
    content = notebook_json([code_cell(source, cell_id) for cell_id, source in cells]).encode()
    file = ipynb.parse(content, "n.ipynb")
    return change(document, lambda draft: merge(draft, base, file, lambda: uuid.uuid4().hex))


def contents(document):
    reloaded = Document(document.header, document.by_id.values())
    assert reloaded.order == document.order
    return [(cell.id, cell.source) for cell in document]


@given(steps, steps)
def test_edits_do_what_they_would_to_a_list(first, second):
    document, model = Document(Header({})), []
    for author, history in (("a", first), ("b", second)):
        edits = list(play(model, history, author))
        change(document, lambda draft, edits=edits: [apply_edit(draft, edit) for edit in edits])
        assert contents(document) == model


def test_order_survives_more_inserts_in_one_gap_than_a_float_has_digits():
    document = Document(Header({}))
    edits = [Edit(op="insert", cell=name, source="") for name in ("first", "last")]
    edits += [Edit(op="insert", cell=f"n{n}", source="", before="last") for n in range(200)]
    for edit in edits:
        change(document, lambda draft, edit=edit: apply_edit(draft, edit))
    assert [i for i, _ in contents(document)] == ["first", *(f"n{n}" for n in range(200)), "last"]


@given(steps, steps)
def test_a_merge_keeps_their_changes_and_loses_none_of_ours_in_silence(our_steps, their_steps):
    start = [(f"s{n}", f"s{n}") for n in range(4)]
    document, ours, theirs = Document(Header({})), list(start), list(start)
    base = store_content(document, MergeBase(), start).base
    edits = list(play(ours, our_steps, "ours"))
    change(document, lambda draft: [apply_edit(draft, edit) for edit in edits])
    list(play(theirs, their_steps, "theirs"))

    conflicts = store_content(document, base, theirs).conflicts

    merged = contents(document)
    assert set(theirs) - set(start) <= set(merged)
    assert not (dict(start).keys() - dict(theirs).keys()) & dict(merged).keys()
    assert {cell_id for cell_id, _ in set(ours) - set(start) - set(merged)} == set(conflicts)
    if not our_steps:
        assert merged == theirs
    if not their_steps:
        assert merged == ours


@given(st.text("ab\r\n", max_size=40), st.lists(st.integers(0, 40), max_size=6))
def test_a_stream_ends_the_same_however_it_is_split(text, cuts):
    pieces = [text[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(text)])]
    assert reduced(*map(printed, pieces)) == reduced(printed(text))


def reduced(*messages):
    reducer = OutputReducer()
    for kind, content in messages:
        reducer.apply(kind, content)
    return "".join(output["text"] for _, output in sorted(reducer.take().written.items()))


def printed(text):
    return "stream", {"name": "stdout", "text": text}


def test_a_line_is_redrawn_across_the_end_of_a_chunk_however_it_is_split():
    before = "x\n" * (CHUNK_CHARACTERS // 2 - 1)
    pieces = [before, " 1", "0%", "\r100%\n"]
    for split in (pieces, ["".join(pieces)]):
        assert reduced(*map(printed, split)).removeprefix(before) == "100%\n"


def test_colabs_clearing_takes_only_output_with_all_of_its_tags():
    def mark(**change):
        return "display_data", {"metadata": {"outputarea": {"nodisplay": True, **change}}}

    written = [printed("plain "), mark(add_tags=["a"]), printed("a "), mark(add_tags=["b"])]
    written += [printed("ab "), mark(remove_tags=["a", "b"])]
    for tags, left in {"ab": "plain a ", "a": "plain ", "c": "plain a ab ", "": ""}.items():
        assert reduced(*written, ("clear_output", {"output_tags": list(tags)})) == left
        later = "clear_output", {"output_tags": list(tags), "wait": True}
        assert reduced(*written, later) == "plain a ab "
        assert reduced(*written, later, printed("new")) == f"{left}new"


@given(st.text(st.characters(exclude_categories=["Cs"]) | st.just("\ud800")))
def test_any_source_survives_the_file(source):
    read = ipynb.parse(json.dumps({"cells": [code_cell(source, "a")]}).encode(), "n")
    written = ipynb.render_cell(read.cells[0].cell, [])
    whole = ipynb.OPENING + written + ipynb.render_closing(read.fields, {})
    assert ipynb.parse(whole, "n").cells[0].cell.source == source
