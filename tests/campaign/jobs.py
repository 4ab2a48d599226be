"""Divides the faults among short campaigns, runs several at once, and sums what they report."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from .catalog import FAULTS

# A broken promise ends its campaign, and the checks read all that a campaign has ever stored.
_USUAL_FAULTS = 90
_UNSHARE = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")
_COUNTS = ("faults", "calls", "acknowledged", "of those, not ok", "refused", "cut off")


@dataclass(frozen=True)
class Order:
    """What one campaign is to do."""

    runtime: str
    seed: int
    faults: int
    kinds: list[str]
    has_sabotage: bool
    evidence: str
    cluster: tuple[str | None, str | None]


def plan(options):
    """Each campaign but a runtime's last has every kind equally often."""
    orders, cluster = [], (options.cluster, options.cluster_image)
    for runtime, total in zip(options.runtime, options.faults, strict=True):
        kinds = options.only or list(FAULTS[runtime])
        usual = min(_USUAL_FAULTS, total // options.jobs) if options.jobs > 1 else _USUAL_FAULTS
        length = len(kinds) * max(1, usual // len(kinds))
        for done in range(0, total, length):
            seed, faults = options.seed + len(orders), min(length, total - done)
            evidence = str(options.evidence.absolute() / f"seed-{seed}")
            order = Order(runtime, seed, faults, kinds, not done, evidence, cluster)
            orders.append((done / total, order))
    # So that an interrupted trial has had each runtime in proportion.
    return [order for _, order in sorted(orders, key=lambda pair: pair[0])]


@cache
def _in_namespaces():
    # Root needs no user namespace, unless it is a container's.
    is_privileged = subprocess.call([*_UNSHARE, "true"], stderr=subprocess.DEVNULL) == 0
    unshare = _UNSHARE if is_privileged else (*_UNSHARE, "--user", "--map-root-user")
    # The shell stays as process 1, and reaps the daemons that are killed.
    return [*unshare, "bash", "-c", '"$@"; exit', "bash"]


class Jobs:
    def __init__(self, orders):
        self._orders, self._began = orders, time.monotonic()
        self._counts = {order.runtime: defaultdict(Counter) for order in orders}
        self._running, self._failures, self._workspaces = set(), [], 0
        self._lock, self._is_interrupted = threading.Lock(), False

    def run(self, at_once):
        with ThreadPoolExecutor(at_once) as threads:
            try:
                list(threads.map(self._run_campaign, self._orders))
            except KeyboardInterrupt:
                with self._lock:
                    self._is_interrupted = True
                    # Every process in its namespace ends with it.
                    for process in self._running:
                        process.kill()

    def _run_campaign(self, order):
        with tempfile.TemporaryDirectory(prefix="faults-", ignore_cleanup_errors=True) as folder:
            words = [sys.executable, "-m", "campaign.one_campaign", json.dumps(asdict(order))]
            with self._lock:
                if self._is_interrupted:
                    return
                process = subprocess.Popen(
                    [*_in_namespaces(), "env", f"TMPDIR={folder}", *words],
                    cwd=Path(__file__).parents[1],
                    stdout=subprocess.PIPE,
                    start_new_session=True,
                )
                self._running.add(process)
            failure = None
            with process, suppress(json.JSONDecodeError):
                for line in process.stdout:
                    with self._lock:
                        failure = self._take(order, json.loads(line)) or failure
            with self._lock:
                self._running.remove(process)
                if failure or (process.returncode and not self._is_interrupted):
                    cause = failure or f"It exited with {process.returncode}."
                    self._failures.append(f"Seed {order.seed} on {order.runtime} failed. {cause}")
                    print(self._failures[-1], file=sys.stderr, flush=True)

    def _take(self, order, news):
        self._workspaces += news.get("workspaces", 0)
        if "sabotaged" in news:
            print(f"Sabotaged, {news['sabotaged']} says: {news['problem'][:100]}", flush=True)
        if "fault" in news:
            self._counts[order.runtime][news["fault"]].update(news["tally"])
            planned = sum(each.faults for each in self._orders)
            progress = f"{self._done}/{planned} after {time.monotonic() - self._began:.0f} s"
            failed = f", {len(self._failures)} FAILED" if self._failures else ""
            print(f"{progress}{failed}: seed {order.seed}, {news['fault']}", file=sys.stderr)
        return news.get("failure")

    @property
    def _done(self):
        return sum(one["faults"] for counts in self._counts.values() for one in counts.values())

    def report(self):
        """Prints the table, and says whether every fault was injected and every promise held."""
        print(f"| Fault | {' | '.join(map(str.capitalize, _COUNTS))} | CPU s each | Seconds each |")
        print(f"|---|{'--:|' * (len(_COUNTS) + 2)}")
        everything = Counter()
        for runtime, counts in self._counts.items():
            for name, tally in sorted(counts.items()):
                _print_row(name.replace("_", " ").capitalize(), tally)
            everything += (total := sum(counts.values(), Counter()))
            _print_row(f"All on {runtime}", total)
        if len(self._counts) > 1:
            _print_row("All", everything)
        for failure in self._failures:
            print(failure)
        seeds = sorted(order.seed for order in self._orders)
        scope = f"{self._done:,} faults, {self._workspaces} workspaces"
        scope += f", seeds {seeds[0]} to {seeds[-1]}, {time.monotonic() - self._began:.0f} s"
        ending = "Interrupted" if self._is_interrupted else "Finished"
        verdict = f"Campaigns that failed: {len(self._failures)}" if self._failures else None
        print(f"{ending}: {scope}. {verdict or 'Every promise held'}.")
        return not (self._failures or self._is_interrupted)


def _print_row(name, tally):
    figures = [f"{tally[column]:,}" for column in _COUNTS]
    figures += [f"{tally[column] / (tally['faults'] or 1):.2f}" for column in ("cpu", "seconds")]
    print(f"| {name} | {' | '.join(figures)} |")
