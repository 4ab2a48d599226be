"""The registry: versions, lineage, exports, and the person's commands."""

import hashlib
import json
import os
import re
import sqlite3
import time
from contextlib import closing

import pytest
from mcp import MCPError
from support.harness import REPOSITORY, close, eventually


def artifact(reply):
    (only,) = reply.meta["artifacts"]
    return only


def artifacts(site, *arguments):
    return json.loads(site.command("artifacts", *arguments, "--json").stdout)


def export(agent, path, **arguments):
    return agent.ok("export_artifact", path=path, wait=50, **arguments)


@pytest.mark.quick
def test_an_output_carries_its_lineage_into_another_workspace(site):
    site.write("data/a é.csv", b"\xef\xbb\xbfx\r\n1\r\n")
    agent = site.agent()
    opened = agent.ok("open_workspace", workspace="first", inputs=["data"], wait=50)
    one = artifact(opened)
    assert re.fullmatch(r"artifact://first/\d{4}-\d\d-\d\d/data/a%20%C3%A9.csv", one["uri"])
    assert one["sha256"] == hashlib.sha256(b"\xef\xbb\xbfx\r\n1\r\n").hexdigest()
    assert artifact(agent.ok("import_artifact", source="data"))["uri"] == one["uri"]

    writers = {
        "plain": "open('plain.txt', 'w').write('p')",
        "quiet": "1",
        "indirect": "import pathlib; pathlib.Path('ind' + 'irect.txt').write_text('i')",
        "in_c": "import sqlite3; sqlite3.connect('in_c.txt').execute('create table t (a)')",
        "child": "!echo c > child.txt",
    }
    agent.edit(*({"op": "insert", "cell": c, "source": s} for c, s in writers.items()))
    revision = agent.ok("run_cells", wait=50).meta["revision"]
    site.write("data/a é.csv", "x\n2\n")
    two = artifact(agent.ok("import_artifact", source="data"))
    assert two["uri"] != one["uri"]
    agent.edit({"op": "update", "cell": "plain", "source": "2"})
    for cell in writers.keys() - {"quiet"}:
        lineage = artifact(export(agent, f"{cell}.txt"))["lineage"]
        assert (lineage["cell"], lineage["revision"]) == (cell, revision)
        assert lineage["inputs"] == [one["uri"]], "the version that it had then"
    assert lineage["notebook"] == "notebooks/first.ipynb"
    assert lineage["environment_hash"] == agent.resource("notebook://first")["environment_hash"]
    agent.run("open('s.txt', 'w').write('s')", scratch=True)
    agent.ok("run_shell", command="echo 1 > sh.txt")
    agent.ok("write_file", path="tool.txt", content="t")
    for path, by in [("s", "scratch code"), ("sh", "a shell command"), ("tool", "no cell")]:
        assert f"written by {by}" in export(agent, f"{path}.txt")
    close(agent)
    reply = export(agent, "plain.txt")
    assert "plain, which has been edited since" in reply
    output = artifact(reply)["uri"]

    site.write("data/a é.csv", "changed again")
    inputs = [output, one["uri"].replace("%20%C3%A9", " é")]
    agent.ok("open_workspace", workspace="second", inputs=inputs, wait=50)
    assert (agent.folder() / "data/a é.csv").read_bytes() == b"\xef\xbb\xbfx\r\n1\r\n"
    assert (agent.folder() / "plain.txt").stat().st_mode & 0o222 == 0
    agent.ok("import_artifact", source="artifact://first/latest/data/a é.csv", path="new/")
    assert (agent.folder() / "new/a é.csv").read_text() == "x\n2\n"
    agent.run("import os; os.chmod('plain.txt', 0o644); open('plain.txt', 'w').write('spoilt')")
    text, record = agent.portal.call(agent.client.read_resource, output).contents
    assert (text.text, text.mime_type) == ("p", "text/plain")
    assert json.loads(record.text)["lineage"]["cell"] == "plain"
    assert agent.portal.call(agent.client.read_resource, two["uri"]).contents[0].text == "x\n2\n"

    agent.run("open('big.bin', 'wb').write(bytes(3 << 20))", cell="last")
    last = artifact(export(agent, "big.bin"))["uri"]
    assert "artifacts get" in agent.resource(last)["content_left_out"]
    traced = artifacts(site, "trace", last)
    assert {item["uri"] for item in traced["made_from"]} == {output, one["uri"], two["uri"]}
    assert "read from data/a é.csv" in site.command("artifacts", "trace", last).stdout

    assert two["uri"] in agent.refused(
        "not_found", "import_artifact", source="artifact://first/1999-01-01/data/a é.csv"
    )
    agent.refused("invalid_input", "import_artifact", source="artifact://first")
    agent.refused("outside_root", "import_artifact", source=output, path="../out")
    with pytest.raises(MCPError, match="no artifact"):
        agent.resource("artifact://first/latest/none")


