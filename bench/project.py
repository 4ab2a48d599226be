"""What work in the project costs: a cell beside the last release's, imports, and a large root."""

import asyncio
import statistics
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from measuring import interleaved, quiet, verdict
from subjects import Cellwright

REPOSITORY = Path(__file__).parent.parent
sys.path.append(str(REPOSITORY / "tests"))
from support.sandboxes import WITHOUT_WATCHER  # noqa: E402

# The last commit with no file watcher.
RELEASE = "8e8a9da"
FILES = 200_000
IMPORTS = """import time
began = time.perf_counter()
import pandas, sklearn.ensemble, sklearn.linear_model
print('took', time.perf_counter() - began)"""
READS = "int(open('data/0/0.txt').read()) + 1"


def subject_in(folder, **options):
    """Each has a home, and so a daemon, of its own."""
    (folder / "root").mkdir(parents=True)
    return Cellwright(folder / "root", **options)


def release_in(folder):
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=REPOSITORY)
    (folder / "code").mkdir(parents=True)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder / "code", check=True)
    return subject_in(folder, variables={"PYTHONPATH": str(folder / "code/src")})


def fill(root, files):
    for number in range(files):
        (folder := root / "data" / str(number // 1000)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text("1")


async def import_seconds(subject):
    await subject.call("control_kernel", action="restart")
    await quiet()
    said = await subject.call("run_code", code=IMPORTS, cell="imports")
    return float(said.partition("took ")[2].split()[0])


async def measure_project(work, batches):
    top = work.parent / "project"
    ours, large = subject_in(top / "ours"), subject_in(top / "large")
    release, unwatched = release_in(top / "release"), subject_in(top / "unwatched")
    unwatched.command[:0] = WITHOUT_WATCHER
    await asyncio.to_thread(fill, top / "large/root", FILES)
    fill(top / "ours/root", 1)
    async with AsyncExitStack() as stack:
        for subject in (ours, large, release, unwatched):
            stack.callback(subject.shut_down)
            await stack.enter_async_context(subject)
            await subject.call("open_workspace")
        assert "no file watcher" in await unwatched.call("workspace_status")
        assert "no file watcher" not in await ours.call("workspace_status")
        assert "the project" not in await release.call("workspace_status")
        cells = [ours.run, release.run, large.run]
        await interleaved(cells, 5)
        await quiet()
        cell, before, in_large = await interleaved(cells, 60 * batches)
        readers = [lambda subject=subject: subject.run(READS) for subject in (ours, large)]
        read, read_in_large = await interleaved(readers, 20 * batches)
        pairs = [[await import_seconds(s) for s in (ours, unwatched)] for _ in range(3 * batches)]
    watched, plain = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
    rows = {
        "A warm cell, beside the release with no watcher": (cell, before, 1.1),
        "Importing pandas and scikit-learn, beside no watcher": (watched, plain, 1.15),
        f"A cell in a root of {FILES:,} files, beside an empty root": (in_large, cell, 1.25),
        "The same for a cell that reads a file": (read_in_large, read, 1.25),
    }
    return [["In the project, median ms", "Measured", "Beside", "Ratio", "Target"]] + [
        [name, f"{one:,.1f}", f"{other:,.1f}", f"{one / other:.2f}", verdict(one / other, most)]
        for name, (one, other, most) in rows.items()
    ]
