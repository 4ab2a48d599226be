"""Injects faults while three clients work. The exit status is 1 if a promise is broken."""

import argparse
import os
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from support.harness import REPOSITORY

from .faults import FAULTS
from .fleets import Pods, Vms
from .isolated_site import IsolatedSite, enter_namespaces
from .runner import Campaign
from .sabotage import sabotage_each_check

_COLUMNS = ("faults", "calls", "acknowledged", "of those, not ok", "refused", "cut off")


def run(campaign, count):
    campaign.check(campaign.ledger.current)
    for number, fault in enumerate(campaign.faults(count), 1):
        print(f"{number}/{count} {fault.__name__}", file=sys.stderr, flush=True)
        campaign.run_round(number, fault)
    for name, problem in sabotage_each_check(campaign):
        print(f"Sabotaged, {name} says: {problem[:100]}")
    campaign.finish()


def print_table(counts):
    print(f"| Fault | {' | '.join(map(str.capitalize, _COLUMNS))} |")
    for name, tally in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]:
        figures = " | ".join(f"{tally[column]:,}" for column in _COLUMNS)
        print(f"| {name.replace('_', ' ').capitalize()} | {figures} |")


def fleet_for(options, stack, folder):
    if options.runtime == "kubernetes":
        return Pods(stack, folder, options.cluster, options.cluster_image)
    return Vms(stack, folder) if options.runtime == "colab" else None


def main():
    parser = argparse.ArgumentParser(prog="campaign", description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runtime", choices=FAULTS, default="local")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="such as kill_the_daemon")
    parser.add_argument("--evidence", type=Path, default=REPOSITORY / ".bench/broken-promise")
    parser.add_argument("--cluster", help="for kubernetes: an administrator's kubeconfig")
    parser.add_argument("--cluster-image", help="a kernel image that its nodes can get")
    options = parser.parse_args()
    if options.runtime == "kubernetes" and not (options.cluster and options.cluster_image):
        parser.error("kubernetes needs --cluster and --cluster-image")
    kinds = {fault.__name__: fault for fault in FAULTS[options.runtime]}
    if unknown := set(options.only or ()) - set(kinds):
        parser.error(f"{', '.join(unknown)}: the faults are {', '.join(kinds)}")
    folder, began = enter_namespaces(), time.monotonic()
    with ExitStack() as stack:
        site = IsolatedSite(folder, options.runtime, fleet_for(options, stack, folder))
        campaign = Campaign(site, options.seed, [kinds[name] for name in options.only or kinds])
        try:
            run(campaign, options.faults)
        except Exception:
            print_table(campaign.counts)
            traceback.print_exc()
            site.keep_evidence(options.evidence)
            (options.evidence / "calls.txt").write_text("\n".join(campaign.transcript))
            print(f"The home, the project and every call are in {options.evidence}.", flush=True)
            stack.close()
            # A client may hang in a call. Leaving the namespaces ends every process.
            os._exit(1)
    print_table(campaign.counts)
    seconds, workspaces = time.monotonic() - began, len(campaign.ledger.workspaces)
    print(f"Every promise held: seed {options.seed}, {workspaces} workspaces, {seconds:.0f} s.")


main()
