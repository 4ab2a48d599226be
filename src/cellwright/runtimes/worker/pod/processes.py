"""Runs the kernels and shell commands of a pod, and turns what they send into frames."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import sys
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zmq

from cellwright.runtimes.worker.pod import layout
from cellwright.runtimes.worker.pod.frames import LARGEST_BYTES, PART_END, Frame
from cellwright.runtimes.worker.processes import usage_below
from cellwright.runtimes.worker.supervised import Supervised, shell_command

_CHANNELS = ("shell", "iopub", "stdin", "control")
_DELIMITER = b"<IDS|MSG>"
_PIECE_BYTES = 256_000
_LAST_OUTPUT_MS = 30
_MOST_LAST_READS = 200
# Under cgroups 2 and 1.
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")

running: dict[str, Child] = {}


class Child(Supervised):
    """A kernel or a shell command in the pod."""

    def __init__(self, key: str, options: dict[str, Any]) -> None:
        self.key = key
        self.outlives_daemon: bool = options["outlives_daemon"]
        # Until a new daemon has asked for it: what the last one never confirmed.
        self.backlog: list[Frame] | None = None
        self.sockets: dict[str, zmq.Socket[bytes]] = {}
        self._kills_before = _kills_for_memory()
        self._script = layout.SCRIPTS / key
        self._has_output = True
        self._socket_files: list[str] = []
        is_clean, is_kernel = options["is_clean"], options["command"] is None
        layout.make_folders(is_clean)
        folder = layout.place(is_clean) / "files" / options["folder"]
        folder.mkdir(parents=True, exist_ok=True)
        listeners: list[int] = []
        try:
            if is_kernel:
                command = self._prepare_kernel(listeners)
            else:
                command = shell_command(self._script, options["command"])
            variables = {**layout.variables(is_clean), **options["preload"], **options["secrets"]}
            if options["sandbox"] and not layout.sandbox_failure:
                command = layout.confined(command, is_clean, options["open_network"])
                if not options["open_network"]:
                    variables["CELLWRIGHT_NETWORK"] = "closed"
            # The largest file, with no limit on processes and neither of a sandbox's listeners.
            supervisor = [*layout.script("entry"), str(options["file_bytes"] or 0), "0", "0", "0"]
            lease = layout.SOCKETS / f"{key}-lease"
            # A kernel writes to its output only when its start fails.
            super().__init__(
                supervisor, lease, command, folder, variables, listeners, keeps_stdout=not is_kernel
            )
            lease.unlink()
        finally:
            for listener in listeners:
                os.close(listener)
        os.set_blocking(self.output, False)

    def _prepare_kernel(self, listeners: list[int]) -> list[str]:
        """Gives its command. Messages are unsigned, as only the worker stays connected."""
        place = layout.SOCKETS / self.key
        connection: dict[str, object] = {"transport": "ipc", "ip": str(place), "key": ""}
        for port, name in enumerate(_CHANNELS, 1):
            connection[f"{name}_port"] = port
            listener = socket.create_server(f"{place}-{port}", family=socket.AF_UNIX)
            self._socket_files.append(f"{place}-{port}")
            listener.setblocking(False)
            listeners.append(listener.detach())
            kind = zmq.SUB if name == "iopub" else zmq.DEALER
            end: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
            end.linger = 0
            if name == "iopub":
                # A short queue makes a flood wait in the kernel.
                end.rcvhwm = 16
                end.subscribe(b"")
            else:
                end.identity, end.sndhwm = self.key.encode(), 0
            end.connect(f"ipc://{place}-{port}")
            self.sockets[name] = end
        self._script.write_text(json.dumps(connection))
        launch = [sys.executable, str(layout.SCRIPTS / "ipykernel_main.py")]
        options = ["-f", str(self._script), "--HistoryManager.enabled=False"]
        return [*launch, ",".join(map(str, listeners)), *options]

    @property
    def sources(self) -> list[Any]:
        """The sockets and the pipe to poll, before `receive`."""
        return [*self.sockets.values(), *([self.output] if self._has_output else [])]

    def receive(self, source: Any) -> Iterator[Frame]:
        if source == self.output:
            if printed := os.read(self.output, _PIECE_BYTES):
                yield ["printed", self.key], printed
            self._has_output = bool(printed)
            return
        parts = source.recv_multipart()
        # All are connected by now, and code in the pod could reach them by their names.
        while self._socket_files:
            os.unlink(self._socket_files.pop())
        if _DELIMITER in parts:
            # After the signature. A widget's buffers are encoded, as they may hold any byte.
            start = parts.index(_DELIMITER) + 2
            body = PART_END.join([*parts[start : start + 4], *map(b64encode, parts[start + 4 :])])
            if len(body) < LARGEST_BYTES - 100:
                yield ["message", self.key], body

    def send(self, channel: str, body: bytes) -> None:
        self.sockets[channel].send_multipart([_DELIMITER, b"", *body.split(PART_END)])

    def finish(self) -> Iterator[Frame]:
        """Once the lease can be read: its last output, and how it ended."""
        code = self.wait()
        for _ in range(_MOST_LAST_READS):
            waiting = [(source, zmq.POLLIN) for source in self.sources]
            if not (ready := zmq.zmq_poll(waiting, _LAST_OUTPUT_MS) if waiting else []):
                break
            for source, _ in ready:
                yield from self.receive(source)
        os.close(self.output)
        for end in self.sockets.values():
            end.close()
        for path in (self._script, *layout.SOCKETS.glob(f"{self.key}-*")):
            path.unlink(missing_ok=True)
        was_killed = code in (-9, 137, None) and _kills_for_memory() > self._kills_before
        yield ["ended", self.key, code, was_killed], b""


def usage(key: str) -> dict[str, Any] | None:
    process = running.get(key)
    return usage_below(str(process.supervisor.pid)) if process else None


def _kills_for_memory() -> int:
    for path in _MEMORY_EVENTS:
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(path).read_text(), re.MULTILINE):
                return int(found[1])
    return 0
