"""More trials of extremes.py: undo, sources, downloads, variants, widgets, viewers and backups."""

import os
from functools import partial

from extreme_trials import MB, sparse
from support.browser import PlainClient, one_time_link
from support.sandboxes import WITHOUT_WATCHER
from support.servers.web_server import WebServer

GB = 1000 * MB


class _Zeros:
    """A body that is never in memory as a whole."""

    def __init__(self, size):
        self._size = size

    def __len__(self):
        return self._size

    def pieces(self):
        return (bytes(min(MB, self._size - sent)) for sent in range(0, self._size, MB))


def _make_files(folder, number):
    folder.mkdir(parents=True, exist_ok=True)
    for name in map(str, range(number)):
        (folder / name).write_text(name)


def _connect_with_a_server(bench):
    server = bench.stack.enter_context(WebServer())
    allowed = f"network_profile: ALLOWLIST\nnetwork_allow: ['127.0.0.1:{server.port}']\n"
    bench.connect("--policy", bench.site.write("policy.yaml", allowed))
    return server, f"import os, urllib.request as web\nweb.urlopen('{server.url}').read()\n"


def undo(bench):
    bench.connect()
    bench.ok("open_workspace")
    for number in (1000, 10_000):
        _make_files(folder := bench.site.root / f"n{number}", number)
        label, command = f"Removing {number:,} files", f"rm -r {folder.name}"
        bench.expect(label, "ok", "run_shell", saying="deleted", command=command)
        bench.expect("Undoing that", "ok", "undo_run")
        assert len(os.listdir(folder)) == number
    for size, code in ((1100 * MB, "open('{}', 'w').close()"), (10 * GB, "os.remove('{}')")):
        path = bench.site.root / sparse(bench, f"{size}.bin", size)
        label = f"{'Removing' if 'remove' in code else 'Overwriting'} a file of {size:,} bytes"
        bench.expect(label, "ok", "run_code", code=f"import os; {code.format(path.name)}")
        bench.expect("Undoing that", "ok", "undo_run")
        assert path.stat().st_size == size
        path.unlink()
    for size in (10 * GB + 1, 100 * GB):
        code = f"open({sparse(bench, f'{size}.bin', size)!r}, 'w').close()"
        label = f"Overwriting a file of {size:,} bytes"
        bench.expect(label, "error", "run_code", saying="cellwright approve", code=code)


def no_watcher(bench):
    bench.site.prefix = WITHOUT_WATCHER
    bench.site.command("list")
    bench.connect()
    # With the folders and the notebook, that is just within the limit.
    _make_files(bench.site.root / "data", 9990)
    bench.ok("open_workspace", workspace="within")
    label, code = "A cell in a project of 10,000 files", "import os; os.remove('data/0')"
    bench.expect(label, "ok", "run_code", saying="deleted data/0", code=code)
    bench.expect("Undoing that", "ok", "undo_run")
    bench.ok("close_workspace")
    for number in (10_001, 100_000):
        _make_files(bench.site.root / "data", number)
        label, name = f"Opening in a project of {number:,} files", f"n{number}"
        bench.expect(label, "ok", "open_workspace", saying="over 10,000 files", workspace=name)
        bench.ok("close_workspace")


def source_cells(bench):
    _, asking = _connect_with_a_server(bench)
    bench.ok("open_workspace")
    for number, saying in ((2000, "is kept ("), (2001, "No snapshot"), (20_000, "No snapshot")):
        writing = f"with open(f'f{number}-{{n}}', 'w') as f: f.write(str(n))"
        code = f"for n in range({number}):\n    {writing}"
        label = f"A source that brings {number:,} files"
        bench.expect(label, "ok", "run_code", saying=saying, cell="get", code=asking + code)
    for size, saying in (
        (20 * GB, "No snapshot"),
        (2001 * MB, "No snapshot"),
        (1999 * MB, "is kept ("),
    ):
        code = f"with open('{size}.bin', 'wb') as f: f.truncate({size})"
        label = f"A source that brings {size:,} bytes"
        bench.expect(label, "ok", "run_code", saying=saying, cell="get", code=asking + code)
    bench.ok("run_code", code=f"os.path.getsize('{size}.bin')")
    (bench.site.root / f"{size}.bin").unlink()
    bench.expect("Replaying that", "ok", "run_cells", saying="Replayed", restart=True)


