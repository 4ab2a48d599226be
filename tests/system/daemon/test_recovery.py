"""A store that is emptied, damaged or replaced, and the ways back."""

import json
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest
from compatibility import homes
from support.harness import eventually, is_alive, read_valid
from support.policies import set_secret

LARGE_OUTPUT = "from IPython.display import HTML\nHTML('{}' * 20_000 + ' the end')"


def _kept_files(home):
    tops = [home / name for name in ("blobs", "artifacts", "workspaces")]
    return {path for top in tops for path in top.rglob("*") if path.is_file()}


def _finding(site, expect=0):
    findings = json.loads(site.command("doctor", "--json", expect=expect).stdout)
    return next(finding for finding in findings if finding["check"] == "store")


def _zero_the_page_with(path, text):
    content = bytearray(path.read_bytes())
    assert text in content
    while (found := content.find(text)) >= 0:
        start = found - found % 4096
        content[start : start + 4096] = bytes(4096)
    path.write_bytes(content)


def test_a_new_store_deletes_nothing_that_the_lost_one_needs(own_site, tmp_path):
    site, store = own_site, own_site.home / "store.db"
    agent = site.agent()
    agent.finish("open_workspace", workspace="old", in_place=False)
    agent.run("open('model.bin', 'w').write('weights')\n" + LARGE_OUTPUT.format("a"), cell="big")
    uri = site.command("artifacts", "add", site.write("total.csv", "7")).stdout.strip()
    site.command("shutdown")
    before, good = _kept_files(site.home), shutil.copy(store, tmp_path / "good.db")
    store.write_bytes(b"")

    # The new store comes to use the same blob, and then to need it no more.
    agent.run(LARGE_OUTPUT.format("a"))
    agent.run("1", cell="c1")
    site.command("shutdown")
    assert "gc --unclaimed" in site.command("gc").stdout
    assert _finding(site)["level"] == "note"
    assert before <= _kept_files(site.home)

    site.command("restore", good)
    assert "the end" in agent.ok("read_notebook", workspace="old", cell="big")
    site.command("artifacts", "get", uri, tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text() == "7"
    # What is unclaimed now is only what the store in between made.
    assert json.loads(site.command("gc", "--unclaimed", "--json").stdout)["unclaimed_files"]
    assert _finding(site)["level"] == "ok"
    assert before <= _kept_files(site.home)


@pytest.mark.parametrize("table", ["cells", "outputs", "events", "header", "blob"])
@pytest.mark.thorough_on("events", "header", "blob")
def test_damage_is_named_and_the_notebook_comes_back_whole(own_site, table):
    site, store = own_site, own_site.home / "store.db"
    agent = site.agent()
    # Rows of 2 KB, so that a page holds few.
    sources = [f"print('out' + 'put{n}' + '.' * 2000)  # {'.' * 2000} cell{n}" for n in range(6)]
    sources.append(LARGE_OUTPUT.format("a"))
    agent.finish("open_workspace", workspace="sales")
    agent.edit(*({"op": "insert", "source": source} for source in sources))
    agent.finish("run_cells", wait=50)
    site.command("shutdown")
    path = site.root / "notebooks/sales.ipynb"
    saved = read_valid(path).cells
    if table == "blob":
        next((site.home / "blobs").iterdir()).unlink()
    else:
        marks = {
            "cells": b'cell3", "',
            "outputs": b"output3",
            "events": b"cell.inserted",
            "header": b"SQLite format 3",
        }
        _zero_the_page_with(store, marks[table])

    problem = _finding(site, expect=1)
    assert problem["level"] == "problem"
    assert "cellwright recover" in problem["message"]
    if table == "cells":
        refusal = agent.refused("runtime_unavailable", "read_notebook", workspace="sales")
        assert "store is damaged" in refusal
    assert "store is damaged" in site.command("backup", site.root.parent / "b.zip", expect=2).stderr
    site.command("shutdown")
    eventually(lambda: not is_alive(site.daemon_pid))
    assert read_valid(path).cells == saved

    site.command("recover")
    assert _finding(site)["level"] != "problem"
    agent.finish("open_workspace", workspace="sales")
    agent.run("'after'")
    for now, then in zip(agent.saved().cells[:-1], saved, strict=True):
        assert (now.id, now.source, now.outputs) == (then.id, then.source, then.outputs)
    assert list(site.home.glob("replaced/*/store.db"))


def test_recover_finds_the_files_of_a_lost_store(own_site):
    site = own_site
    agent = site.agent()
    agent.finish("open_workspace", workspace="model", in_place=False)
    agent.ok("write_file", path="draft.txt", content="the only copy")
    uri = agent.finish("export_artifact", path="draft.txt").meta["artifacts"][0]["uri"]
    (site.home / "store.db").unlink()

    assert "closed and local: model" in site.command("recover").stdout
    agent = site.agent()
    agent.finish("open_workspace", workspace="model")
    assert "the only copy" in agent.ok("read_file", path="draft.txt")
    agent.finish("import_artifact", source=uri, path="again.txt")
    assert "the only copy" in agent.ok("read_file", path="again.txt")


def _artifacts(site):
    return json.loads(site.command("artifacts", "--json").stdout)


@pytest.mark.parametrize("loss", ["deleted", "used since", "artifacts", "workspaces"])
@pytest.mark.thorough
def test_artifacts_and_workspaces_are_rebuilt_from_the_home(own_site, loss):
    site, store = own_site, own_site.home / "store.db"
    # So many that a lineage has them in a list of its own.
    inputs = [site.write(f"{name}.txt", "7").name for name in ("rate", *range(20))]
    agent = site.agent()
    agent.finish("open_workspace", workspace="model", inputs=inputs)
    agent.run("open('model.bin', 'w').write('weights')\n" + LARGE_OUTPUT.format("a"), cell="big")
    first = agent.finish("export_artifact", path="model.bin").meta["artifacts"][0]["uri"]
    agent.run("open('model.bin', 'w').write('better weights')", scratch=True)
    agent.finish("export_artifact", path="model.bin")
    site.command("artifacts", "add", site.write("pay.csv", "9"), "--class", "restricted")
    before = _artifacts(site)
    site.command("shutdown")
    if loss in ("deleted", "used since"):
        for path in site.home.glob("store.db*"):
            path.unlink()
    else:
        _zero_the_page_with(store, b'"media_type"' if loss == "artifacts" else b'"notebook_id"')
    name, latest = "model", "better weights"
    if loss == "used since":
        name, latest = "model-2", "newer"
        agent.finish("open_workspace", workspace="model", notebook="other.ipynb", in_place=False)
        agent.ok("write_file", workspace="model", path="model.bin", content=latest)
        agent.finish("export_artifact", workspace="model", path="model.bin")
        site.command("gc")
        before += _artifacts(site)

    assert "Brought back" in site.command("recover").stdout
    assert "nothing was changed" in site.command("recover").stdout
    site.command("gc", "--unclaimed")
    assert _artifacts(site) == before
    for uri, text in (first, "weights"), ("artifact://model/latest/model.bin", latest):
        site.command("artifacts", "get", uri, "got", "--force")
        assert (site.root / "got").read_text() == text
    again = site.command("artifacts", "add", site.write("copy.csv", "9"), "--json").stdout
    assert json.loads(again)["data_class"] == "restricted"
    agent = site.agent()
    agent.finish("open_workspace", workspace=name)
    assert "the end" in agent.ok("read_notebook", cell="big")
    assert agent.value("open('model.bin').read(), open('rate.txt').read()") == "better weights 7"
    assert "rate.txt is" in agent.refused("denied", "write_file", path="rate.txt", content="8")


def test_shutdown_ends_the_kernels_of_a_store_that_breaks_while_they_run(own_site):
    agent = own_site.agent()
    agent.run("1")
    kernel = agent.host_pid()
    own_site.kill_daemon()
    for log in own_site.home.glob("store.db-*"):
        log.unlink()
    (own_site.home / "store.db").write_bytes(b"no database" * 1000)
    assert "cellwright recover" in own_site.command("list", expect=2).stderr
    assert "store is damaged" in own_site.command("shutdown").stdout
    eventually(lambda: not is_alive(kernel))


def test_a_backup_of_a_running_home_opens_elsewhere(own_site, elsewhere, tmp_path):
    site, backup = own_site, tmp_path / "home.zip"
    site.write("outside.txt", "not the workspace's")
    set_secret(site, "API_KEY", "a-secret-of-some-length")
    agent = site.agent()
    agent.finish("open_workspace", workspace="model", in_place=False)
    making = f"import os\nos.symlink({str(site.root)!r}, 'link')\nopen('é 100%', 'w').write('7')\n"
    agent.run(making + LARGE_OUTPUT.format("a"), cell="big")
    assert "outside your projects" in site.command("backup", "home.zip", expect=2).stderr
    (other := tmp_path / "thesis.zip").write_text("years of work")
    assert "is no backup" in site.command("backup", other, expect=2).stderr
    for _ in range(2):
        site.command("backup", backup)
    assert backup.stat().st_mode & 0o777 == 0o600
    assert not [name for name in zipfile.ZipFile(backup).namelist() if "outside" in name]
    site.command("shutdown")

    elsewhere.flags += ["--root", str(site.root)]
    whole = backup.read_bytes()
    for broken in (whole[:-30], whole.replace(b"aaaa", b"aaab", 1), b"", b"PK"):
        other.write_bytes(broken)
        assert "nothing was changed" in elsewhere.command("restore", other, expect=2).stderr
    assert os.listdir(elsewhere.home) == []
    elsewhere.command("restore", backup)
    there = elsewhere.agent()
    there.finish("open_workspace", workspace="model")
    assert "the end" in there.ok("read_notebook", cell="big")
    assert there.value("open('é 100%').read(), __import__('os').path.islink('link')") == "7 True"
    assert "API_KEY" in elsewhere.command("secret").stdout


def test_a_migration_leaves_a_backup_that_can_be_put_back(own_site):
    homes.restore(homes.KEPT / "format-7", own_site)
    listed = own_site.command("list", "--json").stdout
    backup = own_site.home / "backups/store-format-7.db"
    with closing(sqlite3.connect(backup)) as store:
        assert store.execute("PRAGMA user_version").fetchone() == (7,)
    own_site.command("restore", backup)
    again = own_site.command("list", "--json").stdout
    names = [[one["workspace"] for one in json.loads(text)] for text in (listed, again)]
    assert names[0] == names[1] != []
