"""Each stated limit, and ten times the usual size, under a memory cap: `make extremes`.

Each group of trials has a new daemon. The exit status is 1 if an outcome is not the stated one.
"""

import argparse
import json
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import psutil
from measuring import peak_memory

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import extreme_project_trials
import extreme_trials
from mcp.types import CallToolResult
from support.harness import BareClient, Reply, Site

CAP_BYTES = 1_000_000_000


class Bench:
    """A daemon that cannot allocate more than the cap. Nor can any process that it starts."""

    def __init__(self, site, stack):
        self.site, self.stack, self.surprises = site, stack, 0
        self.client = None

    def connect(self, *flags, cap=CAP_BYTES):
        self.site.flags += map(str, flags)
        self.client = self.stack.enter_context(BareClient(self.site))
        # The relay answers the handshake before the daemon is up.
        self.ok("list_workspaces")
        self.site.prefix = ["prlimit", f"--data={cap}"]
        for pid in (self.site.daemon_pid, self.client.process.pid):
            psutil.Process(pid).rlimit(psutil.RLIMIT_DATA, (cap, cap))

    def call(self, tool, **arguments):
        self.client.call(1, tool, **arguments)
        return Reply(CallToolResult.model_validate(self.client.receive()["result"]))

    def finish(self, tool, **arguments):
        reply = self.call(tool, **arguments)
        while reply.status == "running":
            text, reply = reply.text, self.call("wait_for_run", run=reply.meta["run"])
            reply.text = f"{text}\n{reply.text}"
        return reply

    def ok(self, tool, **arguments):
        reply = self.finish(tool, **arguments)
        assert reply.status == "ok", reply
        return reply

    def expect(self, label, outcome, tool, /, saying="", **arguments):
        def act():
            reply = self.finish(tool, **arguments)
            return reply.error or reply.status, reply.text + json.dumps(reply.meta)

        self.measure(label, outcome, act, saying)

    def expect_of_command(self, label, status, *words, saying=""):
        def act():
            return f"exit {status}", str(self.site.command(*words, expect=status))

        self.measure(label, f"exit {status}", act, saying)

    def measure(self, label, outcome, act, saying=""):
        pid = self.site.daemon_pid
        Path(f"/proc/{pid}/clear_refs").write_text("5")
        began, worked = time.monotonic(), _cpu_seconds(pid)
        found, text = act()
        times = f"{time.monotonic() - began:.2f} | {_cpu_seconds(pid) - worked:.2f}"
        print(f"| {label} | {found} | {times} | {peak_memory(pid):,.0f} |", flush=True)
        if found != outcome or saying not in text or self.site.daemon_pid != pid:
            self.surprises += 1
            print(f"Expected {outcome} with {saying!r}, and got: {text[:1500]}", file=sys.stderr)


def _cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def try_out(group):
    with tempfile.TemporaryDirectory(prefix="extremes-") as folder, ExitStack() as stack:
        site = Site(Path(folder, "home"), Path(folder, "project"))
        site.root.mkdir()
        bench = Bench(site, stack)
        try:
            group(bench)
            bench.ok("list_workspaces")
        except Exception:
            # The other groups are still worth trying.
            traceback.print_exc()
            bench.surprises += 1
        finally:
            site.command("shutdown")
            log = "".join(path.read_text() for path in site.home.glob("daemon.log"))
            print(log, end="", file=sys.stderr)
        return bench.surprises + ("Traceback" in log)


def main():
    every = *extreme_trials.GROUPS, *extreme_project_trials.GROUPS
    groups = {group.__name__: group for group in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    chosen = parser.parse_args().only
    print(
        "| Trial | Outcome | Seconds | Daemon's CPU seconds | Its peak, MB |\n|---|---|---|---|---|"
    )
    sys.exit(any([try_out(groups[name]) for name in chosen]))  # noqa: C419


if __name__ == "__main__":
    main()
