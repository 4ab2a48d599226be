"""Notebooks that jupytext pairs with a script. Its own command is the oracle."""

import json
import os
import subprocess
import sys

import pytest
from support.harness import code_cell, eventually, git, notebook_json, read_valid

from .late_save import save_after_our_last_look

_HEADER = "# ---\n# jupyter:\n#   jupytext:\n#     formats: ipynb,py:percent\n# ---\n\n"


def _jupytext(site, *arguments):
    command = [sys.executable, "-m", "jupytext", "--quiet", *arguments]
    return subprocess.check_output(command, cwd=site.root, env={"HOME": str(site.root.parent)})


def _by_jupytext(site, script):
    cells = json.loads(_jupytext(site, "--to", "ipynb", "--output", "-", str(script)))["cells"]
    return ["".join(cell["source"]) for cell in cells]


def _percent(*sources):
    return _HEADER + "\n".join(f"# %%\n{source}\n" for source in sources)


def _notebook(site, sources, formats="ipynb,py:percent", path="n.ipynb"):
    cells = [code_cell(source, cell_id) for cell_id, source in sources.items()]
    metadata = {"jupytext": {"formats": formats}} if formats else {}
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    return site.write(path, notebook_json(cells, kernelspec=kernel, **metadata))


def _aged(path):
    os.utime(path, (1_700_000_000, 1_700_000_000))
    return path


