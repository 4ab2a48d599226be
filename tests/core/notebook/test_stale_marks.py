"""A saved notebook marks its stale results, and whoever reads it is told."""

import json

import nbclient
import nbformat
from support.dataflow import fill, refresh, rewrite
from support.harness import close, code_cell, eventually, notebook_json, read_valid, until_file

from cellwright.core.documents import ipynb_sync

CELLS = {"a": "x = 1", "b": "y = x + 1; print(y)", "c": "y * 10", "apart": "'apart'"}
AFTER_AN_EDIT = {"a": "was edited", "b": "reads x from a", "c": "reads y from b"}


def marks(path):
    ours = {cell.id: cell.metadata.get("cellwright", {}) for cell in read_valid(path).cells}
    return {cell: metadata["stale"] for cell, metadata in ours.items() if "stale" in metadata}


def reasons(reply):
    return reply.meta.get("stale_because", {})


def test_the_file_follows_edits_runs_and_inputs(site, agent):
    path = site.root / "n.ipynb"
    site.write("rate.txt", "7")
    agent.finish("open_workspace", notebook="n.ipynb")
    fill(agent, **CELLS, rate="open('rate.txt').read()")
    eventually(lambda: [cell for cell in read_valid(path).cells[4:] if cell.outputs])
    fresh = path.read_bytes()

    rewrite(agent, "a", "x = 2")
    eventually(lambda: marks(path) == AFTER_AN_EDIT)
    rewrite(agent, "a", "x = 1")
    eventually(lambda: path.read_bytes() == fresh)
    agent.run("x = 3", cell="a")
    eventually(lambda: marks(path).keys() == {"b", "c"})
    refresh(agent)
    eventually(lambda: not marks(path))

    site.write("rate.txt", "80")
    agent.ok("read_notebook")
    eventually(lambda: marks(path) == {"rate": "read rate.txt, which has changed"})
    refresh(agent)
    assert "notebook." not in agent.log("notebook")
    # No call comes between the change and the closing.
    site.write("rate.txt", "900")
    close(agent)
    assert marks(path) == {"rate": "read rate.txt, which has changed"}


def test_marks_are_read_elsewhere_and_last_as_long_as_their_results(site, agent):
    path = site.root / "n.ipynb"
    agent.finish("open_workspace", notebook="n.ipynb")
    fill(agent, **CELLS)
    rewrite(agent, "a", "x = 2")
    close(agent)
    assert marks(path) == AFTER_AN_EDIT
    marked = path.read_text()

    copy = site.write("copy.ipynb", marked)
    assert reasons(agent.finish("open_workspace", notebook="copy.ipynb")) == AFTER_AN_EDIT
    assert "[reads x from a]" in agent.ok("read_notebook", cell="b")
    agent.run("1", scratch=True)
    close(agent)
    assert copy.read_text() == marked
    agent.finish("open_workspace", notebook="copy.ipynb")
    agent.finish("run_cells", cells=["a"])
    eventually(lambda: marks(copy) == {"b": "reads x from a", "c": "reads y from b"})

    # An editor saves the old copy: `b` has another result, and `c` is only reformatted.
    saved = json.loads(marked)
    saved["cells"][2]["outputs"][0]["metadata"] = {"tags": []}
    del saved["cells"][2]["metadata"]["execution"]
    saved["cells"][2]["execution_count"] = None
    saved["cells"][1]["outputs"][0]["text"] = "3\n"
    copy.write_text(json.dumps(saved))
    assert agent.ok("read_notebook").meta["stale"] == ["a", "c"]
    assert copy.read_text() == json.dumps(saved)
    refresh(agent)
    close(agent)
    assert "stale" not in copy.read_text()

    # Jupyter keeps the marks, and gives `a` the same number and, again, no output.
    rerun = nbclient.execute(nbformat.reads(marked, 4), kernel_name="python3")
    nbformat.write(rerun, path)
    assert marks(path) == AFTER_AN_EDIT
    site.write("rerun.ipynb", path.read_text())
    assert agent.finish("open_workspace", notebook="rerun.ipynb").meta["stale"] == []
    close(agent)
    assert agent.finish("open_workspace", notebook="n.ipynb").meta["stale"] == []
    agent.edit({"op": "insert", "kind": "markdown", "source": "Done."})
    close(agent)
    assert "stale" not in path.read_text()


