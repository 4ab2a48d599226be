"""What one local process is started with, and the folder that holds it for as long as it runs.

run folder/   lease, record, sockets, gateway, k-1 to k-4, u*   out of code's reach
    in/       scripts                                           read-only in a sandbox
"""

import json
import os
import secrets
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from cellwright.guest.constants import PROXY_PORT
from cellwright.runtimes.code_bundle import script
from cellwright.runtimes.local.cgroups import memory_of_daemon
from cellwright.runtimes.support.sockets import socket_folder

LEASE = "lease"
SCRIPTS = "in"
# Where the supervisor gives out sockets of the sandbox's network, and where the gateway listens.
SOCKETS, GATEWAY = "sockets", "gateway"
# As much as Docker gives.
_LEAST_SHARED_BYTES = 64 << 20
_KERNEL_PORTS = ("shell_port", "iopub_port", "stdin_port", "control_port")
_EXPORT = 'while [ "$1" != -- ]; do export "$1"; shift; done; shift; exec "$@"'


def new_run_folder(home: Path) -> Path:
    run_folder = socket_folder(home).resolve() / secrets.token_hex(6)
    run_folder.mkdir(mode=0o700)
    (run_folder / SCRIPTS).mkdir()
    return run_folder


@dataclass
class LaunchPlan:
    """Builds one process's command line, and holds the descriptors that it inherits."""

    run_folder: Path
    # For the supervisor, so never one that code could have changed.
    python: str
    working_folder: Path
    environment: dict[str, str]
    grace: float = 0
    memory_bytes: int | None = None
    file_bytes: int | None = None
    # Whether the sandbox has a loopback of its own, and whether the watcher relays connections.
    has_own_network: bool = False
    has_gateway: bool = False
    # With neither, the port on the machine's loopback at which code finds the HTTP proxy.
    proxy_port: int | None = None
    _proxy_listener: int = 0
    # Whether the watcher makes the Unix sockets, and whether others may then bind and listen.
    has_watched_sockets: bool = False
    is_network_open: bool = False
    # What the process inherits. `close` closes our own copies.
    descriptors: list[int] = field(default_factory=list)

    @property
    def scripts(self) -> Path:
        return self.run_folder / SCRIPTS

    @property
    def shared_memory_bytes(self) -> int:
        """The most for /dev/shm. No process is blamed for it, so Linux would kill any other."""
        shares = [memory_of_daemon() // 4, psutil.virtual_memory().available // 2]
        shares += [self.memory_bytes // 2] if self.memory_bytes else []
        return max(min(shares), _LEAST_SHARED_BYTES)

    def inherit(self, descriptor: int) -> int:
        self.descriptors.append(descriptor)
        return descriptor

    def listen(self, name: str, kind: int = socket.SOCK_STREAM) -> int:
        with socket.socket(socket.AF_UNIX, kind) as listener:
            listener.bind(os.fspath(self.run_folder / name))
            listener.listen(socket.SOMAXCONN)
            return self.inherit(listener.detach())

    def listen_for_proxy(self) -> None:
        """The supervisor keeps this listener, so the port outlasts a daemon."""
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            self.proxy_port = listener.getsockname()[1]
            self._proxy_listener = self.inherit(listener.detach())

    def kernel(self, python: str) -> tuple[dict[str, Any], list[str]]:
        """Binds a kernel's sockets. Gives what connects to them, and the command that serves."""
        connection = {
            "transport": "ipc",
            "ip": str(self.run_folder / "k"),
            "key": secrets.token_hex(32),
            "signature_scheme": "hmac-sha256",
            **{name: number for number, name in enumerate(_KERNEL_PORTS, 1)},
        }
        connection_file = self.scripts / "connection.json"
        connection_file.write_text(json.dumps(connection))
        listeners = [self.listen(f"k-{connection[name]}") for name in _KERNEL_PORTS]
        for listener in listeners:
            os.set_blocking(listener, False)
        main = self.write_guest("launch.ipykernel_main")
        options = "-f", str(connection_file), "--HistoryManager.enabled=False"
        return connection, [python, main, ",".join(map(str, listeners)), *options]

    def write_guest(self, module: str) -> str:
        path = self.scripts / f"{module.rpartition('.')[2]}.py"
        path.write_text(script(f"guest.{module}"), encoding="utf-8")
        return str(path)

    def script(self, module: str) -> list[str]:
        """A command for guest code that nothing in the environment can influence."""
        return [self.python, "-I", "-S", "-B", self.write_guest(module)]

    def network_variables(self) -> dict[str, str]:
        """Those for a closed network. guest/kernel/last_outcome.py reads CELLWRIGHT_NETWORK."""
        if not (self.has_own_network or self.has_gateway or self.proxy_port):
            return {"CELLWRIGHT_NETWORK": "closed"}
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        proxies = dict.fromkeys(names, f"http://127.0.0.1:{self.proxy_port or PROXY_PORT}")
        if not self.has_gateway:
            return {"CELLWRIGHT_NETWORK": "proxy", **proxies}
        # Names are looked up by TCP, as under Landlock code has no other sockets.
        return {"CELLWRIGHT_NETWORK": "relayed", "RES_OPTIONS": "use-vc ndots:0", **proxies}

    def with_loader_variables(self, command: Sequence[str]) -> list[str]:
        """Sets LD_* for the command alone, or the watcher could load a library of the project's."""
        names = [name for name in self.environment if name.startswith(("LD_", "DYLD_", "GCONV_"))]
        pairs = [f"{name}={self.environment.pop(name)}" for name in names]
        # One shell for all, since macOS drops DYLD_* whenever a program of the system starts.
        return ["/bin/sh", "-c", _EXPORT, "sh", *pairs, "--", *command] if pairs else [*command]

    def supervised(self, command: Sequence[str], most_tasks: int = 0) -> list[str]:
        """The command under a supervisor, with its limits."""
        sockets = self.listen(SOCKETS) if self.has_own_network or self.proxy_port else 0
        limits = self.file_bytes or 0, most_tasks
        arguments = *limits, sockets, self._proxy_listener, self.listen(LEASE), self.grace
        return [*self.script("launch.entry"), *map(str, arguments), *command]

    def watched(self, command: Sequence[str], options: Mapping[str, object]) -> list[str]:
        """The whole command line under a watcher, which stays outside any sandbox."""
        options_file = self.run_folder / "watcher.json"
        link = self.listen(GATEWAY, socket.SOCK_SEQPACKET) if self.has_gateway else 0
        sockets = str(self.run_folder / SOCKETS) if self.has_own_network else None
        gateway = {"link": link, "sockets": sockets} if link else None
        if self.has_watched_sockets:
            unix = {"folder": str(self.run_folder), "is_network_open": self.is_network_open}
            options = {**options, "unix_sockets": unix}
            self.environment["CELLWRIGHT_WATCH_SOCKETS"] = "1"
        options_file.write_text(json.dumps({**options, "gateway": gateway}))
        ours = [os.path.realpath(sys.executable), "-I", "-S", "-B", "-X", "utf8"]
        main = self.write_guest("watcher.watcher_main")
        return [*ours, main, str(options_file), str(link), *command]

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