def test_an_export_loses_nothing_under_the_root(site):
    agent = site.agent_under("budget: {max_disk_bytes: 5MB}")
    agent.ok("open_workspace", in_place=False)
    code = "import os; os.makedirs('out/in'); [open(f, 'w').write(f) for f in {}]"
    agent.run(code.format(["out/a.txt", "out/in/b.txt", "out/.hidden"]))
    site.write("results/a.txt", "a person's work")
    reply = export(agent, "out/a.txt", save_to="results")
    kept = artifact(reply)["replaced"]
    assert f"replaced a different file, kept as {kept}" in reply
    assert (site.root / "results/a.txt").read_text() == "out/a.txt"
    site.command("artifacts", "get", kept, "back.txt")
    assert (site.root / "back.txt").read_text() == "a person's work"
    again = export(agent, "out/a.txt", save_to="results/a.txt")
    assert "replaced" not in again
    assert artifact(again)["uri"] == artifact(reply)["uri"]
    export(agent, "out", save_to="all")
    saved = sorted(str(p.relative_to(site.root)) for p in (site.root / "all").rglob("*.*"))
    assert saved == ["all/a.txt", "all/in/b.txt"]
    for target in ("back.txt", "back.txt/deeper/"):
        agent.refused("invalid_input", "export_artifact", path="out", save_to=target)

    # Too many to name each, and some with names that neither a URI nor JSON takes as they are.
    names = ["a#b?", "%41", "new\nline", os.fsdecode(b"latin-\xe9"), *"01234567"]
    agent.run(f"os.mkdir('odd'); [open('odd/' + n, 'w').write('new') for n in {names!a}]")
    for name in names:
        site.write(f"odd/{name}", "old")
    reply = export(agent, "odd", save_to="odd")
    kept = re.search(r"replaced 12 different files, kept below (\S+)\.", reply.text)[1]
    for one in (one for one in reply.meta["artifacts"] if "latin" not in one["uri"]):
        assert agent.portal.call(agent.client.read_resource, one["uri"]).contents[0].text == "new"
    agent.ok("import_artifact", source=f"{kept}/odd/", path="undo", wait=50)
    undone = {file.name: file.read_text() for file in (agent.folder() / "undo").iterdir()}
    assert undone == dict.fromkeys(names, "old")

    notebook = agent.ok("workspace_status").meta["manifest"]["notebook"]
    (site.root / "link.txt").symlink_to(site.write(".env", "A=1"))
    (site.root / "away").symlink_to(site.root.parent)
    for target in (".env", ".git/hooks/pre-commit", "link.txt", "policy-0.yaml", notebook):
        agent.refused("denied", "export_artifact", path="out/a.txt", save_to=target)
    for target in ("../x", "away/x", "~/x"):
        agent.refused("outside_root", "export_artifact", path="out/a.txt", save_to=target)
    assert (site.root / ".env").read_text() == "A=1"
    (agent.folder() / "leak").symlink_to(site.root / ".env")
    agent.refused("outside_root", "export_artifact", path="leak")
    agent.refused("not_found", "export_artifact", path="none.txt")

    # Each version fits the budget, and together they do not.
    (agent.folder() / "big").write_bytes(b"1" * 3_000_000)
    assert artifact(export(agent, "big")) == artifact(export(agent, "big"))
    (agent.folder() / "big").write_bytes(more := b"2" * 3_000_000)
    assert "artifacts remove" in agent.refused("budget_exceeded", "export_artifact", path="big")
    assert not (site.home / "artifacts" / hashlib.sha256(more).hexdigest()).exists()