def downloads(bench):
    server, asking = _connect_with_a_server(bench)
    bench.ok("open_workspace", workspace="first")
    for size, outcome in ((1100 * MB, "ok"), (200 * GB + 1, "too_large"), (2000 * GB, "too_large")):
        server.files[f"/{size}"] = 200, {}, _Zeros(size)
        source = f"{server.url}/{size}"
        bench.expect(f"Downloading {size:,} bytes", outcome, "import_artifact", source=source)
    many = "for n in range({}): open(f'{{folder}}/{{n}}', 'w').close()"
    trials = (
        ("20,001 files", many.format(20_001), 0),
        ("200 GB", f"with open(f'{{folder}}/large', 'wb') as f: f.truncate({200 * GB})", 0),
        ("20,000 files", many.format(19_990), 19_990),
    )
    making = "folder = os.path.expanduser('~/cached'); os.makedirs(folder, exist_ok=True)\n"
    for what, code, kept in trials:
        bench.expect(f"A library downloads {what}", "ok", "run_code", code=asking + making + code)
        bench.ok("close_workspace")
        bench.ok("open_workspace", workspace=f"after-{what.split()[0].replace(',', '')}")
        counting = f"import os\n{making}print('Found', len(os.listdir(folder)), 'files')"
        label = "The next workspace's first cell"
        bench.expect(label, "ok", "run_code", saying=f"Found {kept} files", code=counting)


def variants(bench):
    bench.connect()
    bench.ok("run_code", code="n = 0")
    bench.ok("run_code", code="\n".join(f"m{i} = [n + {i}] * 100" for i in range(200)))
    for number, metrics in ((201, 20), (2000, 20), (200, 21), (200, 200), (200, 20)):
        asked = {"variants": [{"n": n} for n in range(number)]}
        asked["metrics"] = [f"m{i}" for i in range(metrics)]
        outcome = "ok" if (number, metrics) == (200, 20) else "invalid_input"
        bench.expect(
            f"{number:,} variants with {metrics} metrics", outcome, "run_variants", **asked
        )
    bench.ok("run_code", code="many, long = [n] * 10**7, str(n) * 10**8")
    asked = {"variants": [{"n": 1}], "metrics": ["many", "long"]}
    bench.expect("Metrics of 10 million items and of 100 MB", "ok", "run_variants", **asked)


def widgets(bench):
    bench.connect()
    bench.ok("run_code", code="import ipywidgets as w")
    for size in (6, 60):
        printing = f"for _ in range({size * 10 - 1}): print('x' * 99_999)"
        code = f"out = w.Output(); display(out)\nwith out:\n    {printing}\n    print('the end')"
        bench.expect(
            f"{size} MB in an Output widget", "ok", "run_code", saying="the end", code=code
        )
    for size, saying in ((7_900_000, "xxx"), (8_100_000, "not kept"), (80 * MB, "")):
        code = f"w.Textarea('x' * {size})"
        bench.expect(f"A widget of {size:,} bytes", "ok", "run_code", saying=saying, code=code)
    for number in (32, 320):
        code = f"kept = [w.Textarea(f'{{n:10}}' * 100_000) for n in range({number})]"
        bench.expect(f"{number} MB of widgets in a kernel", "ok", "run_code", code=code)
    bench.ok("run_cells", cells=["c1"], restart=True)
    for number in (2500, 25_000):
        code = f"for n in range({number}): display(w.IntProgress(n, max={number}))"
        bench.expect(f"{number:,} progress bars", "ok", "run_code", code=code)
    bench.expect("Saving and closing that notebook", "ok", "close_workspace")


