"""Cells and starts on this machine, beside jupymcp and a bare kernel."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from measuring import interleaved, peak_memory, quiet, timed, verdict
from subjects import BareKernel, Cellwright, Jupymcp, write_notebook

# Name, cells, whether each has an image, and the most that we may take of jupymcp's time.
SIZES = [
    ("10 cells", 10, False, 0.7),
    ("1,000 cells", 1000, False, 0.15),
    ("100 cells with 50 KB images", 100, True, 0.15),
]
FLOODS = {
    "in one call": "print('x' * 200_000_000)",
    "in 200,000 lines": "for _ in range(200_000): print('x' * 999)",
}


async def append_and_run(work, peer, cells, images, batches):
    """Batches of ten, each on a new notebook, so that ten cells do not grow into hundreds."""
    medians = []
    async with AsyncExitStack() as stack:
        ours = await stack.enter_async_context(Cellwright(work, spare=True))
        bare = await stack.enter_async_context(BareKernel())
        for batch in range(batches):
            name = f"n{cells}-{batch}"
            async with AsyncExitStack() as opened:
                theirs = await opened.enter_async_context(Jupymcp(work, peer))
                for subject in (ours, theirs):
                    path = write_notebook(work / f"{name}-{subject.name}.ipynb", cells, images)
                    await subject.open(path)
                actions = [subject.run for subject in (ours, theirs, bare)]
                await interleaved(actions, 2)
                await quiet()
                medians.append(await interleaved(actions, 10))
                await ours.call("close_workspace")
    return [statistics.median(column) for column in zip(*medians, strict=True)]


async def growth(work, rounds):
    async with Cellwright(work) as small, Cellwright(work) as large:
        await small.open(write_notebook(work / "small.ipynb", 10, False))
        await large.open(write_notebook(work / "large.ipynb", 10_000, False))
        return await interleaved([large.run, small.run], rounds)


async def first_result(work, peer, rounds, is_cold):
    async def once(subject):
        await quiet()
        start = time.perf_counter()
        async with subject:
            await subject.run()
            return (time.perf_counter() - start) * 1000

    times = []
    for _ in range(rounds):
        ours = Cellwright(work, spare=True)
        if is_cold:
            await asyncio.to_thread(ours.shut_down)
        times.append([await once(s) for s in (ours, Jupymcp(work, peer), BareKernel())])
    return [statistics.median(column) for column in zip(*times, strict=True)]


async def death_noticed(work, rounds):
    times = []
    async with Cellwright(work) as ours:
        for _ in range(rounds):
            await ours.run()
            times.append(await timed(ours.run("__import__('os')._exit(1)", "kernel_died")))
    return max(times)


async def flood(work, code):
    """The daemon's peak memory in MB, and the bytes of text in the longest reply."""
    await asyncio.to_thread(Cellwright(work).shut_down)
    async with Cellwright(work) as ours:
        await ours.run(code)
        await ours.call("read_notebook", cell="c1", grep="y")
        await ours.call("close_workspace")
        return peak_memory(ours.daemon_pid), ours.longest_reply


async def measure_local(work, peer, batches):
    """Two tables, and the times for the chart."""
    speed = [["Median ms", "Cellwright", "jupymcp", "Bare kernel", "Of jupymcp", "Target"]]
    compared = {}

    def add(name, times, most):
        compared[name] = times
        ratio = times[0] / times[1]
        speed.append([name, *(f"{t:,.1f}" for t in times), f"{ratio:.2f}", verdict(ratio, most)])

    for name, cells, images, most in SIZES:
        add(
            f"Append and run, {name}",
            await append_and_run(work, peer, cells, images, batches),
            most,
        )
    cold = await first_result(work, peer, batches, is_cold=True)
    add("Spawn to first result, nothing running", cold, 1.1)
    warm = await first_result(work, peer, batches, is_cold=False)
    add("Spawn to first result, daemon running", warm, 0.15)
    await asyncio.to_thread(Cellwright(work).shut_down)

    large, small = await growth(work, 20 * batches)
    death = await death_noticed(work, batches)
    alone = [
        ["Cellwright alone", "Measured", "Target"],
        [
            "Append and run at 10,000 cells, over the same at 10",
            f"{large / small:.2f}",
            verdict(large / small, 1.25),
        ],
        ["A dead kernel is reported, worst ms", f"{death:.0f}", verdict(death, 1000)],
    ]
    for name, code in FLOODS.items():
        peak, text = await flood(work, code)
        alone.append(
            [f"200 MB printed {name}: daemon's peak MB", f"{peak:.0f}", verdict(peak, 250)]
        )
        alone.append(["  and the longest reply, bytes", f"{text:,}", verdict(text, 8000)])
    return speed, alone, compared
