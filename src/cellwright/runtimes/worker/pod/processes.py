"""A kernel or a shell command in the pod, under a keeper whose lease is the steward's."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zmq

from cellwright.runtimes.worker.pod import layout
from cellwright.runtimes.worker.pod.frames import LARGEST_BYTES, PART_END, Frame
from cellwright.runtimes.worker.processes import usage_below

_CHANNELS = ("shell", "iopub", "stdin", "control")
_DELIMITER = b"<IDS|MSG>"
_PIECE_BYTES = 256_000
_LAST_WORDS_MS = 30
_MOST_LAST_WORDS = 200
# Under cgroups 2 and 1.
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")

running: dict[str, Kept] = {}


class Kept:
    def __init__(self, key: str, terms: dict[str, Any]) -> None:
        self.key = key
        # It outlives the daemon that started it.
        self.lasts: bool = terms["lasts"]
        # Until a new daemon has asked for it: what the last one never confirmed.
        self.backlog: list[Frame] | None = None
        self.sockets: dict[str, zmq.Socket[bytes]] = {}
        self._kills_before = _kills_for_memory()
        self._script = layout.SCRIPTS / key
        self._listeners: list[socket.socket] = []
        is_clean, is_kernel = terms["is_clean"], terms["command"] is None
        layout.make_room(is_clean)
        folder = layout.place(is_clean) / "files" / terms["folder"]
        folder.mkdir(parents=True, exist_ok=True)
        command = self._kernel() if is_kernel else self._shell(terms["command"])
        variables = layout.variables(is_clean)
        if terms["sandbox"] and layout.can_confine():
            command = layout.confined(command, is_clean, terms["open_network"])
            variables.update({} if terms["open_network"] else {"CELLWRIGHT_NETWORK": "closed"})
        limits = terms["file_bytes"] or 0, 0, 0, self._listen("lease"), 0
        self.lease = socket.socket(socket.AF_UNIX)
        self.lease.connect(str(layout.SOCKETS / f"{key}-lease"))
        self._pipe, writing_end = os.pipe()
        os.set_blocking(self._pipe, False)
        self._has_output = True
        try:
            self.keeper = subprocess.Popen(
                [*layout.script("entry"), *map(str, limits), *command],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                # A kernel writes here only when its start fails.
                stdout=subprocess.DEVNULL if is_kernel else writing_end,
                stderr=writing_end,
                pass_fds=[listener.fileno() for listener in self._listeners],
                start_new_session=True,
            )
        finally:
            os.close(writing_end)
            for listener in self._listeners:
                listener.close()

    def _listen(self, name: str) -> int:
        path = str(layout.SOCKETS / f"{self.key}-{name}")
        self._listeners.append(socket.create_server(path, family=socket.AF_UNIX))
        return self._listeners[-1].fileno()

    def _shell(self, command: str) -> list[str]:
        self._script.write_text(command, encoding="utf-8")
        return [shutil.which("bash") or "/bin/sh", str(self._script)]

    def _kernel(self) -> list[str]:
        """Its messages are unsigned, as only the steward can reach its sockets."""
        place, descriptors = layout.SOCKETS / self.key, []
        connection: dict[str, object] = {"transport": "ipc", "ip": str(place), "key": ""}
        for port, name in enumerate(_CHANNELS, 1):
            connection[f"{name}_port"] = port
            descriptors.append(self._listen(str(port)))
            os.set_blocking(descriptors[-1], False)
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
        launch = [sys.executable, str(layout.SCRIPTS / "launch.py")]
        options = ["-f", str(self._script), "--HistoryManager.enabled=False"]
        return [*launch, ",".join(map(str, descriptors)), *options]

    @property
    def sources(self) -> list[Any]:
        """To poll, before `hear`."""
        return [*self.sockets.values(), *[self._pipe] * self._has_output]

    def hear(self, source: Any) -> Iterator[Frame]:
        if source == self._pipe:
            if printed := os.read(self._pipe, _PIECE_BYTES):
                yield ["printed", self.key], printed
            self._has_output = bool(printed)
            return
        parts = source.recv_multipart()
        if _DELIMITER in parts:
            # After the signature, and without the buffers that only widgets use.
            start = parts.index(_DELIMITER) + 2
            if len(body := PART_END.join(parts[start : start + 4])) < LARGEST_BYTES - 100:
                yield ["message", self.key], body

    def tell(self, channel: str, body: bytes) -> None:
        self.sockets[channel].send_multipart([_DELIMITER, b"", *body.split(PART_END)])

    def order(self, letter: str) -> None:
        with contextlib.suppress(OSError):
            self.lease.sendall(letter.encode())

    def finish(self) -> Iterator[Frame]:
        """Once the lease can be read: its last words, and how it ended."""
        code = None
        with self.lease, contextlib.suppress(OSError, ValueError):
            code = int(self.lease.recv(32))
        for _ in range(_MOST_LAST_WORDS):
            waiting = [(source, zmq.POLLIN) for source in self.sources]
            if not (ready := zmq.zmq_poll(waiting, _LAST_WORDS_MS) if waiting else []):
                break
            for source, _ in ready:
                yield from self.hear(source)
        self.keeper.wait()
        os.close(self._pipe)
        for end in self.sockets.values():
            end.close()
        for path in (self._script, *layout.SOCKETS.glob(f"{self.key}-*")):
            path.unlink(missing_ok=True)
        was_killed = code in (-9, 137, None) and _kills_for_memory() > self._kills_before
        yield ["ended", self.key, code, was_killed], b""


def usage(key: str) -> dict[str, Any] | None:
    process = running.get(key)
    return usage_below(str(process.keeper.pid)) if process else None


def _kills_for_memory() -> int:
    for path in _MEMORY_EVENTS:
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(path).read_text(), re.MULTILINE):
                return int(found[1])
    return 0
