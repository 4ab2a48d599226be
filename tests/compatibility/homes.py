"""Home folders as earlier versions left them, each with its project.

`python -m compatibility.homes` keeps one of today's format. One that is kept is never changed.
"""

import os
import re
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from support.harness import Site

KEPT = Path(__file__).with_name("kept")
SALES = "month,sales\nJänner,3\n二月,4\n"
CELLS = {
    "load": "import csv\nwith open('sales.csv', encoding='utf-8') as file:\n"
    "    rows = list(csv.DictReader(file))\nprint([row['month'] for row in rows])",
    "total": "total = sum(int(row['sales']) for row in rows)\n"
    "with open('total.txt', 'w') as file:\n    print('total', total, file=file)\ntotal",
    # Large enough for the blob store.
    "table": "display({'text/html': '<p>' + 'wide ' * 3300 + 'end</p>'}, raw=True)",
}
FETCH = """import collections, datetime, decimal, urllib.request
text = urllib.request.urlopen("http://127.0.0.1:PORT/price").read().decode()
prices = {datetime.date(2026, 1, 31): (decimal.Decimal(text), b"EUR")}
seen = collections.deque([text])
with open("price.txt", "w") as file:
    file.write(text)"""
PRICES = """import os
from rates.vat import VAT
print(prices, seen, float(open("price.txt").read()) * VAT, os.listdir("served"))"""
NOTES = "# Sales 📈"
QUESTION = "Keep February?"
_UNKEPT = (
    "run",
    "daemon.*",
    "*.lock",
    "*.port",
    "store.db*",
    "tmp",
    "environments",
    "rules.json",
    ".ipython",
    ".cache",
    "__pycache__",
)


def rows_of(home):
    """Each table's rows, as columns by name."""
    with closing(sqlite3.connect(home / "store.db")) as store:
        store.row_factory = sqlite3.Row
        tables = store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: [*map(dict, store.execute(f"SELECT * FROM {name}"))] for (name,) in tables}


def restore(kept, site):
    for name, place in (("home", site.home), ("project", site.root)):
        shutil.copytree(kept / name, place, dirs_exist_ok=True)
    dump = _replaced((kept / "store.sql").read_text(), _marks(site).items())
    if (records := site.home / "records.jsonl").exists():
        records.write_text(_replaced(records.read_text(), _marks(site).items()))
    with closing(sqlite3.connect(site.home / "store.db", isolation_level=None)) as store:
        store.executescript(f"PRAGMA journal_mode=WAL; {dump}")
        unexpired = "UPDATE workspaces SET body = json_set(body, '$.expires', ?)"
        store.execute(unexpired, [time.time() + 3600])


def _replaced(text, pairs):
    for old, new in pairs:
        text = text.replace(old, new)
    return text


def _marks(site):
    return {"/ROOT": str(site.root), "/HOME": str(site.home), "/PYTHON": sys.prefix}


def _work(site):
    """The first formats are from before questions and publishing."""
    site.write("sales.csv", SALES)
    agent = site.agent()
    tools = {tool.name for tool in agent.tools()}
    agent.ok("open_workspace", workspace="sales", inputs=["sales.csv"], task="kept", wait=50)
    agent.edit({"op": "insert", "cell": "notes", "kind": "markdown", "source": NOTES})
    for cell, code in CELLS.items():
        agent.run(code, cell=cell, request_id=cell)
    if "publish_notebook" in tools:
        assert agent.finish("publish_notebook", wait=50).status == "ok"
        site.command("token", "sales")
        agent.call("ask_human", question=QUESTION, options=["yes", "no"], wait=0)
    agent.call("run_code", code="rows[2]", cell="failed", wait=50)
    agent.leave()
    if "undo_run" in tools:
        site.write("notes.txt", NOTES)
        in_project = site.agent()
        in_project.ok("open_workspace", workspace="tidying", wait=50)
        in_project.run("import os; os.remove('notes.txt')", scratch=True)
        in_project.leave()
        _publish_with_a_source(site)
    site.command("shutdown")


def _publish_with_a_source(site):
    """A bundle with all that format 2 has added: a snapshot, a local module and a listing."""
    site.write("rates/vat.py", "VAT = 2")
    site.write("served/price", "20.5")
    handler = partial(SimpleHTTPRequestHandler, directory=site.root / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        agent = site.agent_under("network_profile: FULL_NETWORK")
        agent.ok("open_workspace", workspace="prices", wait=50)
        agent.run(FETCH.replace("PORT", str(server.server_port)), cell="fetch")
        server.shutdown()
    agent.run(PRICES, cell="total")
    assert agent.finish("publish_notebook", wait=50).status == "ok"
    agent.leave()


def _keep(site):
    with closing(sqlite3.connect(site.home / "store.db")) as store:
        (version,) = store.execute("PRAGMA user_version").fetchone()
        dump = "\n".join([*store.iterdump(), f"PRAGMA user_version = {version};\n"])
    paths = [(path, mark) for mark, path in _marks(site).items()]
    kept = KEPT / f"format-{version}"
    kept.mkdir(parents=True)
    (kept / "store.sql").write_text(_replaced(dump, paths))
    shutil.copytree(site.home, kept / "home", ignore=shutil.ignore_patterns(*_UNKEPT))
    shutil.copytree(site.root, kept / "project")
    for path in (kept / "home/records.jsonl", *kept.glob("home/workspaces/*/changes/**/*.json*")):
        path.write_text(_replaced(path.read_text(), paths))
    ours = re.compile("|".join(map(re.escape, [*_marks(site).values(), sys.base_prefix + "/"])))
    for path in filter(Path.is_file, kept.rglob("*")):
        if found := ours.search(os.fsdecode(path.read_bytes())):
            print(f"Take {found[0]} out of {path} before you commit it.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder, "home"), Path(folder, "project"))
        site.root.mkdir()
        # The store would record the user's home and proxy.
        site.env = {"PATH": os.defpath, "HOME": str(site.home)}
        _work(site)
        _keep(site)
