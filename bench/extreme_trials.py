"""The trials of extremes.py: at each limit, just past it, and at ten times it."""

import base64
import gzip
import io
import json
import os
import pickle
import socket
import zipfile
from collections import Counter
from functools import partial
from urllib.parse import urlsplit

from support.emulator.servers import JupyterServer
from support.harness import code_cell, notebook_json, until_file
from support.serving import TOKEN, Server

KB, MB = 1000, 1_000_000


def _around(limit):
    return (limit, "ok"), (limit + 1, "too_large"), (10 * limit, "too_large")


def sparse(bench, name, size):
    os.truncate(bench.site.write(name, b""), size)
    return name


def sources(bench):
    bench.connect()
    bench.ok("open_workspace")
    for size, outcome in _around(10 * MB):
        code = f"x = '{'a' * (size - 6)}'"
        bench.expect(f"A cell of {size:,} bytes", outcome, "run_code", code=code)
    edit = {"op": "insert", "source": "y = x + 1\n" * MB}
    bench.expect("A cell of a million lines, added", "ok", "edit_cells", edits=[edit])
    bench.expect("Its outline", "ok", "read_notebook")
    for size, outcome in _around(100 * KB):
        command = f"true {'a' * (size - 5)}"
        bench.expect(f"A command of {size:,} bytes", outcome, "run_shell", command=command)


def cells(bench):
    bench.connect()
    for number, outcome in _around(20_000):
        many = [code_cell(f"x{n} = {n}", f"c{n}") for n in range(number)]
        name = bench.site.write(f"n{number}.ipynb", notebook_json(many)).name
        bench.expect(f"Opening {number:,} cells", outcome, "open_workspace", notebook=name)
    bench.expect("Running one of 20,000", "ok", "run_cells", cells=["c19999"])
    bench.expect("Adding one more", "too_large", "run_code", code="1")
    bench.ok("close_workspace")
    bench.ok("open_workspace", workspace="empty")
    edits = [{"op": "insert", "source": "1"}]
    bench.expect("Adding 200,000 at once", "invalid_input", "edit_cells", edits=edits * 200_000)
    bench.expect("Adding 20,000 at once", "ok", "edit_cells", edits=edits * 20_000)


def notebook(bench):
    bench.connect(cap=2000 * MB)
    for size in (500 * MB + 1, 5000 * MB):
        name = sparse(bench, "over.ipynb", size)
        bench.expect(f"A notebook of {size:,} bytes", "too_large", "open_workspace", notebook=name)

    def picture():
        data = {"image/png": base64.b64encode(os.urandom(373_500)).decode()}
        return {"output_type": "display_data", "data": data, "metadata": {}}

    many = [code_cell("1", f"c{n}", outputs=[picture()]) for n in range(1000)]
    name = bench.site.write("full.ipynb", notebook_json(many)).name
    bench.expect("A notebook of 498 MB (cap: 2 GB)", "ok", "open_workspace", notebook=name)
    bench.expect("A cell in it", "ok", "run_code", code="1")
    bench.expect("Closing it", "ok", "close_workspace")


def output(bench):
    bench.connect()
    bench.ok("open_workspace")
    for size in (199, 2000):
        code = f"for _ in range({size * 10}): print('x' * 99_999)\nprint('the end')"
        bench.expect(f"{size:,} MB printed", "ok", "run_code", saying="the end", code=code)
    for size, saying in ((31, "x" * 50), (33, "32 MB"), (160, "32 MB")):
        code = f"display({{'text/plain': 'x' * {size * MB}}}, raw=True)"
        bench.expect(f"{size} MB displayed", "ok", "run_code", saying=saying, code=code)
    for side, saying in ((6300, "png"), (20_000, "too large")):
        code = f"import PIL.Image\nPIL.Image.new('1', ({side}, {side}))"
        label = f"An image of {side**2 / MB:.0f} million pixels"
        bench.expect(label, "ok", "run_code", saying=saying, code=code)


