"""`cellwright mcp`."""

import os
import sys
from argparse import Namespace

from cellwright.daemon.relay import Relay
from cellwright.settings import resolve


def relay_stdio(options: Namespace, values: dict[str, str]) -> int:
    if sys.stdin.isatty():
        print("Serving MCP on stdio, for a client to launch. See --help.", file=sys.stderr)
    Relay(resolve(values)).run()
    # The other thread may be in the middle of a write, which a normal exit would trip over.
    os._exit(0)