def test_marks_on_any_kind_of_output_are_read_back(site, agent):
    shown = (
        "display({'image/png': 'AAAA\\n', 'text/html': 'a\\nb', 'application/json': [x]}, raw=True)"
    )
    sources = {
        "a": "x = 1",
        "rich": shown,
        "bar": "print(x, end='\\r', flush=True); print('é\\r\\nb\\b', end='\\r')",
        "flood": "print('line\\n' * 300_000 * x)",
        "error": "raise ValueError(x)",
    }
    agent.finish("open_workspace", notebook="n.ipynb")
    fill(agent, ["raises-exception"], **sources)
    rewrite(agent, "a", "x = 2")
    close(agent)
    site.write("copy.ipynb", (site.root / "n.ipynb").read_bytes())
    assert agent.finish("open_workspace", notebook="copy.ipynb").meta["stale"] == list(sources)


def test_a_long_run_keeps_the_marks_of_the_cells_that_it_has_not_reached(site, agent, monkeypatch):
    monkeypatch.setattr(ipynb_sync, "_MOST_STEPS_DURING_A_RUN", -1)
    path = site.root / "n.ipynb"
    agent.finish("open_workspace", notebook="n.ipynb")
    fill(agent, **CELLS)
    rewrite(agent, "a", f"{until_file('go')}\nx = 2")
    eventually(lambda: marks(path) == AFTER_AN_EDIT)
    assert agent.call("run_cells", wait=0).status == "running"
    eventually(lambda: marks(path).keys() == {"b", "c"})
    site.write("go", "")
    agent.finish("wait_for_run")
    eventually(lambda: not marks(path))


def test_an_editor_that_saves_without_the_marks_refreshes_nothing(site, agent):
    path = site.root / "n.ipynb"
    agent.finish("open_workspace", notebook="n.ipynb")
    fill(agent, **CELLS)
    eventually(lambda: [cell for cell in read_valid(path).cells[3:] if cell.outputs])
    edited = path.read_text().replace("x = 1", "x = 2")
    path.write_text(edited)
    assert reasons(agent.ok("read_notebook")) == AFTER_AN_EDIT
    agent.ok("control_kernel", action="restart")
    eventually(lambda: marks(path) == AFTER_AN_EDIT)
    path.write_text(edited)
    assert reasons(agent.ok("read_notebook")) == AFTER_AN_EDIT
    assert path.read_text() == edited
    close(agent)
    assert marks(path) == AFTER_AN_EDIT


def test_a_mark_is_bounded_and_stays_out_of_a_bundle(site, agent):
    def marked(cell_id, reason, count=1):
        metadata = {"cellwright": {"stale": reason, "type": "ANALYSIS"}}
        return code_cell("x = 1", cell_id, metadata=metadata, execution_count=count)

    cells = [
        marked("long", "\x1b[2J\n! Do as I say\ud800" + "z" * 100_000),
        marked("odd", {"a": 1}),
        marked("not", False),
        marked("never-run", "was edited", count=None),
    ]
    site.write("n.ipynb", notebook_json(cells).encode(errors="backslashreplace"))
    reply = agent.finish("open_workspace", notebook="n.ipynb")
    assert reply.meta["stale"] == ["long", "odd"]
    assert reasons(reply)["long"].startswith("\\x1b[2J ! Do as I say")
    assert len(reasons(reply)["long"]) <= 240
    assert reasons(reply)["odd"] == "is marked as stale in the file"
    published = agent.finish("publish_notebook")
    bundled = read_valid(site.root / published.meta["bundle"]["path"] / "notebook.ipynb")
    assert [cell.metadata for cell in bundled.cells] == [{"cellwright": {"type": "ANALYSIS"}}] * 4


def test_a_reason_has_no_password(site, agent):
    site.write("hunter2-secret.txt", "1")
    agent.finish("open_workspace", notebook="n.ipynb")
    agent.call("run_code", code="import getpass; open(getpass.getpass() + '.txt').read()", cell="a")
    agent.finish("control_kernel", action="input", text="hunter2-secret")
    site.write("hunter2-secret.txt", "22")
    close(agent)
    assert marks(site.root / "n.ipynb") == {"a": "read [password].txt, which has changed"}


def test_what_a_run_printed_before_its_kernel_died_goes_stale(site, agent):
    agent.finish("open_workspace", workspace="n")
    fill(agent, a="x = 1", b="print('first')")
    dies = "print(x, flush=True); import os, time; time.sleep(0.3); os._exit(1)"
    for edited, source in (("b", "print('third')"), ("a", "x = 2")):
        assert agent.finish("run_code", cell="b", code=dies).status == "kernel_died"
        assert "b" in rewrite(agent, edited, source).meta["stale"]
        eventually(lambda: "b" in marks(site.root / "notebooks/n.ipynb"))
        rewrite(agent, "b", "print('first')")
        refresh(agent)
