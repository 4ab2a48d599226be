"""How long a trivial cell waits while another workspace of the same daemon does heavy work."""

import asyncio
import json
import multiprocessing
import os
import time
from pathlib import Path

from measuring import verdict
from subjects import Cellwright, write_notebook

MOST_SECONDS = 0.25
PAUSE_SECONDS = 0.02
# For the save that follows a change.
AFTERMATH_SECONDS = 1.5
MB = 1_000_000
HTML = "from IPython.display import HTML; HTML('<p>a few words</p>' * 1_600_000)"
TABLE = "display({'application/json': [[n, n / 7] for n in range(900_000)]}, raw=True)"
IMAGE = """import io, os, PIL.Image, IPython.display
PIL.Image.frombytes('L', (5000, 4000), os.urandom(20_000_000)).save(file := io.BytesIO(), 'PNG')
IPython.display.Image(file.getvalue())"""
FLOOD = "for n in range(100): print(f'line {n} of a flood\\n' * 50_000)"
DISPLAYS = "for n in range(10_000): display(n)"
READ_ALL = "import glob; len([open(name).read() for name in glob.glob('many/*')])"
WRITE_MANY = "import os; os.mkdir('made')\nfor n in range(3000): open(f'made/{n}', 'w').write('x')"


def write_files(work):
    write_notebook(work / "pictures.ipynb", 1500, images=True)
    cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [{**cell, "id": f"c{n}", "source": f"x{n} = {n}"} for n in range(19_990)]
    fields = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    (work / "long.ipynb").write_text(json.dumps(fields, indent=1))
    (work / "large.txt").write_text("a line of ordinary text\n" * 1_250_000 + "the end\n")
    (work / "large.bin").write_bytes(os.urandom(300 * MB))
    (work / "many").mkdir()
    for number in range(3000):
        (work / "many" / f"{number}.txt").write_text(f"file {number}\n" * 100)


def heavy_work(work):
    """Each step's name, tool and arguments. A step with no name prepares those after it."""

    def saved_by_an_editor(name):
        path = work / name
        path.write_bytes(path.read_bytes().replace(b" = 7", b" = 77", 1))

    insert = {"op": "insert", "source": "y = 1"}
    for title, name in (("100 MB notebook", "pictures.ipynb"), ("20,000 cells", "long.ipynb")):
        yield f"{title}: open", "open_workspace", {"notebook": name}
        yield f"{title}: run a cell and save", "run_code", {"code": "1"}
        saved_by_an_editor(name)
        yield f"{title}: merge an editor's save", "read_notebook", {}
        yield f"{title}: search", "read_notebook", {"grep": "absent"}
        yield f"{title}: close", "close_workspace", {}
        yield f"{title}: resume", "open_workspace", {"notebook": name}
        yield None, "close_workspace", {}
    yield None, "open_workspace", {"workspace": "added"}
    yield "Add 20,000 cells", "edit_cells", {"edits": [insert] * 20_000}
    yield None, "open_workspace", {"workspace": "source"}
    yield "Run a cell of 10 MB", "run_code", {"code": f"x = '{'a' * (10 * MB - 10)}'"}
    yield None, "open_workspace", {"workspace": "outputs"}
    yield "Display 30 MB of HTML", "run_code", {"code": HTML}
    yield "Display 30 MB of JSON", "run_code", {"code": TABLE}
    yield "Display an image of 20 MB", "run_code", {"code": IMAGE}
    yield "Print 100 MB", "run_code", {"code": FLOOD}
    yield "Display 10,000 values", "run_code", {"code": DISPLAYS}
    yield "Search those outputs", "read_notebook", {"grep": "absent"}
    yield "Close with those outputs", "close_workspace", {}
    yield None, "open_workspace", {"workspace": "files"}
    yield "Write a file of 30 MB", "write_file", {"path": "new.txt", "content": "text\n" * 5 * MB}
    yield "Edit a file of 30 MB", "edit_file", {"path": "large.txt", "old": "the end", "new": "fin"}
    yield "Read its end", "read_file", {"path": "large.txt", "offset": 1_249_990}
    yield "Search 3,000 files and 60 MB", "search_files", {"pattern": "absent"}
    yield "Write 3,000 files in a cell", "run_code", {"code": WRITE_MANY}
    yield "Undo that", "undo_run", {}
    yield None, "open_workspace", {"workspace": "private", "in_place": False}
    yield "Import 3,000 files", "import_artifact", {"source": "many"}
    yield "Import 300 MB", "import_artifact", {"source": "large.bin"}
    yield "Read them in a cell", "run_code", {"code": READ_ALL}
    yield None, "run_code", {"code": "print('a line\\n' * 1_000_000)"}
    yield "Publish, with 7 MB printed", "publish_notebook", {}
    yield "Close that", "close_workspace", {}


def clocks(daemon):
    """The time, and the CPU time of the daemon's first thread, which runs its event loop."""
    return time.perf_counter(), int(Path(f"/proc/{daemon}/schedstat").read_text().split()[0]) / 1e9


async def run_trivial_cells(work, pipe):
    """Answers each message with the worst wait since the last, and the most CPU time in one."""
    async with Cellwright(work) as ours:
        await ours.call("open_workspace", workspace="neighbour", in_place=False)
        daemon, worst = ours.daemon_pid, [0, 0]
        while True:
            before = clocks(daemon)
            await ours.call("run_code", code="1", cell="trivial")
            after = clocks(daemon)
            worst = [max(most, b - a) for most, a, b in zip(worst, before, after, strict=True)]
            if await asyncio.to_thread(pipe.poll, PAUSE_SECONDS):
                if not pipe.recv():
                    return
                pipe.send(worst)
                worst = [0, 0]


def neighbour(work, pipe):
    asyncio.run(run_trivial_cells(work, pipe))


async def measure_neighbours(work):
    (work := work / "neighbours").mkdir()
    write_files(work)
    # A process of its own, as this one is busy with large requests.
    context = multiprocessing.get_context("spawn")
    pipe, its_end = context.Pipe()
    (process := context.Process(target=neighbour, args=(work, its_end), daemon=True)).start()
    its_end.close()

    async def worst():
        pipe.send(True)
        return await asyncio.to_thread(pipe.recv)

    async def row(name):
        await asyncio.sleep(AFTERMATH_SECONDS)
        wait, busy = await worst()
        return [name, f"{busy:.2f}", f"{wait:.2f}", verdict(wait, MOST_SECONDS)]

    try:
        await worst()
        rows = [await row("Nothing")]
        async with Cellwright(work) as ours:
            for name, tool, arguments in heavy_work(work):
                await worst()
                named = {} if tool == "open_workspace" else {"workspace": ours.meta["workspace"]}
                await ours.call(tool, **named, **arguments)
                rows += [measured] if (measured := await row(name))[0] else []
    finally:
        pipe.send(False)
        await asyncio.to_thread(process.join)
        await asyncio.to_thread(Cellwright(work).shut_down)
    return [["Beside a trivial cell", "Event loop's CPU, s", "Worst wait, s", "Target"], *rows]
