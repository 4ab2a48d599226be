"""What tracking adds to a cell, and how soon work is back after its machine is lost."""

import asyncio
import itertools
import sys
from pathlib import Path

from measuring import interleaved, timed, verdict
from subjects import Cellwright

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.emulator import Colab

# There is no setting for this. The kernel sends empty reports, which leaves the daemon idle too.
UNTRACKED = """
from _cellwright.guest.dataflow import hooks as t
shell = get_ipython()
shell.events.unregister("pre_run_cell", t._before)
shell.events.unregister("post_run_cell", t._after)
t._end(True)
empty = {"source": t.TRACKING_KEY, "report": {}}
shell.events.register("post_run_cell", lambda _: shell.payload_manager.write_payload(empty))
"""
SMALL = "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.ones((1000, 5)))\nx = 0"
LARGE = "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.ones((12_500_000, 10)))\nx = 0"
NUMBERS = itertools.count()
ORDINARY = "x = x + df[0].head().sum()\nprint(x)"
# Name, the first cell, how many follow it, the timed cell, and the most milliseconds.
CASES = [
    ("A cell that reads a small frame, at 10 cells", SMALL, 10, ORDINARY, 2),
    ("The same at 1,000 cells", SMALL, 1000, ORDINARY, 2),
    ("It reads a frame of 1 GB", LARGE, 10, ORDINARY, 20),
    ("It changes that frame", LARGE, 10, "df.iloc[7, 3] += 1", 20),
]
TRAINING = [
    "import time\nimport numpy as np\nrng = np.random.default_rng(0)",
    "X = rng.normal(size=(2000, 1000))\ny = X @ rng.normal(size=1000)",
    # The waiting makes it 60 s on any machine.
    "w = np.zeros(1000)\nfor epoch in range(60):\n    w -= X.T @ (X @ w - y) / 8000\n"
    "    time.sleep(1)\nresiduals = X * w",
    "print('fit', residuals.sum())",
]


async def fill(ours, sources):
    await ours.call("edit_cells", edits=[{"op": "insert", "source": one} for one in sources])
    return await ours.call("run_cells")


async def added_time(work, first, more, code, rounds):
    async with Cellwright(work) as tracked, Cellwright(work) as untracked:
        for ours in (tracked, untracked):
            await ours.call("open_workspace", workspace=f"tracking-{next(NUMBERS)}")
            if ours is untracked:
                await ours.call("run_code", code=UNTRACKED, scratch=True)
            await fill(ours, [first, *(f"v{n} = [x + {n}]" for n in range(more))])
        actions = [lambda ours=ours: ours.run(code) for ours in (tracked, untracked)]
        await interleaved(actions, 3)
        times = await interleaved(actions, rounds)
        assert not tracked.meta["stale"]
        for ours in (tracked, untracked):
            await ours.call("close_workspace")
    return times


async def recovery(work):
    """Seconds from the call to the result on a new machine: from the cache, and without it."""
    user = work.parent / "recovering"
    with Colab(work.parent / "colab-for-recovery") as colab:
        colab.sign_in(user)
        async with Cellwright(work, {**colab.env, "HOME": str(user)}) as ours:
            await ours.call("open_workspace", runtime="colab:T4", workspace="recovery")
            await fill(ours, TRAINING)
            result, times = await ours.call("read_notebook", cell="c4", grep="^fit"), []
            for cache in (True, False):
                await asyncio.sleep(5)
                colab.reclaim(colab.machines[0])
                while "no machine now" not in await ours.call("workspace_status"):  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
                machine = await timed(ours.call("control_kernel", action="restart"))
                times.append((machine, await timed(ours.call("run_cells", cache=cache))))
                assert [cell["cached"] for cell in ours.meta["cells"]][2] == cache
                again = await ours.call("read_notebook", cell="c4", grep="^fit")
                assert again.splitlines()[1] == result.splitlines()[1]
            await ours.call("close_workspace")
    return [(machine / 1000, cells / 1000) for machine, cells in times]


async def measure_tracking(work, batches):
    added = [["Tracking, median ms", "Without", "With", "Added", "Target"]]
    for name, *case, most in CASES:
        tracked, untracked = await added_time(work, *case, 40 * batches)
        more = tracked - untracked
        added.append(
            [name, f"{untracked:.1f}", f"{tracked:.1f}", f"{more:+.2f}", verdict(more, most)]
        )
    (machine, back), (other_machine, again) = await recovery(work)
    ratio = (machine + back) / (other_machine + again)
    return added, [
        ["After a lost VM, s", "New machine", "Cells", "Of running again", "Target"],
        ["Running again, with 60 s of training", f"{other_machine:.1f}", f"{again:.1f}", "", ""],
        ["From the cache", f"{machine:.1f}", f"{back:.1f}", f"{ratio:.3f}", verdict(ratio, 0.1)],
    ]
