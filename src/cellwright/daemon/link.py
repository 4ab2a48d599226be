"""A client's connection to the daemon, which it starts if need be. Standard library only.

Both sides send lines of JSON. The client's first line says who it is, the daemon's says whether
it is welcome, and what follows is MCP or a command.
"""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

from cellwright import __version__
from cellwright.errors import Refusal
from cellwright.runtimes.support.sockets import socket_folder
from cellwright.settings import Settings

READY = b"ready\n"
_ATTEMPTS = 8


def socket_path(home: Path) -> Path:
    return socket_folder(home) / "daemon"


def json_line(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


class DaemonConnection:
    """A client's socket to the daemon."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.lines = connection.makefile("rb")

    def send(self, message: dict[str, Any]) -> None:
        self.connection.sendall(json_line(message))

    def close(self) -> None:
        self.lines.close()
        self.connection.close()


def _hello(settings: Settings, kind: str, connection_id: str) -> dict[str, Any]:
    return {
        "kind": kind,
        "connection": connection_id,
        "version": __version__,
        "settings": settings.to_json(),
    }


def connect(
    settings: Settings, kind: Literal["mcp", "control"], connection_id: str
) -> DaemonConnection:
    for attempt in range(_ATTEMPTS):
        # A daemon that is dying still accepts connections for a moment, and drops them.
        time.sleep(0.02 * attempt**2)
        connection = dial(settings.home) or _start_daemon(settings)
        if connection is None:
            continue
        link = DaemonConnection(connection)
        try:
            link.send(_hello(settings, kind, connection_id))
            welcome = json.loads(link.lines.readline())
        except (OSError, ValueError):
            # The daemon was exiting, or is making way for our newer version.
            link.close()
            continue
        if "error" not in welcome:
            return link
        link.close()
        raise Refusal(welcome["error"], welcome["message"])
    raise Refusal(
        "runtime_unavailable",
        f"The daemon does not answer. {settings.home / 'daemon.log'} may say why.",
    )


def dial(home: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(os.fspath(socket_path(home)))
    except (FileNotFoundError, ConnectionRefusedError, ConnectionResetError):
        connection.close()
        return None
    return connection


def start_lock(home: Path) -> BinaryIO:
    """Takes the lock that lets only one of several clients start the daemon."""
    socket_folder(home)
    lock = (home / "start.lock").open("wb")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def displace_daemon(settings: Settings) -> None:
    """Asks a running daemon to exit. Hold the start lock, or a client will start another."""
    if (connection := dial(settings.home)) is None:
        return
    with closing(DaemonConnection(connection)) as link, suppress(ConnectionError):
        link.send(_hello(settings, "control", "serve"))
        link.send({"command": "make_way", "arguments": {}})
        for message in map(json.loads, link.lines):
            if "error" in message:
                raise Refusal(message["error"], message["message"])


def _start_daemon(settings: Settings) -> socket.socket | None:
    home, log_path = settings.home, settings.home / "daemon.log"
    with start_lock(home):
        if connection := dial(home):
            return connection
        with open(log_path, "ab") as log:
            started = subprocess.run(
                [sys.executable, "-P", "-m", "cellwright.service", home, str(settings.idle_exit)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                check=False,
            )
    if not started.stdout.endswith(READY):
        cause = started.stdout.decode(errors="replace").strip() or f"See {log_path}."
        raise Refusal("runtime_unavailable", f"The daemon could not start. {cause}")
    return dial(home)