def _change(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def _once_it_has(path, *texts):
    eventually(lambda: path.exists() and all(text in path.read_text() for text in texts))


def _cells(path):
    cells = read_valid(path).cells
    return [(c.id, c.source, "".join(one["text"] for one in c.get("outputs", ()))) for c in cells]


def test_a_newer_script_runs_and_both_stay_in_step(site, agent):
    sources = {"rate": "rate = 1", "show": "print(rate)", "kept": "print('kept')\n\n"}
    notebook = _aged(_notebook(site, sources))
    script = site.write("n.py", _percent("rate = 2", "print(rate)", "print('kept')"))
    assert "edited rate in n.py" in agent.ok("open_workspace", notebook="n.ipynb")
    agent.finish("run_cells")
    agent.run("%time print(rate * 10)", cell="timed")
    _once_it_has(script, "# %time print(rate * 10)")
    agent.edit({"op": "delete", "cell": "timed"})
    eventually(lambda: "%time" not in script.read_text() + notebook.read_text())
    assert _cells(notebook) == [
        ("rate", "rate = 2", ""),
        ("show", "print(rate)", "2\n"),
        ("kept", sources["kept"], "kept\n"),
    ]

    # An output stays only with its own code, and what depends on a change is stale.
    _change(script, "rate = 2", "rate = 3")
    _change(script, "print('kept')", "print('other')")
    assert "rate = 3" in agent.ok("read_notebook", cell="rate")
    _once_it_has(notebook, "other", "stale")
    assert _cells(notebook)[1:] == [("show", "print(rate)", "2\n"), ("kept", "print('other')", "")]
    assert "--- output" not in agent.ok("read_notebook", cell="kept")
    assert "kept" in agent.ok("read_notebook", cell="kept", history=True).text.splitlines()
    agent.finish("run_cells")
    _once_it_has(notebook, '"3\\n"', '"other\\n"')

    # An editor that knows nothing of jupytext saves the .ipynb.
    _change(notebook, "print(rate)", "print(rate + 1)")
    agent.ok("close_workspace")
    assert "print(rate + 1)" in script.read_text()
    before = script.read_text(), [cell[1] for cell in _cells(notebook)]
    _jupytext(site, "--sync", "n.ipynb")
    assert [cell[1] for cell in _cells(notebook)] == before[1] == _by_jupytext(site, script)
    assert script.read_text().partition("# %%")[2] == before[0].partition("# %%")[2]


def test_changes_to_both_files_are_merged(site, agent):
    split = "x = 1\n# %% not a cell\ny = 2"
    notebook = _notebook(site, {"a": "a = 1", "b": "b = 1", "split": split, "c": "c = 1"})
    script = site.root / "n.py"
    agent.ok("open_workspace", notebook="n.ipynb")
    assert not script.exists()
    agent.edit({"op": "insert", "cell": "d", "source": "d = 1"})
    agent.ok("close_workspace")

    _change(notebook, "a = 1", "a = 2")
    _change(notebook, "c = 1", "c = 'notebook'")
    _change(script, "# %%\nb = 1", '# %% tags=["parameters"]\nb = 2\n\n# %%\nnew = 1')
    _change(script, "c = 1", "c = 'script'")
    _change(script, "# %%\nd = 1\n", "")
    agent.ok("open_workspace", notebook="n.py")
    assert "c = 'notebook'" in agent.ok("read_notebook", cell="c", history=True)
    agent.edit({"op": "insert", "cell": "e", "source": "e = 1"})
    cells = agent.saved().cells
    assert [c.source for c in cells] == [
        "a = 2",
        "b = 2",
        "new = 1",
        split,
        "c = 'script'",
        "e = 1",
    ]
    assert cells[1].metadata.tags == ["parameters"]
    assert "a = 2" in script.read_text()


@pytest.mark.thorough
def test_git_changes_a_script_whose_notebook_it_ignores(site, agent):
    git(site, "init", "-b", "main")
    site.write("jupytext.toml", '[formats]\n"notebooks/" = "ipynb"\n"scripts/" = "py:percent"\n')
    for branch in ("other", "main"):
        git(site, "checkout", "-b", branch)
        script = site.write("scripts/n.py", f"# %%\nprint('{branch}')\n\n# %%\nprint( 'same' )\n")
        git(site, "add", ".")
        git(site, "commit", "-m", "Add the script")
    agent.ok("open_workspace", notebook="scripts/n.py")
    assert "print('main')" in agent.ok("read_notebook")
    agent.ok("close_workspace")
    assert git(site, "status", "--porcelain") == ""

    site.write(".git/info/exclude", "notebooks/\n")
    agent.ok("open_workspace", notebook="notebooks/n.ipynb")
    agent.finish("run_cells")
    _once_it_has(site.root / "notebooks/n.ipynb", '"main\\n"', '"same\\n"')
    git(site, "checkout", "other")
    assert "--- output" not in agent.ok("read_notebook", cell="c1")
    assert "--- output\nsame" in agent.ok("read_notebook", cell="c2")
    assert "other" in agent.finish("run_cells")
    agent.saved()
    assert git(site, "status", "--porcelain") == ""

    agent.ok("open_workspace", notebook="scripts/n.py")
    script.write_text("# %%\n<<<<<<< HEAD\n1\n=======\n2\n>>>>>>> main\n")
    assert "merge conflict" in agent.refused("invalid_input", "run_code", code="1")
    git(site, "checkout", ".")
    agent.run("1")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("script", "formats", "config"),
    [
        ("n.py", "ipynb,py:light", None),
        ("n.py", "ipynb,auto:hydrogen", None),
        ("n.md", "ipynb,md", None),
        ("n.md", "ipynb,md:myst", None),
        ("n.Rmd", "ipynb,Rmd", None),
        ("text/n.pct.py", "ipynb,text//.pct.py:percent", None),
        ("n.py", None, ("pyproject.toml", '[tool.jupytext]\nformats = "ipynb,py:percent"')),
        ("n.py", None, (".jupytext.yml", "formats: ipynb,py\nnotebook_metadata_filter: -all")),
    ],
)
def test_each_format_agrees_with_jupytext(site, agent, script, formats, config):
    if config:
        site.write(*config)
    notebook, script = _notebook(site, {"a": "a = 'café'"}, formats), site.root / script
    _jupytext(site, "--sync", "n.ipynb")
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.run("def f():\n    return a\n\n\nprint(len('abc'))", cell="f", markdown="# Title")
    _once_it_has(script, "def f")
    _change(script, "café", "thé")
    assert "thé" in agent.ok("read_notebook", cell="a")
    agent.ok("close_workspace")
    ours, text = _cells(notebook), script.read_text()
    assert [source for _, source, _ in ours] == _by_jupytext(site, script)
    assert (ours[-1][0], ours[-1][2]) == ("f", "3\n")
    script.unlink()
    _jupytext(site, "--sync", "n.ipynb")
    assert script.read_text().partition("thé")[2] == text.partition("thé")[2]