def requests(bench):
    bench.connect()
    bench.ok("open_workspace")
    for size, outcome in ((32 * MB - KB, "ok"), *_around(32 * MB)[1:]):
        label = f"A request with {size:,} bytes"
        bench.expect(label, outcome, "write_file", path="a.txt", content="a" * size)
    for size, outcome in _around(32 * MB):
        bench.ok("run_shell", command=f"printf old > b.txt; truncate -s {size} b.txt")
        label = f"Editing a file of {size:,} bytes"
        bench.expect(label, outcome, "edit_file", path="b.txt", old="old", new="new")
    bench.ok("run_shell", command=f"truncate -s {320 * MB} c.png")
    bench.expect("Reading an image of 320 MB", "too_large", "read_file", path="c.png")
    bench.expect("Searching those files", "ok", "search_files", pattern="absent")
    for pattern, outcome in (("a{19000}", "ok"), ("a{10000000}", "too_large")):
        bench.expect(f"The pattern `{pattern}`", outcome, "read_notebook", grep=pattern)


def queue(bench):
    bench.connect()
    bench.ok("open_workspace")
    folder = bench.ok("workspace_status").meta["folder"]
    bench.call("run_code", code=until_file("go"), wait=0)

    def submit(number):
        replies = (bench.call("run_code", code="1", scratch=True, wait=0) for _ in range(number))
        return ", ".join(Counter(reply.error or reply.status for reply in replies)), ""

    bench.measure("Queuing runs up to 1,000", "running", lambda: submit(999))
    bench.measure("9,000 more", "too_large", lambda: submit(9000))

    def wait():
        return bench.call("wait_for_run", wait=500).status, ""

    bench.measure("A wait of 500 s", "running", wait)
    bench.site.write(os.path.join(folder, "go"), "")
    bench.expect("Running the 1,000", "ok", "wait_for_run")


