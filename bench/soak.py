"""Keeps 50 workspaces at work over HTTP, and watches the server's memory: `make soak`.

The exit status is 1 if a call fails, or if memory or descriptors grow after the warm-up.
"""

import argparse
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import psutil
from measuring import verdict

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.harness import Site, read_valid
from support.serving import TOKEN, Server

CLIENTS = 5
# Of the run. Bounded caches fill in this time, such as each workspace's 32 latest executions.
WARM_UP = 0.4
MOST_GROWTH = 1.03
PICTURE = "display({'text/html': __import__('os').urandom(10_000).hex()}, raw=True)"


def turn(name, number):
    """One call, and what its reply must say. Cells are reused, so the notebook keeps its size."""
    cell, mark = f"c{number % 10}", f"{name} turn {number}"
    calls = [
        ("run_code", {"code": f"print(name, 'turn', {number})", "cell": cell}, mark),
        ("run_code", {"code": f"{PICTURE}\nprint(name)  # {number}", "cell": cell}, name),
        ("run_code", {"code": "print(f'{name}!\\n' * 500)", "scratch": True}, f"{name}!"),
        ("write_file", {"path": "notes.txt", "content": mark, "request_id": mark}, "Wrote"),
        ("read_file", {"path": "notes.txt"}, f"{name} turn {number - 1}"),
        ("run_code", {"code": f"n = {number}; print(name, n)", "cell": cell}, f"{name} {number}"),
        ("read_notebook", {}, "name = "),
    ]
    return calls[number % len(calls)]


def work(server, names, pause, stop):
    """A client hangs up and connects again after every tenth round, as chats do."""
    tally = Counter()
    for first in count(0, 10):
        agent = server.agent(TOKEN)
        for number in range(first, first + 10):
            due = time.monotonic() + pause
            for name in names:
                tool, arguments, expected = turn(name, number)
                reply = agent.finish(tool, workspace=name, **arguments)
                assert (reply.status, expected in reply) == ("ok", True), reply
                tally[tool] += 1
            server.site.said.clear()
            if stop.wait(due - time.monotonic()):
                return tally
        agent.leave()
    return tally


def sample(daemon, began):
    kernels = sum(each.memory_full_info().pss for each in daemon.children(recursive=True))
    return time.monotonic() - began, daemon.memory_info().rss / 1e6, daemon.num_fds(), kernels / 1e6


def soak(site, options):
    names = [f"task-{number}" for number in range(options.workspaces)]
    with Server(site, "--auth-token", TOKEN, "--rate-limit", 100_000, is_cold=True) as server:
        daemon, agent = psutil.Process(site.daemon_pid), server.agent(TOKEN)
        print(f"With no workspace: {daemon.memory_info().rss / 1e6:.1f} MB")
        for name in names:
            agent.finish("open_workspace", workspace=name)
            agent.run(f"name = {name!r}", cell="name", workspace=name)
        stop, began, samples = threading.Event(), time.monotonic(), []
        with ThreadPoolExecutor(CLIENTS) as threads:
            shares = [names[first::CLIENTS] for first in range(CLIENTS)]
            clients = [threads.submit(work, server, s, options.pause, stop) for s in shares]
            try:
                while time.monotonic() < began + options.seconds:
                    samples.append(sample(daemon, began))
                    if any(client.done() for client in clients):
                        break
                    time.sleep(options.seconds / 60)
            finally:
                stop.set()
        tally = sum((client.result() for client in clients), Counter())
        site.command("shutdown")
        server.process.wait(60)
    for name in names:
        read_valid(site.root / f"notebooks/{name}.ipynb")
    print(f"{tally.total():,} calls, all answered rightly: {dict(tally)}")
    return samples


def report(samples, seconds):
    def medians(start, end):
        chosen = [row[1:] for row in samples if start * seconds <= row[0] < end * seconds]
        return [statistics.median(column) for column in zip(*chosen, strict=True)]

    print("| Until second | Server, MB | Its descriptors | Kernels, MB |\n|---|---|---|---|")
    for tenth in range(1, 11):
        memory, descriptors, kernels = medians((tenth - 1) / 10, tenth / 10)
        print(f"| {tenth * seconds / 10:.0f} | {memory:.1f} | {descriptors:.0f} | {kernels:,.0f} |")
    growths = [
        late / early
        for early, late in zip(medians(WARM_UP, WARM_UP + 0.1), medians(0.9, 1), strict=True)
    ]
    for name, growth in zip(("Memory", "Descriptors"), growths, strict=False):
        print(f"{name} since the warm-up: {growth:.3f} (target {verdict(growth, MOST_GROWTH)})")
    return max(growths[:2]) <= MOST_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspaces", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=2.5, help="between a workspace's calls")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        site = Site(Path(folder, "home"), Path(folder, "project"))
        site.root.mkdir()
        site.flags += ["--orphan-timeout", "5"]
        sys.exit(not report(soak(site, options), options.seconds))


if __name__ == "__main__":
    main()