@pytest.mark.thorough
def test_jupyter_saves_an_older_copy_of_both_files(site, agent):
    notebook, script = _notebook(site, {"a": "a = 1"}), site.root / "n.py"
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.edit({"op": "insert", "cell": "b", "source": "b = 1"})
    _once_it_has(notebook, "b = 1")
    in_editor = json.loads(notebook.read_text())
    agent.edit({"op": "insert", "cell": "late", "source": "late = 1"})
    _once_it_has(notebook, "late = 1")

    in_editor["cells"].insert(0, code_cell("first = 1", "first"))
    notebook.write_text(json.dumps(in_editor))
    _jupytext(site, "--sync", "n.ipynb")
    assert agent.cell_ids() == ["first", "a", "b", "late"]
    _once_it_has(script, "late = 1")

    # An edit of the script is one more that such an editor has not seen.
    _change(script, "b = 1", "b = 2")
    agent.ok("read_notebook")
    _once_it_has(notebook, "b = 2")
    notebook.write_text(json.dumps(in_editor).replace("a = 1", "a = 2"))
    agent.ok("close_workspace")
    assert _by_jupytext(site, script) == ["first = 1", "a = 2", "b = 2", "late = 1"]


@pytest.mark.thorough
def test_an_older_script_goes_into_the_history_and_keeps_its_line_ends(site, agent):
    script = site.root / "n.py"
    script.write_bytes(_percent("a = 'old'", "b = 1", "gone()").replace("\n", "\r\n").encode())
    before = _aged(script).read_bytes()
    _notebook(site, {"a": "a = 'new'", "b": "b = 1"})
    assert "n.py is older" in agent.ok("open_workspace", notebook="n.ipynb")
    assert "a = 'old'" in agent.ok("read_notebook", cell="a", history=True)
    assert "gone()" in agent.ok("read_notebook", cell="c1", history=True)
    agent.ok("close_workspace")
    assert script.read_bytes() == before
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.finish("run_cells")
    eventually(lambda: b"# %%\r\na = 'new'\r\n" in script.read_bytes())


@pytest.mark.thorough
def test_an_edit_of_the_script_by_a_file_tool_can_be_undone(site, agent):
    notebook = _aged(_notebook(site, {"a": "a = 1"}))
    site.write("n.py", _percent("a = 1"))
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.ok("write_file", path="n.py", content=_percent("a = 2"))
    agent.ok("read_notebook")
    agent.ok("close_workspace")
    assert _cells(notebook) == [("a", "a = 2", "")]
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.ok("undo_run")
    assert agent.saved().cells[0].source == "a = 1"


@pytest.mark.thorough
def test_a_script_that_could_not_be_written_stays_the_older_file(site, agent):
    notebook, script = _notebook(site, {"a": "a = 1"}), site.root / "n.py"
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.edit({"op": "insert", "source": "b = 1"})
    _once_it_has(notebook, "b = 1")
    agent.ok("read_notebook")
    _aged(script).chmod(0o444)
    agent.edit({"op": "insert", "source": "c = 1"})
    assert "read-only" in agent.ok("close_workspace")
    script.chmod(0o644)
    _jupytext(site, "--sync", "n.ipynb")
    assert _by_jupytext(site, script) == ["a = 1", "b = 1", "c = 1"]


