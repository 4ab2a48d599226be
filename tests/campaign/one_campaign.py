"""One campaign, in the namespaces that jobs.py makes for it. It reports in lines of JSON."""

import json
import os
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from .catalog import FAULTS
from .fleets import Pods, Vms
from .isolated_site import IsolatedSite
from .jobs import Order
from .runner import Campaign
from .sabotage import sabotage_each_check


def _tell(**news):
    print(json.dumps(news), flush=True)


def _cpu_seconds():
    """A lower bound: parents count the children that they reap, but none that die with them."""
    found = (each.info["cpu_times"] for each in psutil.process_iter(["cpu_times"]))
    return sum(sum(times[:4]) for times in found if times)


def _run(campaign, order):
    campaign.check(campaign.ledger.current)
    cpu, began, workspaces = _cpu_seconds(), time.monotonic(), 0
    for number, fault in enumerate(campaign.faults(order.faults), 1):
        tally = campaign.run_round(number, fault)
        before = cpu, began, workspaces
        cpu, began, workspaces = _cpu_seconds(), time.monotonic(), len(campaign.ledger.workspaces)
        costs = {"faults": 1, "cpu": max(0, cpu - before[0]), "seconds": began - before[1]}
        _tell(fault=fault.__name__, tally={**tally, **costs}, workspaces=workspaces - before[2])
    for name, problem in sabotage_each_check(campaign) if order.has_sabotage else ():
        _tell(sabotaged=name, problem=problem)
    campaign.finish()


def _fleet_for(order, stack, folder):
    if order.runtime == "kubernetes":
        return Pods(stack, folder, *order.cluster)
    return Vms(stack, folder) if order.runtime == "colab" else None


def main():
    # Faults pick their victims among all the processes that they see.
    if os.getppid() != 1 or psutil.Process(1).cmdline()[-1] != sys.argv[1]:
        sys.exit("This runs only in namespaces of its own. Use `python -m campaign`.")
    order, folder = Order(**json.loads(sys.argv[1])), Path(tempfile.gettempdir())
    with ExitStack() as stack:
        site = IsolatedSite(folder, order.runtime, _fleet_for(order, stack, folder))
        campaign = Campaign(site, order.seed, [FAULTS[order.runtime][name] for name in order.kinds])
        try:
            _run(campaign, order)
        except Exception as error:
            rounds = [line[4:] for line in campaign.transcript if line.startswith("--- ")]
            told = f"At {(rounds or ['the start'])[-1]}:\n{traceback.format_exc(-3)}"
            # What a command such as git printed.
            told += getattr(error, "output", "")
            with suppress(OSError):
                site.keep_evidence(Path(order.evidence))
            Path(order.evidence, "calls.txt").write_text("\n".join(campaign.transcript))
            _tell(failure=f"{told}The home, the project and every call are in {order.evidence}.")
            stack.close()
            # A client may hang in a call. Leaving the namespaces ends every process.
            os._exit(1)


main()