def policy(bench):
    bench.connect()
    for size, outcome in _around(MB):
        hosts = "".join(f"- h{n:07}.example.com\n" for n in range((size - 100) // 23))
        text = f"network_profile: ALLOWLIST\nnetwork_allow:\n{hosts}".ljust(size, "#")
        path, status = bench.site.write("policy.yaml", text), 0 if outcome == "ok" else 2
        saying = "over 1 MB" * bool(status)
        label = f"A policy of {size:,} bytes"
        bench.expect_of_command(label, status, "list", "--policy", path, saying=saying)


def questions(bench):
    bench.connect()
    bench.ok("open_workspace")
    for times, outcome in ((1, "waiting_human"), (10, "invalid_input")):
        options = [f"{n:03}".ljust(200 * times, "o") for n in range(20 * times)]
        label = f"A question of {2000 * times:,} characters, with {20 * times} options"
        question = {"question": "q" * 2000 * times, "options": options, "wait": 0}
        bench.expect(label, outcome, "ask_human", **question)
    (waiting,) = json.loads(bench.site.command("approve", "--json").stdout)
    for size, status in ((20 * KB, 2), (2 * KB + 1, 2), (2 * KB, 0)):
        words = "approve", waiting["id"], "--answer", "a" * size
        bench.expect_of_command(f"An answer of {size:,} bytes", status, *words)


def artifacts(bench):
    store = bench.site.root.with_name("store")
    (store / "many").mkdir(parents=True)
    for number in range(100_001):
        (store / f"many/{number}").touch()
    bench.connect("--stores", f"disk=file://{store}")
    bench.ok("open_workspace")
    source = "store://disk/many"
    bench.expect("Importing 100,001 objects", "too_large", "import_artifact", source=source)
    source = sparse(bench, "large.bin", 1100 * MB)
    bench.expect("An input of 1.1 GB", "ok", "import_artifact", source=source)
    bench.ok("run_code", code="print(len(open('large.bin', 'rb').read(9)))")
    bench.expect("Publishing with it", "ok", "publish_notebook", saying="over 100 MB")
    (bundle,) = bench.site.root.glob("bundles/*")
    receipt = bundle / "ro-crate-metadata.json"
    receipt.chmod(0o644)
    os.truncate(receipt, 640 * MB)
    bench.expect_of_command("A receipt of 640 MB", 1, "verify", bundle, saying="over 64 MB")
    bench.ok("run_shell", command="mkdir out; for n in $(seq 2000); do echo $n > out/$n; done")
    bench.expect("Exporting 2,000 files", "ok", "export_artifact", path="out")


def resources(bench):
    bench.connect()
    bench.ok("open_workspace", workspace="w")

    def read(size):
        bench.client.send(1, "resources/read", uri=f"artifact://w/latest/{size}.bin")
        parts = bench.client.receive()["result"]["contents"]
        return "record only" if len(parts) == 1 else "bytes", ""

    for size, outcome in _around(700 * KB):
        bench.ok("run_shell", command=f"head -c {size} /dev/urandom > {size}.bin")
        bench.ok("export_artifact", path=f"{size}.bin")
        given = "bytes" if outcome == "ok" else "record only"
        bench.measure(f"A resource of {size:,} bytes", given, partial(read, size))


def uploads(bench):
    server = bench.stack.enter_context(Server(bench.site, "--auth-token", TOKEN, is_cold=True))
    bench.connect()
    agent = server.agent(TOKEN)
    agent.finish("open_workspace", workspace="w")
    link = urlsplit(
        agent.finish("import_artifact", workspace="w", source="upload://a").meta["link"]
    )

    def upload(size, megabytes_sent):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            head = f"PUT {link.path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
            connection.sendall(head.encode())
            for _ in range(megabytes_sent):
                connection.sendall(bytes(MB))
            return connection.recv(100).split()[1].decode(), ""

    for size in (50_000 * MB + 1, 500_000 * MB):
        bench.measure(f"An upload of {size:,} bytes", "413", partial(upload, size, 0))
    bench.measure("An upload of 1.1 GB", "201", partial(upload, 1100 * MB, 1100))


def pickles(bench):
    bench.connect()
    bench.ok("open_workspace")
    folder = bench.ok("workspace_status").meta["folder"]
    nested = pickle.dumps([1])
    for _ in range(40):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("inner.pkl", nested)
        nested = buffer.getvalue()
    # One bytes object. Members of a gzip file are read as one stream.
    start = gzip.compress(b"\x80\x04\x8e" + (10_000 * MB).to_bytes(8, "little"))
    packed = start + gzip.compress(bytes(10 * MB)) * 1000 + gzip.compress(b".")
    trials = (
        ("40 archives deep", nested, "could not be searched"),
        ("that unpacks to 10 GB", packed, "could not read it all"),
    )
    for label, content, saying in trials:
        name = bench.site.write(os.path.join(folder, f"{len(content)}.pkl"), content).name
        bench.expect(f"A pickle {label}", "ok", "export_artifact", saying=saying, path=name)


def remote(bench):
    server = bench.stack.enter_context(JupyterServer(bench.site.root.with_name("jupyter")))
    bench.connect("--jupyter", f"lab={server.url}?token={server.token}")
    bench.ok("open_workspace", runtime="jupyter:lab")
    for size, outcome in ((8_900_000, "ok"), (9_100_000, "error")):
        code = f"x = '{'a' * (size - 6)}'"
        bench.expect(f"A remote cell of {size:,} bytes", outcome, "run_code", code=code)
    code = f"display({{'text/plain': 'x' * {90 * MB}}}, raw=True)"
    bench.expect("90 MB displayed there", "ok", "run_code", saying="9 MB", code=code)
    bench.ok("run_shell", command="truncate -s 100G huge; mkdir d; cd d; seq 10001 | xargs touch")
    label = "Copying back 10,001 files and one of 100 GB"
    bench.expect(label, "ok", "close_workspace", saying="Not copied back: huge")


def ten_times_the_usual(bench):
    for number in range(5000):
        bench.site.write(f"data/{number}.csv", f"n\n{number}\n")
    many = [
        code_cell(f"x{n} = x{n - 1} + 1\nx{n}" if n else "x0 = 0", f"c{n}") for n in range(1000)
    ]
    name = bench.site.write("long.ipynb", notebook_json(many)).name
    bench.connect()
    bench.ok("open_workspace", notebook=name)
    bench.expect("Running 1,000 cells that build on each other", "ok", "run_cells")
    bench.expect("Editing the first", "ok", "run_code", cell="c0", code="x0 = 1")
    bench.expect("Refreshing the rest", "ok", "run_cells", saying="1000")
    bench.expect("Publishing them", "ok", "publish_notebook")
    bench.expect("Importing 5,000 files", "ok", "import_artifact", source="data")
    code = "import pandas as pd\nframe = pd.DataFrame({'a': range(10**7), 'b': 0.5})\nframe"
    bench.expect("A table of 10 million rows", "ok", "run_code", code=code)
    code = "import matplotlib.pyplot as plt\nfor n in range(60): plt.plot([0, n]); plt.show()"
    bench.expect("60 plots in one cell", "ok", "run_code", code=code)


GROUPS = [
    *(sources, cells, notebook, output, requests, queue, policy, questions, artifacts),
    *(resources, uploads, pickles, remote, ten_times_the_usual),
]