def test_the_persons_commands_and_gc(own_site):
    site = own_site
    assert "No artifacts" in site.command("artifacts").stdout
    site.write("a.csv", "added")
    added = site.command("artifacts", "add", "a.csv", "--name", "sales/").stdout.strip()
    assert added == f"artifact://sales/{time.strftime('%F', time.gmtime())}/a.csv"
    theirs = artifacts(site, "add", "a.csv", "--name", "theirs/a.csv", "--owner", "other")["uri"]
    site.command("artifacts", "add", "a.csv", "--name", "sales/../x", expect=2)
    site.write("b.csv", "other bytes")
    assert "--force" in site.command("artifacts", "get", added, "b.csv", expect=2).stderr
    assert (site.root / "b.csv").read_text() == "other bytes"

    agent = site.agent_under("workspace_ttl: 3s")
    absent = agent.refused("not_found", "open_workspace", inputs=[theirs]).text
    nowhere = agent.refused("not_found", "open_workspace", inputs=[theirs + "x"]).text
    assert absent == nowhere.replace("a.csvx", "a.csv")
    site.write("used.csv", "used")
    agent.run("open('out.txt', 'w').write(open('used.csv').read() * 2)", inputs=["used.csv"])
    output = artifact(export(agent, "out.txt"))
    (used,) = output["lineage"]["inputs"]
    unused = artifact(agent.ok("import_artifact", source="b.csv"))["uri"]
    assert json.loads(site.command("gc", "--json").stdout)["versions"] == []
    eventually(lambda: "EXPIRED" in agent.ok("list_workspaces"))
    assert unused in site.command("gc", "--dry-run").stdout
    collected = json.loads(site.command("gc", "--json").stdout)
    assert (collected["versions"], collected["freed_bytes"]) == ([unused], len("other bytes"))
    assert {item["uri"] for item in artifacts(site)} == {added, theirs, used, output["uri"]}
    assert output["uri"] in site.command("artifacts", "remove", used, expect=2).stderr

    # The other owner's version has the same bytes, and a URI is never used twice.
    site.command("artifacts", "remove", added)
    assert "freed 0 B" in site.command("gc").stdout
    assert artifacts(site, "add", "b.csv", "--name", "sales/a.csv")["version"].endswith(".2")

    stored = site.home / "artifacts" / output["sha256"]
    stored.chmod(0o600)
    stored.write_text("usedUSED")
    assert "damaged" in site.command("artifacts", "get", output["uri"], expect=2).stderr
    assert not (site.root / "out.txt").exists()
    site.command("artifacts", "add", site.write("mend.txt", "usedused"))
    site.command("artifacts", "get", output["uri"])
    assert (site.root / "out.txt").read_text() == "usedused"


def rows_of(site, tables=None):
    with closing(sqlite3.connect(site.home / "store.db")) as store:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
        tables = tables or [name for (name,) in store.execute(listing)]
        return {table: store.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def test_a_store_from_before_the_registry_opens_whole_and_gains_versions(own_site):
    site, began = own_site, 1798268500
    files = site.home / "workspaces/old-e23dec/files"
    (files / "hr").mkdir(parents=True)
    for path, text in [("hr/pay.csv", "pay\n1\n"), ("rates.csv", "rate\n2\n"), ("out.txt", "o")]:
        (files / path).write_text(text)
    os.utime(files / "out.txt", (began + 9.9, began + 9.9))
    site.write("hr/pay.csv", "pay\n1\n")
    site.write("rates.csv", "changed since")
    dump = (
        (REPOSITORY / "tests/system/commands/format_3_store.sql")
        .read_text()
        .replace("/ROOT", str(site.root))
    )
    with closing(sqlite3.connect(site.home / "store.db", isolation_level=None)) as store:
        store.executescript(dump)
        unexpired = "UPDATE workspaces SET body = json_set(body, '$.expires', ?)"
        store.execute(unexpired, [time.time() + 3600])
    before = rows_of(site)
    assert "shell.execute: ls" in site.command("log", "old").stdout
    after = rows_of(site, list(before))
    for table in before.keys() - {"workspaces", "spending"}:
        assert set(before[table]) <= set(after[table]), table

    # The policy is newer than the inputs, and has to hold for them too.
    agent = site.agent_under("data: {classify: {hr: confidential}}")
    assert "13 written" in agent.ok("read_notebook", workspace="old", cell="write")
    output = artifact(export(agent, "out.txt", workspace="old"))
    assert (output["data_class"], output["lineage"]["cell"]) == ("confidential", "write")
    sources = artifacts(site, "trace", output["uri"])["made_from"]
    assert {source["path"]: source["sha256"] for source in sources} == {
        "hr/pay.csv": hashlib.sha256(b"pay\n1\n").hexdigest(),
        "rates.csv": hashlib.sha256(b"rate\n2\n").hexdigest(),
    }
    agent.ok("open_workspace", workspace="old", wait=50)
    assert "13 written" in agent.ok("run_cells", workspace="old", wait=50)
