"""Kernels on this host that belong to no workspace.

A daemon that is killed while a kernel starts or stops leaves one that the store does not name.
Nobody would adopt it, and it would hold its memory until its orphan timeout.
"""

import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cellwright.runtimes.api.launch import Handle
from cellwright.runtimes.support.sockets import socket_folder


def end_orphans(home: Path, known: Sequence[Handle]) -> None:
    """For a daemon that has started no process yet. guest/launch/supervisor.py obeys the `K`."""
    named = json.dumps(known)
    for lease in socket_folder(home).glob("*/lease"):
        if lease.parent.name not in named:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.setblocking(False)
                connection.connect(str(lease))
                connection.send(b"K")
