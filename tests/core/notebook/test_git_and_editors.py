"""The notebook's file under git, and in an editor that has not reloaded it."""

import json

import pytest
from support.harness import code_cell, eventually, git, notebook_json, read_valid

from .late_save import save_after_our_last_look


def _once_it_has(path, *texts):
    eventually(lambda: all(text in path.read_text() for text in texts))


def _cells(path):
    def printed(cell):
        return "".join(output["text"] for output in cell.outputs)

    return [(cell.id, cell.source, printed(cell)) for cell in read_valid(path).cells]


def _printing(cell_id, source, text):
    output = {"output_type": "stream", "name": "stdout", "text": text}
    return code_cell(source, cell_id, outputs=[output], execution_count=1)


@pytest.mark.parametrize("loaded", ["before we opened it", "after we wrote it"])
def test_an_editors_older_copy_gives_its_edit_and_takes_nothing_away(site, agent, loaded):
    first = {"rate": "rate = 1", "show": "print(rate)", "note": "# a", "junk": "0", "last": "# z"}
    path = site.write("n.ipynb", notebook_json([code_cell(s, i) for i, s in first.items()]))
    agent.ok("open_workspace", notebook="n.ipynb")
    if loaded == "after we wrote it":
        agent.finish("run_cells")
        _once_it_has(path, '"1\\n"')
    in_editor = path.read_text()
    agent.edit(
        {"op": "update", "cell": "rate", "source": "rate = 2"},
        {"op": "delete", "cell": "junk"},
        {"op": "move", "cell": "last", "before": "note"},
    )
    agent.edit({"op": "insert", "cell": "new", "source": "print(rate * 10)"})
    agent.finish("run_cells")
    _once_it_has(path, '"2\\n"', '"20\\n"')

    for edit in ("# b", "# c"):
        path.write_text(in_editor.replace("# a", edit))
        news = [line for line in agent.ok("read_notebook").text.splitlines() if line[:1] == "!"]
        assert [line.split(" (")[0] for line in news] == [
            "! another program edited note in the file"
        ]
        _once_it_has(path, edit, '"new"')
        assert _cells(path) == [
            ("rate", "rate = 2", ""),
            ("show", "print(rate)", "2\n"),
            ("last", "# z", ""),
            ("note", edit, ""),
            ("new", "print(rate * 10)", "20\n"),
        ]

    # An editor that has reloaded means it.
    reloaded = json.loads(path.read_text())
    del reloaded["cells"][-1]
    path.write_text(json.dumps(reloaded))
    assert "deleted new in the file" in agent.ok("read_notebook")

    # Where both changed a cell, the person's version wins, and the agent's is in the history.
    path.write_text(in_editor.replace("rate = 1", "rate = 3"))
    assert "rate = 3" in agent.ok("read_notebook", cell="rate")
    assert "rate = 2" in agent.ok("read_notebook", cell="rate", history=True)


def test_an_editors_older_results_give_way_and_new_ones_come_in(site, agent):
    count = "n = globals().get('n', 0) + 1; print(n * 11)"
    path = site.write("n.ipynb", notebook_json([code_cell(count, "n"), code_cell("# a", "note")]))
    agent.ok("open_workspace", notebook="n.ipynb")
    copies = []
    for printed in ("11", "22"):
        copies.append(path.read_text())
        agent.finish("run_cells", cells=["n"])
        _once_it_has(path, f'"{printed}\\n"')
    never_run, run_once = copies

    for older in (run_once, never_run.replace("# a", "# b")):
        path.write_text(older)
        assert "changed the outputs" not in agent.ok("read_notebook")
        _once_it_has(path, '"22\\n"')
    assert _cells(path) == [("n", count, "22\n"), ("note", "# b", "")]

    # Clearing is meant, when it is all that a save does.
    path.write_text(never_run.replace("# a", "# b"))
    assert "changed the outputs of n" in agent.ok("read_notebook")
    agent.finish("run_cells", cells=["n"])
    _once_it_has(path, '"33\\n"')
    path.write_text(run_once.replace('"11', '"77'))
    assert "--- output\n77" in agent.ok("read_notebook", cell="n")

    # So is a run that gives an earlier result again, if it has noted its times.
    agent.finish("run_cells", cells=["n"])
    _once_it_has(path, '"44\\n"')
    again = json.loads(run_once.replace('"11', '"77'))
    again["cells"][0]["metadata"]["execution"] = {"shell.execute_reply": "2026-03-01T12:00:00Z"}
    path.write_text(json.dumps(again))
    assert "--- output\n77" in agent.ok("read_notebook", cell="n")


