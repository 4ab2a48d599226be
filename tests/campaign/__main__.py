"""Injects faults while three clients work. The exit status is 1 if a promise is broken."""

import argparse
import signal
import sys
from pathlib import Path

from support.harness import REPOSITORY

from .catalog import FAULTS
from .jobs import Jobs, plan


def parse():
    parser = argparse.ArgumentParser(prog="campaign", description=__doc__)
    parser.add_argument("--runtime", nargs="+", choices=FAULTS, default=["local"])
    parser.add_argument("--faults", nargs="+", type=int, default=[500], help="for each runtime")
    parser.add_argument("--jobs", type=int, default=1, help="how many campaigns run at once")
    parser.add_argument("--seed", type=int, default=0, help="of the first campaign")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="such as kill_the_daemon")
    parser.add_argument("--evidence", type=Path, default=REPOSITORY / ".bench/broken-promise")
    parser.add_argument("--cluster", help="for kubernetes: an administrator's kubeconfig")
    parser.add_argument("--cluster-image", help="a kernel image that its nodes can get")
    options = parser.parse_args()
    if len(options.faults) != len(options.runtime) or min(*options.faults, options.jobs) < 1:
        parser.error("give one number of --faults for each --runtime, and all numbers above 0")
    if "kubernetes" in options.runtime and not (options.cluster and options.cluster_image):
        parser.error("kubernetes needs --cluster and --cluster-image")
    for runtime in options.runtime:
        if unknown := set(options.only or ()) - set(FAULTS[runtime]):
            parser.error(f"{', '.join(unknown)}: {runtime} has {', '.join(FAULTS[runtime])}")
    return options


def main():
    options = parse()
    # A shell's `&` has SIGINT ignored.
    for sign in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(sign, signal.default_int_handler)
    jobs = Jobs(plan(options))
    jobs.run(options.jobs)
    sys.exit(not jobs.report())


main()