def viewers(bench):
    bench.connect()
    bench.ok("open_workspace")
    top = f"/lab/{bench.ok('workspace_status').meta['manifest']['workspace_id']}"
    person = bench.stack.enter_context(PlainClient(one_time_link(bench.site)))
    headers = {"Authorization": f"token {person.csrf}", "Accept": "application/json"}

    def send(method, route, content=None, length=None, **query):
        sent = headers | ({"Content-Length": str(length)} if length else {})
        answer = person.request(
            method, f"{top}/{route}", params=query, content=content, headers=sent
        )
        return str(answer.status_code), answer.content[-200:].decode(errors="replace")

    for size in (20 * MB, 200 * MB):
        name = bench.site.write(f"{size}.csv", b"123456789\n" * (size // 10)).name
        viewing = partial(send, "GET", f"api/contents/{name}")
        bench.measure(f"Viewing a table of {size:,} bytes", "200", viewing)
    for size, status in ((50 * MB, "200"), (50 * MB + 1, "400"), (500 * MB, "400")):
        name = sparse(bench, f"{size}.png", size)
        viewing = partial(send, "GET", f"api/contents/{name}", format="base64")
        bench.measure(f"Viewing an image of {size:,} bytes", status, viewing)
    for number, saying in ((5000, '"remark":null'), (50_000, "Only the first 5,000")):
        _make_files(bench.site.root / f"n{number}", number)
        viewing = partial(send, "GET", f"api/contents/n{number}")
        bench.measure(f"Viewing a folder of {number:,} names", "200", viewing, saying)
    for size in (50 * GB + 1, 500 * GB):
        asking = partial(send, "GET", "api/upload", path="up.bin", size=size)
        bench.measure(f"Uploading {size:,} bytes on the page", "400", asking, "may have 50 GB")
    body = _Zeros(1100 * MB)
    sending = partial(send, "PUT", "api/upload", body.pieces(), len(body), path="up.bin")
    bench.measure("Uploading 1.1 GB on the page", "204", sending)


def encodings(bench):
    bench.connect()
    bench.ok("open_workspace")
    for size, outcome in ((32 * MB, "ok"), (320 * MB, "too_large")):
        text = "Málaga 1\r\n" * (size // 20 - 1) + "Cádiz 2\r\n"
        name = bench.site.write(f"{size}.txt", text.encode("utf-16")).name
        label = f"Searching {size // MB} MB of UTF-16"
        bench.expect(label, "ok", "search_files", saying="Cádiz 2", path=name, pattern="Cádiz")
        bench.expect("Editing it", outcome, "edit_file", path=name, old="Cádiz", new="Jaén")


def paired_scripts(bench):
    bench.connect()
    header = "# ---\n# jupyter:\n#   jupytext:\n#     formats: ipynb,py:percent\n# ---\n\n"
    cell = f"# %%\nx = '{'a' * 9987}'\n\n"
    for size, saying in ((20, "1,999 cells"), (200, "over the limit of 20 MB")):
        name = bench.site.write(f"n{size}.py", header + cell * (size * 100 - 1)).name
        label = f"Opening a paired script of {size} MB"
        bench.expect(label, "ok", "open_workspace", saying=saying, notebook=name)
        if size == 20:
            bench.expect("A cell in it", "ok", "run_code", code="1")
            bench.expect("Closing it", "ok", "close_workspace")


def superseded_outputs(bench):
    bench.connect()
    code = "import os; display({'text/html': os.urandom(5_000_000).hex()}, raw=True)"

    def rerun_and_collect():
        for number in range(100):
            bench.ok("run_code", cell=f"c{number % 5}", code=code)
        bench.site.command("gc")
        kept = sum(path.stat().st_size for path in (bench.site.home / "blobs").iterdir())
        # Each cell's present and latest earlier result, the history, and the latest runs' outputs.
        return "bounded" if kept <= (5 * 20 + 100 + 110) * MB else f"{kept:,} bytes", ""

    bench.measure("1 GB of superseded outputs", "bounded", rerun_and_collect)


def backups(bench):
    _make_files(bench.site.root / "data", 5000)
    bench.connect()
    bench.ok("open_workspace", inputs=["data", sparse(bench, "large.bin", 1100 * MB)])
    backup, other = (bench.site.root.with_name(name) for name in ("backup.zip", "other-home"))
    bench.expect_of_command("A backup of 1.1 GB and 5,000 inputs", 0, "backup", backup)
    try:
        bench.expect_of_command(
            "Restoring it in another home", 0, "restore", backup, "--home", other
        )
        bench.expect_of_command("Checking that store", 0, "doctor", "--home", other)
    finally:
        bench.site.command("shutdown", "--home", other)


GROUPS = [
    *(undo, no_watcher, source_cells, downloads, variants, widgets, viewers, encodings),
    *(paired_scripts, superseded_outputs, backups),
]
