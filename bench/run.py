"""Measures Cellwright beside jupymcp and a bare kernel, interleaved in one run: `make bench`.

Only the ratios mean anything. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import os
import platform
import sys
import tempfile
from pathlib import Path

import psutil
from artifacts import measure_artifacts
from chart import draw
from connections import measure_connections
from first_list import measure_first_list
from footprint import measure_footprint
from gate import measure_gate
from guards import measure_guards
from local import measure_local
from neighbours import measure_neighbours
from pods import measure_pods
from project import measure_project
from remote import measure_remote
from rich import box
from rich.console import Console
from rich.table import Table
from slow_readers import measure_slow_readers
from speed import measure_speed
from staleness import measure_staleness
from subjects import Cellwright, install_jupymcp
from tracking import measure_tracking
from variants import measure_variants

REPOSITORY = Path(__file__).parent.parent
PARTS = (
    *("speed", "local", "launch", "project", "footprint", "policy", "network", "remote"),
    *("artifacts", "gate", "staleness", "tracking", "variants", "neighbours", "readers"),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=5)
    parser.add_argument("--only", choices=(*PARTS, "pods"), action="append", help="repeats")
    parser.add_argument("--megabytes", type=int, default=5000, help="the large artifact's size")
    parser.add_argument("--cluster", help="an administrator's kubeconfig, for the part `pods`")
    parser.add_argument("--cluster-image", help="a kernel image that its nodes can get")
    options = parser.parse_args()
    batches, parts, tables = options.batches, options.only or PARTS, []
    cache = REPOSITORY / ".bench"
    cache.mkdir(exist_ok=True)
    # Beside the checkout, since /tmp may be in memory, where a synced write costs nothing.
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        work = Path(folder) / "root"
        work.mkdir()
        try:
            if "speed" in parts:
                peer = install_jupymcp(cache / "jupymcp")
                tables.append(asyncio.run(measure_speed(work, peer)))
            if "local" in parts:
                peer = install_jupymcp(cache / "jupymcp")
                *local, compared = asyncio.run(measure_local(work, peer, batches))
                tables += local
                draw(compared, REPOSITORY / "docs/images/performance.svg")
            if "launch" in parts:
                tables.append(measure_first_list(work, 2 * batches))
            if "project" in parts:
                tables.append(asyncio.run(measure_project(work, batches)))
            if "footprint" in parts:
                tables.append(asyncio.run(measure_footprint(work)))
            if "policy" in parts:
                tables.append(asyncio.run(measure_guards(work, batches)))
            if "network" in parts:
                tables.append(asyncio.run(measure_connections(work, batches)))
            if "remote" in parts:
                tables.append(asyncio.run(measure_remote(work, batches)))
            if "artifacts" in parts:
                tables.append(asyncio.run(measure_artifacts(work, options.megabytes)))
            if "gate" in parts:
                tables.append(asyncio.run(measure_gate(work, batches)))
            if "staleness" in parts:
                tables.append(asyncio.run(measure_staleness(work)))
            if "tracking" in parts:
                tables += asyncio.run(measure_tracking(work, batches))
            if "variants" in parts:
                tables.append(asyncio.run(measure_variants(work)))
            if "neighbours" in parts:
                tables.append(asyncio.run(measure_neighbours(work)))
            if "readers" in parts:
                tables.append(measure_slow_readers(work))
            if "pods" in parts:
                tables += measure_pods(work, options.cluster, options.cluster_image, batches)
        finally:
            Cellwright(work).shut_down()
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}")
    for header, *rows in tables:
        table = Table(*header, box=box.MARKDOWN)
        for row in rows:
            table.add_row(*row)
        Console(width=120).print(table)
    sys.exit(any("MISSED" in row[-1] for table in tables for row in table))


if __name__ == "__main__":
    main()
