"""A month of chats in minutes: workspaces are made, abandoned and resumed. `make month`.

The exit status is 1 if a reply is wrong, if the daemon's processes, descriptors, threads or memory
grow from one rest to the next, or if a part of the home is beyond its bound.
"""

import argparse
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from mcp.types import CallToolResult
from support.harness import BareClient, Reply, Site, eventually, read_valid

KB, MB = 1000, 1_000_000
CHATS_A_DAY, CHATS_AT_ONCE, DAYS_BETWEEN_RESTS = 10, 3, 6
KERNEL_IDLE_SECONDS, EXPIRY_SECONDS, UNDO_BYTES = 2, 10, 2 * MB
# The daemon keeps each workspace's manifest, and its heap fragments a little.
MOST_GROWTH, POOL_SIZE = 1.05, min(32, os.cpu_count() + 4)
# More reruns than a cell's history keeps.
RERUNS, KEPT_RESULTS, PICTURE_BYTES = 15, 11, 27 * KB
PICTURE = """\
import io, random, PIL.Image
def show(seed):
    noise = PIL.Image.frombytes('L', (140, 140), random.Random(seed).randbytes(140 * 140))
    noise.save(png := io.BytesIO(), 'png')
    display({'image/png': png.getvalue()}, raw=True)"""
LITTER = 'head -c 100000 /dev/urandom > "$TMPDIR/litter"; head -c 50000 /dev/urandom > result.bin'
# It is used every day, and expires at each rest.
DAILY = "daily"


