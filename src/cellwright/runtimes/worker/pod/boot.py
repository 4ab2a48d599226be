"""A pod's command: python -c BOOT ORPHAN_SECONDS. The first caller brings the worker's code.

A pod keeps its command through upgrades of the daemon. So the socket's name, the greeting's keys
and the names `Steward` and `serve` are a stored format, and cannot change.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import types
from typing import Any


def next_caller(listener: socket.socket) -> tuple[socket.socket, list[int], dict[str, Any]]:
    """Waits for an exec. Gives its connection, its input and output, and the daemon's greeting."""
    while True:
        connection, streams = listener.accept()[0], list[int]()
        try:
            streams = socket.recv_fds(connection, 1, 2)[1]
            return connection, streams, json.loads(connection.makefile("rb").readline())
        except (OSError, ValueError):
            for descriptor in (connection.detach(), *streams):
                os.close(descriptor)


def main() -> None:
    # Only an orphan ends with 0, which is the one ending that Kubernetes does not restart.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]))
    listener = socket.create_server("\0cellwright", family=socket.AF_UNIX)
    caller = next_caller(listener)
    try:
        for name, source in caller[2]["modules"].items():
            module = sys.modules[name] = types.ModuleType(name)
            exec(compile(source, f"<{name}>", "exec"), module.__dict__)
        worker = module.Steward(float(sys.argv[1]), caller[2]["scripts"])
    except Exception as error:
        os.write(caller[1][1], json.dumps({"failure": str(error)}).encode() + b"\n")
        raise
    worker.serve(caller, lambda: next_caller(listener))


if __name__ == "__main__":
    main()
