"""The speed targets, each as a ratio from one interleaved run."""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from artifacts import plain_copy
from footprint import resident
from local import SIZES, append_and_run
from measuring import interleaved, quiet, timed, verdict
from subjects import BareKernel, Cellwright, Jupymcp

TABLE = "import pandas as pd\npd.DataFrame({'sales': [20_000 + 1234]})"
# A model takes at least this long to write its first call.
THINKING_SECONDS = 3
VARIABLES = 3000
SMALL_FILES, SMALL_BYTES = 2000, 10_000
WRITES = """import os, random
os.makedirs('parts', exist_ok=True)
chance = random.Random({seed})
for number in range({files}):
    with open(f'parts/{{number}}.csv', 'w') as file:
        file.write(f'{{chance.random():.7f}}\\n' * {lines})"""
SEARCHED_FILES = 10_000


def medians(rounds):
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


async def first_table(work, peer, rounds):
    """Each server is new, as is the daemon."""

    async def once(subject):
        async with subject:
            await asyncio.sleep(THINKING_SECONDS)
            return await timed(subject.run(TABLE))

    times = []
    for _ in range(rounds):
        ours = Cellwright(work, spare=True)
        await asyncio.to_thread(ours.shut_down)
        first = await once(ours)
        await asyncio.to_thread(ours.shut_down)
        times.append([first, await once(Jupymcp(work, peer))])
    return medians(times)


async def many_variables(work, rounds):
    """The cell that binds them, and trivial cells after it. Each round has new kernels."""
    code = "\n".join(f"v{number} = [{number}]" for number in range(VARIABLES))
    binding, later = [], []
    async with Cellwright(work) as ours:
        for number in range(rounds):
            await ours.call("open_workspace", workspace=f"variables-{number}")
            async with BareKernel() as bare:
                await interleaved([ours.run, bare.run], 2)
                binding.append([await timed(subject.run(code)) for subject in (ours, bare)])
                later.append(await interleaved([ours.run, bare.run], 10))
            await ours.call("close_workspace")
    return medians(binding), medians(later)


async def small_files(work):
    """An import, an export with `save_to`, what the files add to publishing, and plain copies.

    Each is timed once, as removing the files takes longer than all of that.
    """
    (folder := work / "small").mkdir()
    for name in range(SMALL_FILES):
        (folder / f"{name}.bin").write_bytes(os.urandom(SMALL_BYTES))

    async def in_a_workspace(name, code, tool, wanted, **arguments):
        await ours.call("open_workspace", workspace=name, in_place=False)
        await ours.call("run_code", workspace=name, code=code)
        os.sync()
        start = time.perf_counter()
        assert wanted in await ours.call(tool, workspace=name, **arguments)
        return (time.perf_counter() - start) * 1000

    def writing(files, seed):
        return WRITES.format(files=files, seed=seed, lines=SMALL_BYTES // 10)

    in_all, verdict_line = f"{SMALL_FILES:,} files in all", "REPRODUCIBLE"
    async with Cellwright(work) as ours:
        # The first loads the gate's code.
        for name in ("first", "one"):
            one = await in_a_workspace(name, writing(1, 0), "publish_notebook", verdict_line)
        copies = [copies_of(folder)]
        imported = await in_a_workspace("in", "1", "import_artifact", in_all, source="small")
        exported = await in_a_workspace(
            "out", writing(SMALL_FILES, 1), "export_artifact", in_all, path="parts", save_to="saved"
        )
        many = await in_a_workspace(
            "many", writing(SMALL_FILES, 2), "publish_notebook", verdict_line
        )
        copies.append(copies_of(folder))
    await asyncio.to_thread(ours.shut_down)
    assert len(os.listdir(work / "saved")) == SMALL_FILES
    return imported, exported, many - one, *medians(copies)


def copies_of(folder):
    """A copy that syncs each file as it is written, and one that syncs the disk at its end."""
    times = []
    for syncs_each in (True, False):
        os.sync()
        target = Path(tempfile.mkdtemp(dir=folder.parent.parent), "copy")
        times.append(1000 * plain_copy(list(folder.iterdir()), target, syncs_each))
    return times


async def search_files(work, rounds):
    """A repository of small files, made of Python's own sources, with one line to find."""
    sources = sorted(Path(os.__file__).parent.glob("*.py"))
    pieces = [part for path in sources for part in path.read_text().split("\nclass ")]
    for number in range(SEARCHED_FILES):
        (folder := work / "sources" / str(number // 20)).mkdir(parents=True, exist_ok=True)
        (folder / f"module_{number}.py").write_text(pieces[number % len(pieces)])
    (folder / "wanted.py").write_text("quarterly_total = 21234\n")
    pattern = r"quarterly_\w+ = [0-9]+"

    async def grep():
        command = ["grep", "-rnE", pattern, "sources"]
        assert b"21234" in await asyncio.to_thread(subprocess.check_output, command, cwd=work)

    async with Cellwright(work) as ours:

        async def search():
            assert "21234" in await ours.call("search_files", pattern=pattern, path="sources")

        await ours.call("list_files")
        await interleaved([search, grep], 1)
        return await interleaved([search, grep], rounds)


async def measure_speed(work, peer, rounds=3):
    table = [["Speed, median ms", "Cellwright", "Beside", "", "Ratio", "Target"]]

    def add(name, times, beside, most):
        ratio = times[0] / times[1]
        figures = [f"{one:,.1f}" for one in times[:2]]
        table.append([name, *figures, beside, f"{ratio:.2f}", verdict(ratio, most)])

    for name, cells, images, most in SIZES[:2]:
        times = await append_and_run(work, peer, cells, images, rounds)
        add(f"Append and run, {name}", times, "jupymcp", most)
    add("The first pandas table", await first_table(work, peer, rounds), "jupymcp", 0.33)
    await quiet()
    imported, exported, published, each, once = await small_files(work)
    for name, ours in {
        f"Import {SMALL_FILES:,} files of 10 KB": imported,
        "Export and save as many": exported,
        "Publish as many, less publishing one": published,
    }.items():
        add(name, (ours, each), "one hashed copy", 4)
        add("", (ours, once), "the same, with one sync", None)
    add(f"Search {SEARCHED_FILES:,} files", await search_files(work, 3 * rounds), "grep", 3)
    binding, later = await many_variables(work, rounds)
    add(f"A cell that binds {VARIABLES:,} lists", binding, "a bare kernel", 2)
    add("A trivial cell after it", later, "a bare kernel", 2)
    megabytes, _ = await resident(work, further_workspaces=0)
    name = "Daemon and relay with one workspace, MB"
    table.append([name, f"{megabytes:.1f}", "", "", "", verdict(megabytes, 130)])
    return table