class Chat:
    """One client. Leaving kills its relay, as closing a chat does."""

    def __init__(self, site, name):
        self._client, self._name = BareClient(site), name

    def ok(self, tool, saying="", **arguments):
        reply = self._call(tool, **arguments)
        while reply.status == "running":
            text, reply = reply.text, self._call("wait_for_run", run=reply.meta["run"])
            reply.text = f"{text}\n{reply.text}"
        assert (reply.status, saying in reply) == ("ok", True), (self._name, tool, reply)
        return reply

    def _call(self, tool, **arguments):
        arguments["workspace"] = self._name
        self._client.send(1, "tools/call", name=tool, arguments=arguments)
        return Reply(CallToolResult.model_validate(self._client.receive()["result"]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.__exit__()


def plot(chat, seed):
    for number in range(RERUNS):
        code = f"show('{seed} {number}')"
        chat.ok("run_code", cell="plot", code=code, request_id=f"{seed}-{number}")


def begin(site, name, is_private=False, keeps_kernel=False, closes=False):
    with Chat(site, name) as chat:
        chat.ok("open_workspace", in_place=not is_private)
        chat.ok("run_code", cell="name", code=f"{PICTURE}\nname = {name!r}")
        plot(chat, name)
        # A kernel with a variable that no cell accounts for stays until expiry.
        chat.ok("run_code", code="print('x' * 20_000)" + "; y = 1" * keeps_kernel, scratch=True)
        chat.ok("run_shell", command=LITTER)
        chat.ok("run_code", cell="say", code="print('I am', name)", saying=f"I am {name}\n")
        if closes:
            chat.ok("close_workspace")
    return "made"


def resume(site, name, day):
    """Whether its kernel is there, was stopped or has gone with its folder, the result is right."""
    with Chat(site, name) as chat:
        chat.ok("open_workspace")
        edit = {"op": "update", "cell": "say", "source": f"print('I am', name, 'on day {day}')"}
        chat.ok("edit_cells", edits=[edit])
        chat.ok("run_cells", saying=f"I am {name} on day {day}\n")
        if name == DAILY:
            plot(chat, f"day-{day}")
    return "resumed"


def live_a_day(site, threads, day, names):
    pick = random.Random(day)
    earlier = {DAILY, *names[-2:], *pick.sample(names, min(2, len(names)))}
    chats = [threads.submit(resume, site, name, day) for name in sorted(earlier)]
    for _ in range(CHATS_A_DAY):
        names.append(f"task-{len(names) + 1}")
        habits = [pick.random() < 0.2 for _ in range(3)]
        chats.append(threads.submit(begin, site, names[-1], *habits))
    return Counter(chat.result() for chat in chats)


def processes_of(site):
    """Also those that have lost their parent."""
    found = (each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"])
    tops = [each for each in found if str(site.home) in " ".join(each.info["cmdline"])]
    everyone = set(tops)
    for top in tops:
        with suppress(psutil.NoSuchProcess):
            everyone.update(top.children(recursive=True))
    return everyone


def bytes_in(path):
    files = [path] if path.is_file() else (Path(top, n) for top, _, ns in os.walk(path) for n in ns)
    total = 0
    for file in files:
        with suppress(FileNotFoundError):
            total += file.lstat().st_size
    return total


def rest(site, daemon):
    """Waits until every workspace has expired, and gives what the daemon then holds."""
    time.sleep(EXPIRY_SECONDS)
    eventually(lambda: not list(site.home.glob("workspaces/task-*/tmp")), 10 * EXPIRY_SECONDS)
    # The daemon frees them a little later.
    time.sleep(6)
    readings = []
    for _ in range(10):
        counts = len(processes_of(site)), daemon.num_fds(), daemon.num_threads()
        readings.append((*counts, daemon.memory_info().rss / MB))
        time.sleep(0.2)
    return [min(column) for column in zip(*readings, strict=True)]


def disk_bounds(site, workspaces):
    """What docs/reference/disk-use.md allows for this work, once every workspace has expired."""
    home = site.home
    return {
        # The cells, the log and the records of runs stay.
        home / "store.db": 2 * MB + workspaces * 100 * KB,
        home / "records.jsonl": workspaces * 20 * KB,
        home / "store.db-wal": 8 * MB,
        home / "blobs": workspaces * KEPT_RESULTS * PICTURE_BYTES,
        # The spare kernel's folder.
        home / "workspaces": MB,
        home / "run": MB,
        home / "versions": UNDO_BYTES,
        # A private workspace's one result, which has no other copy.
        home / "artifacts": workspaces * 50 * KB,
        home / "daemon.log": 5 * MB,
        Path(site.env["TMPDIR"]): 0,
    }


def report_disk(site, workspaces):
    bounds = disk_bounds(site, workspaces)
    # The daemon collects a little after the work.
    with suppress(AssertionError):
        eventually(lambda: all(bytes_in(path) <= most for path, most in bounds.items()))
    sizes = {path: bytes_in(path) for path in (*bounds, *site.home.iterdir())}
    # Made once: the kernels' shared bytecode.
    del sizes[site.home / "environments"]
    print("| On disk | MB | Bound |\n|---|--:|--:|")
    for path, size in sizes.items():
        if path in bounds or size > MB:
            print(f"| {path.name} | {size / MB:.2f} | {bounds.get(path, MB) / MB:.2f} |")
    return [f"{p.name} is over its bound" for p, size in sizes.items() if size > bounds.get(p, MB)]


def idle_stops(site):
    with closing(sqlite3.connect(f"file:{site.home}/store.db?mode=ro", uri=True)) as store:
        query = "SELECT count(*) FROM events WHERE data ->> 'idle_seconds' NOT NULL"
        return store.execute(query).fetchone()[0]


def month(site, days):
    """Gives what is wrong."""
    names, tally, rests, began = [], Counter(), [], time.monotonic()
    begin(site, DAILY)
    daemon, most_processes = psutil.Process(site.daemon_pid), 0
    print("| At rest after day | Workspaces | Processes | Descriptors | Threads | Daemon, MB |")
    print("|--:|--:|--:|--:|--:|--:|")
    with ThreadPoolExecutor(CHATS_AT_ONCE) as threads:
        for day in range(1, days + 1):
            tally += live_a_day(site, threads, day, names)
            most_processes = max(most_processes, len(processes_of(site)))
            if day % DAYS_BETWEEN_RESTS == 0:
                rests.append(figures := rest(site, daemon))
                row = day, len(names), *figures[:3], f"{figures[3]:.1f}"
                print(f"| {' | '.join(map(str, row))} |", flush=True)
    problems = report_disk(site, len(names) + 1)
    # Caches fill before the second rest. asyncio's pool of threads may fill at any time, and
    # SQLite keeps a descriptor for each reader that it has had at once.
    early, late = rests[1], rests[-1]
    most = early[0], early[1] + POOL_SIZE, early[2] + POOL_SIZE, early[3] * MOST_GROWTH
    for place, name in enumerate(("Processes", "Descriptors", "Threads", "Memory")):
        if late[place] > most[place]:
            problems.append(f"{name} grew from {early[place]:g} to {late[place]:g}")
    stops = idle_stops(site)
    problems += [] if stops else ["No idle kernel was stopped"]
    problems += [] if site.daemon_pid == daemon.pid else ["The daemon was replaced"]
    for name in (*names, DAILY):
        read_valid(site.root / f"notebooks/{name}.ipynb")
    print(
        f"{tally['made']} workspaces made and {tally['resumed']} resumed, {stops} idle kernels "
        f"stopped, at most {most_processes} processes, {time.monotonic() - began:.0f} s."
    )
    return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choices = range(3 * DAYS_BETWEEN_RESTS, 366, DAYS_BETWEEN_RESTS)
    parser.add_argument("--days", type=int, default=30, choices=choices, metavar="18, 24, 30, ...")
    days = parser.parse_args().days
    with tempfile.TemporaryDirectory(prefix="month-") as folder:
        site = Site(Path(folder, "home"), Path(folder, "project"))
        site.env["TMPDIR"] = tempfile.mkdtemp(prefix="temporary-", dir=folder)
        policy = site.write("policy.yaml", f"workspace_ttl: {EXPIRY_SECONDS}")
        site.flags += ["--policy", str(policy), "--kernel-idle", str(KERNEL_IDLE_SECONDS)]
        site.flags += ["--undo-size", str(UNDO_BYTES), "--idle-exit", "600"]
        try:
            problems = month(site, days)
        finally:
            site.command("shutdown")
        if "Traceback" in (log := (site.home / "daemon.log").read_text()):
            problems.append(log)
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
