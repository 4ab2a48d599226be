"""What was offered still is, and what was stored still opens."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from compatibility import homes, interface
from support.harness import REPOSITORY, read_valid

from cellwright.store.cache import CacheEntry
from cellwright.store.store import Store


def test_nothing_has_left_the_public_interface(agent):
    promised = interface.promised()
    assert "tool run_code: requires code" in promised
    assert interface.breaches(promised, interface.current(agent)) == []


@pytest.mark.parametrize(
    ("taken", "added", "breach"),
    [
        ("tool run_code.scratch: boolean", "tool run_code.scratch: string", "Gone"),
        ("cellwright run: takes --output", "cellwright run: takes --out", "Gone"),
        ("error: too_large", "error: too_big", "Gone"),
        ("limit CELLS: at least 20000", "limit CELLS: at least 19999", "Lowered"),
        (None, "tool run_code: requires cell", "New demand"),
        ("limit CELLS: at least 20000", "limit CELLS: at least 30000", None),
        ("tool run_code: requires code", "tool run_code.language: string", None),
        (None, "tool translate: requires code", None),
    ],
)
def test_the_snapshot_tells_a_breach_from_an_addition(taken, added, breach):
    promised = interface.promised()
    found = interface.breaches(promised, promised - {taken} | {added})
    assert [line.partition(":")[0] for line in found] == [breach] * bool(breach)


def is_within(old, new):
    """Records may gain fields, and tables columns."""
    if isinstance(old, str) and isinstance(new, str) and old != new and old[:1] == new[:1] == "{":
        old, new = json.loads(old), json.loads(new)
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return old == new


@pytest.mark.parametrize("kept", sorted(homes.KEPT.glob("format-*")), ids=lambda path: path.name)
def test_a_kept_home_opens_whole_and_works(own_site, kept):
    site = own_site
    homes.restore(kept, site)
    before = homes.rows_of(site.home)
    notebook = read_valid(site.root / "notebooks/sales.ipynb")

    assert len(json.loads(site.command("log", "--json").stdout)) == len(before["events"])
    after = homes.rows_of(site.home)
    for table, rows in before.items():
        assert [row for row in rows if not any(is_within(row, new) for new in after[table])] == []

    agent = site.agent()
    assert agent.ok("workspace_status", workspace="sales").meta["manifest"]["task_id"] == "kept"
    shown = {"load": "['Jänner', '二月']", "failed": "IndexError", "notes": homes.NOTES}
    for cell, text in shown.items():
        assert text in agent.ok("read_notebook", cell=cell)
    assert "wide end" in agent.ok("read_notebook", cell="table", grep="end")
    assert "total 7" in agent.ok("read_file", path="total.txt")
    repeat = agent.run(homes.CELLS["load"], cell="load", request_id="load", workspace="sales")
    assert repeat.meta["run"] == "r2"
    if "artifacts" in before:
        site.command("artifacts", "get", "artifact://sales/latest/total.txt", "copy.txt")
        assert (site.root / "copy.txt").read_text() == "total 7\n"
        assert len(json.loads(site.command("token", "--list", "--json").stdout)) == 1
        assert homes.QUESTION in site.command("approve").stdout

    if "file_changes" in before:
        site.command("undo", "--workspace", "tidying")
        assert (site.root / "notes.txt").read_text() == homes.NOTES

    # With no file to read in, everything in the new one comes from the store.
    (site.root / "notebooks/sales.ipynb").unlink()
    agent.ok("open_workspace", workspace="sales", wait=50)
    written = agent.saved()
    assert written.cells == notebook.cells
    agent.ok("open_workspace", workspace="sales", wait=50)
    agent.ok("run_cells", cells=list(homes.CELLS), wait=50)
    assert agent.value("total") == "7"


def test_a_cache_entry_of_format_7_keeps_its_trust_scope(own_site):
    site = own_site
    homes.restore(homes.KEPT / "format-7", site)
    entry = CacheEntry(
        "id", "local", "hash", "sales", "ours", "env", {"x": None}, 2, 3, "a", 4, "b"
    )
    body = json.dumps(vars(entry)).replace('"trust_scope"', '"circle"')
    with closing(sqlite3.connect(site.home / "store.db", isolation_level=None)) as store:
        store.execute("INSERT INTO cache VALUES ('id', 'local', 'hash', 0, 7, ?)", [body])
    with closing(Store(site.home)) as migrated:
        assert migrated.cache.for_source("local", "hash") == [entry]
    shutil.rmtree(site.home)


def test_a_home_of_the_present_format_is_kept():
    formats = len(list(REPOSITORY.glob("src/cellwright/store/migrations/*.sql")))
    assert (homes.KEPT / f"format-{formats}").exists(), (
        "Run `python -m compatibility.homes` in tests"
    )


@pytest.mark.parametrize(("number", "home", "name"), [(1, 7, "sales"), (2, 8, "prices")])
def test_a_kept_bundle_verifies(site, number, home, name):
    (kept,) = homes.KEPT.glob(f"format-{home}/project/bundles/{name}-*")
    assert f"cellwright-bundle-{number}" in (kept / "ro-crate-metadata.json").read_text()
    bundle = shutil.copytree(kept, site.root / "bundle")
    assert json.loads(site.command("verify", bundle, "--json").stdout)["verdict"] == "REPRODUCIBLE"


def test_a_newer_versions_home_is_refused_with_every_file_untouched(own_site, tmp_path):
    """Its daemon was killed, so its last changes are still in the store's log."""
    site = own_site
    homes.restore(homes.KEPT / "format-7", site)
    (site.home / "blobs/unknown-to-this-version").write_text("precious")
    with closing(sqlite3.connect(site.home / "store.db", isolation_level=None)) as store:
        store.executescript("DROP TABLE outputs; PRAGMA user_version = 999")
        shutil.copytree(site.home, tmp_path / "killed")
    shutil.rmtree(site.home)
    (tmp_path / "killed").rename(site.home)

    def files():
        found = [*site.home.glob("store.db*"), *site.home.glob("*/**/*"), *site.root.rglob("*")]
        # SQLite's index of the log is rebuilt by whoever reads it.
        kept = [path for path in found if path.is_file() and not path.name.endswith("-shm")]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in kept}

    before = files()
    assert site.home / "store.db-wal" in before
    for command in (["mcp"], ["serve", "--port", "0", "--auth", "none"]):
        refusal = site.command(*command, expect=2, input="").stderr
        assert "has format 999" in refusal
        assert "upgrade Cellwright" in refusal
    assert files() == before
    shutil.rmtree(site.home)