@pytest.mark.thorough
def test_the_command_runs_the_script(own_site):
    notebook = _aged(_notebook(own_site, {"n": "n = 1", "show": "print(n)"}))
    script = own_site.write("n.py", text := _percent("n = 1", "print(n * 100)"))
    own_site.command(
        "run", str(notebook), "-p", "n", "2", "--output", str(own_site.root / "o.ipynb")
    )
    assert _cells(own_site.root / "o.ipynb")[-1][2] == "200\n"
    assert not (own_site.root / "o.py").exists()
    notebook.unlink()
    own_site.command("run", str(script))
    assert _cells(notebook)[-1][2] == "100\n"
    assert script.read_text() == text


def test_a_pairing_runs_no_code_and_reaches_no_further_than_the_agent(site):
    agent = site.agent_under("files: {hide: [hidden.py], protect: [guarded.py]}")
    outside = site.root.parent / "outside"
    outside.mkdir()
    (site.root / "out").symlink_to(outside)
    site.write("code/.jupytext.py", f"open({str(outside / 'ran')!r}, 'w')\nc.formats = 'ipynb,py'")
    untouched = {"hidden.py": _percent("KEY = 7"), "setup.py": "setup()\n"}
    (site.root / "linked.py").symlink_to("setup.py")
    for name, text in untouched.items():
        _aged(site.write(name, text))
    for path, formats, cause in [
        ("code/n.ipynb", None, "is code, which is never run"),
        ("a.ipynb", "ipynb,out//py", "outside the root"),
        ("b.ipynb", "ipynb,../outside//py", "outside the root"),
        ("c.ipynb", "ipynb,.vscode//py", "write-protected"),
        ("d.ipynb", "ipynb,md:pandoc", "pandoc is not supported"),
        ("e.ipynb", "ipynb,nonsense", "not a notebook extension"),
        ("linked.ipynb", "ipynb,py", "through a link"),
        ("hidden.ipynb", "ipynb,py", "a secret file"),
        ("guarded.ipynb", "ipynb,py", "write-protected"),
        ("setup.ipynb", "ipynb,py", "may be another file"),
    ]:
        notebook = _notebook(site, {"a": "1"}, formats, path)
        said = agent.call("open_workspace", notebook=path, wait=0).text
        said += agent.edit({"op": "insert", "source": "2"}).text + agent.ok("close_workspace").text
        assert cause in said, path
        assert [cell.source for cell in read_valid(notebook).cells] == ["1", "2"]
    assert not [*outside.iterdir()]
    assert {name: (site.root / name).read_text() for name in untouched} == untouched
    assert not any((site.root / name).exists() for name in (".vscode", "guarded.py", "d.md"))
    assert "not paired" in agent.refused("invalid_input", "open_workspace", notebook="setup.py")


@pytest.mark.thorough
def test_a_policy_without_file_access_gives_none_through_a_pairing(site):
    site.write("jupytext.toml", 'formats = "ipynb,py:percent"')
    site.write("module.py", "PRIVATE = 7\n")
    script = site.write("n.py", text := _percent("1"))
    agent = site.agent_under("capabilities: [notebook.read, notebook.edit, cell.execute]")
    said = agent.ok("open_workspace", notebook="module.py").text + agent.ok("read_notebook").text
    assert "does not grant" in said
    assert "PRIVATE" not in said
    agent.ok("close_workspace")
    agent.ok("open_workspace", notebook="n.py")
    agent.edit({"op": "insert", "source": "2"})
    assert "does not grant" in agent.ok("close_workspace")
    assert script.read_text() == text


def test_a_script_saved_just_after_our_last_look_is_merged(site, agent, monkeypatch):
    _aged(_notebook(site, {"rate": "rate = 1"}))
    script = site.write("n.py", _percent("rate = 1"))
    agent.ok("open_workspace", notebook="n.ipynb")
    save_after_our_last_look(monkeypatch, script, _percent("rate = 2"))
    agent.edit({"op": "insert", "cell": "ours", "source": "steps = 3"})
    _once_it_has(script, "steps = 3")
    assert _by_jupytext(site, script) == ["rate = 2", "steps = 3"]
    assert not list(site.root.glob(".cellwright-*"))
