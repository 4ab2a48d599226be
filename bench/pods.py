"""A workspace in a pod: its cells beside local ones, and what it costs the server."""

import asyncio
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from measuring import interleaved, timed, verdict
from subjects import CODE, RESULT, Cellwright

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.cluster import Cluster
from support.harness import Site, close, eventually
from support.serving import TOKEN, Server

WORKSPACES = 20
CELLS_EACH = 10
IDLE_SECONDS = 20


async def beside_local(work, variables, batches):
    """The milliseconds of a warm cell and of a new workspace's first, in a pod and here."""
    async with Cellwright(work, variables) as far, Cellwright(work) as near:

        async def first_result(subject):
            await subject.call("open_workspace")
            await subject.run()

        starts = []
        for _ in range(batches):
            starts.append([await timed(first_result(subject)) for subject in (far, near)])
            for subject in (far, near):
                await subject.call("close_workspace")
        for subject in (far, near):
            await first_result(subject)
        await interleaved([far.run, near.run], 5)
        cells = await interleaved([far.run, near.run], 40 * batches)
        for subject in (far, near):
            await subject.call("close_workspace")
    return cells, [statistics.median(column) for column in zip(*starts, strict=True)]


def cost_to_a_server(site, cluster, policy):
    """For each workspace, by the name of its row."""
    names = [f"run-{number}" for number in range(WORKSPACES)]
    flags = "--auth-token", TOKEN, "--policy", policy
    with Server(site, *flags, is_cold=True) as server, ThreadPoolExecutor(4) as pool:
        agent, process = server.agent(TOKEN), psutil.Process(server.process.pid)

        def run(name):
            assert RESULT in agent.finish("run_code", workspace=name, code=CODE)

        def begin(name):
            assert agent.finish("open_workspace", workspace=name, wait=50).status == "ok"
            run(name)

        def cpu_ms_for(action, arguments):
            before = sum(process.cpu_times()[:2])
            list(pool.map(action, arguments))
            return (sum(process.cpu_times()[:2]) - before) * 1000

        # The first pays for imports and the sign-in.
        begin("first")
        close(agent, workspace="first")
        memory, descriptors = process.memory_info().rss, process.num_fds()
        opening = cpu_ms_for(begin, names)
        cells = cpu_ms_for(run, names * CELLS_EACH)
        time.sleep(2)
        idle = cpu_ms_for(time.sleep, [IDLE_SECONDS])
        assert len(cluster.pods()) == WORKSPACES
        more_memory = process.memory_info().rss - memory
        more_descriptors = process.num_fds() - descriptors
        closing = cpu_ms_for(lambda name: close(agent, workspace=name), names)
    eventually(lambda: not cluster.pods())
    return {
        "Memory with no workspace, MB": memory / 1e6,
        "Memory for each workspace, MB": more_memory / 1e6 / WORKSPACES,
        "Open files and sockets for each": more_descriptors / WORKSPACES,
        "CPU for opening and closing one, ms": (opening + closing) / WORKSPACES,
        "CPU for a cell, ms": cells / WORKSPACES / CELLS_EACH,
        "CPU for an idle one, ms a second": idle / WORKSPACES / IDLE_SECONDS,
    }


def measure_pods(work, kubeconfig, image, batches):
    with Cluster(kubeconfig, image, work.parent) as cluster:
        (far, near), starts = asyncio.run(beside_local(work, cluster.variables(), batches))
        costs = []
        for name, policy in (
            ("plain", "extends: personal"),
            ("strict", "extends: strict\nruntimes: [kubernetes]"),
        ):
            site = Site(work.parent / f"home-{name}", work / name)
            site.env |= cluster.variables()
            costs.append(cost_to_a_server(site, cluster, site.write("policy.yaml", policy)))
    plain, strict = costs
    start_row = [*(f"{ms:,.0f}" for ms in starts), f"{starts[0] / starts[1]:.1f}", ""]
    return [
        [
            ["On a cluster, median ms", "In a pod", "Local", "Of local", "Target"],
            [
                "A warm cell",
                f"{far:.1f}",
                f"{near:.1f}",
                f"{far / near:.2f}",
                verdict(far / near, 2),
            ],
            ["A new workspace, to its first result", *start_row],
        ],
        [
            [f"A server with {WORKSPACES} pods", "No budgets", "`strict`"],
            *([row, f"{plain[row]:,.2f}", f"{strict[row]:,.2f}"] for row in plain),
        ],
    ]