def test_what_git_does_is_taken_whole_and_its_tree_stays_clean(site, agent):
    git(site, "init", "-b", "empty")
    git(site, "commit", "--allow-empty", "-m", "Start")
    for branch, source in (("other", "print('theirs')"), ("main", "print('ours'); input()")):
        git(site, "checkout", "-b", branch)
        path = site.write("n.ipynb", notebook_json([_printing("c2", source, f"{branch}\n")]))
        git(site, "add", ".")
        git(site, "commit", "-m", "Add the notebook")
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.run("print(5)", cell="draft")
    _once_it_has(path, '"5\\n"')
    git(site, "stash")
    assert agent.cell_ids() == ["c2"]
    agent.edit({"op": "insert", "cell": "discarded", "source": "7"})
    _once_it_has(path, '"7"')
    git(site, "reset", "--hard")
    git(site, "stash", "pop")
    assert agent.cell_ids() == ["c2", "draft"]

    agent.call("run_cells", cells=["c2"], wait=50)
    _once_it_has(path, '"ours\\n"')
    git(site, "checkout", "--force", "other")
    agent.ok("control_kernel", action="input", text="late")
    assert "--- output\nother" in agent.ok("read_notebook", cell="c2")
    agent.ok("close_workspace")
    assert git(site, "status", "--porcelain") == ""

    agent.ok("open_workspace", notebook="n.ipynb")
    git(site, "checkout", "empty")
    assert "git has removed n.ipynb" in agent.ok("read_notebook")
    agent.ok("close_workspace")
    assert not path.exists()
    git(site, "checkout", "main")

    agent.ok("open_workspace", notebook="n.ipynb")
    (site.root / "reports").mkdir()
    git(site, "mv", "n.ipynb", "reports/sales.ipynb")
    assert "is now reports/sales.ipynb" in agent.run("print(7)", cell="after")
    assert [cell.id for cell in agent.saved().cells] == ["c2", "after"]
    assert not path.exists()


@pytest.mark.parametrize("was", ["there", "deleted"])
def test_a_save_just_after_our_last_look_is_not_written_over(site, agent, monkeypatch, was):
    path = site.write("n.ipynb", notebook_json([code_cell("1", "first")]))
    agent.ok("open_workspace", notebook="n.ipynb")
    theirs = notebook_json([code_cell("1", "first"), code_cell("2", "theirs")])
    has_saved = save_after_our_last_look(monkeypatch, path, theirs)
    if was == "deleted":
        path.unlink()
    agent.edit({"op": "insert", "cell": "ours", "source": "3"})
    eventually(lambda: has_saved() and path.exists() and '"ours"' in path.read_text())
    assert {cell.id for cell in agent.saved().cells} == {"first", "theirs", "ours"}
    assert not list(site.root.glob(".cellwright-*"))


def test_an_edit_does_not_write_over_a_save_that_it_has_not_read(site, agent, monkeypatch):
    path = site.write("model.py", "rate = 1\nsteps = 1\n")
    save_after_our_last_look(monkeypatch, path, "rate = 1\nsteps = 2\n")
    edit = {"path": "model.py", "old": "rate = 1", "new": "rate = 3"}
    assert "Call again" in agent.refused("stale_revision", "edit_file", **edit)
    agent.ok("edit_file", **edit)
    assert path.read_text() == "rate = 3\nsteps = 2\n"
    agent.finish("undo_run")
    agent.refused("not_found", "undo_run")
    assert path.read_text() == "rate = 1\nsteps = 2\n"
    assert not list(site.root.glob(".cellwright-*"))


@pytest.mark.parametrize("tool", ["write_file", "remove_file"])
def test_a_file_tool_destroys_no_save_that_undo_lacks(site, agent, monkeypatch, tool):
    path = site.write("model.py", "first")
    save_after_our_last_look(monkeypatch, path, "saved")
    arguments = {"path": "model.py", **({"content": "ours"} if tool == "write_file" else {})}
    agent.refused("stale_revision", tool, **arguments)
    agent.ok(tool, **arguments)
    agent.finish("undo_run")
    assert path.read_text() == "saved"
    assert not list(site.root.glob(".cellwright-*"))


def test_undo_leaves_what_is_saved_while_it_works(site, agent, monkeypatch):
    old, other = site.write("old.txt", "old"), site.write("other.txt", "old")
    new = site.root / "new"
    agent.run("for name in 'old.txt', 'other.txt', 'new': open(name, 'w').write('by the run')")
    save_after_our_last_look(monkeypatch, old, "saved")
    save_after_our_last_look(monkeypatch, new, "saved too")
    undone = agent.finish("undo_run")
    assert "by now: new, old.txt." in undone
    assert undone.meta["changed"] == [{"path": "other.txt", "change": "modified"}]
    assert [path.read_text() for path in (old, other, new)] == ["saved", "old", "saved too"]
    assert not list(site.root.glob(".cellwright-*"))


def test_a_notebook_has_one_owner_whatever_the_root(site, agent):
    site.write("sub/n.ipynb", notebook_json([code_cell("1", "a")]))
    agent.ok("open_workspace", notebook="sub/n.ipynb")
    below = site.agent("--root", str(site.root / "sub"))
    refusal = below.refused("invalid_input", "open_workspace", notebook="n.ipynb")
    assert f"of the root {site.root}." in refusal
    agent.ok("close_workspace")
    below.ok("open_workspace", notebook="n.ipynb")
    agent.refused("invalid_input", "open_workspace", notebook="sub/n.ipynb")
    below.ok("close_workspace")


def test_a_project_that_has_moved_is_named_and_not_made_again(site, agent):
    agent.run("1")
    eventually((site.root / "notebooks/work-1.ipynb").exists)
    moved = site.root.rename(site.root.with_name("moved"))
    assert "has been moved or deleted" in agent.refused("not_found", "run_code", code="2")
    assert not site.root.exists()
    moved.rename(site.root)
    agent.run("3")
    assert [cell.source for cell in agent.saved().cells] == ["1", "3"]
