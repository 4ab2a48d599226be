"""The pod's end of the exec stream. One thread passes frames, and each call has its own."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import zmq

from cellwright.runtimes.worker import clean_room, disk, packages
from cellwright.runtimes.worker.dispatch import Dispatcher
from cellwright.runtimes.worker.pod import layout, processes, transfers, wheels
from cellwright.runtimes.worker.pod.frames import Frame, Frames

_dispatcher = Dispatcher(clean_room, disk, layout, packages, processes, transfers, wheels)
# Past this much unconfirmed output, code that prints has to wait.
_AHEAD_BYTES = 4 << 20
_GAP_BYTES = 32 << 20
# The daemon speaks far more often. A stream can look open long after its other end has gone.
_SILENCE_SECONDS = 90

# An exec's connection to us, its input and output, and the daemon's greeting.
Caller = tuple[socket.socket, list[int], dict[str, Any]]


class PodWorker:
    """Serves one daemon at a time, and keeps the workspace's kernel for the next."""

    def __init__(self, version: int, orphan_seconds: float, scripts: dict[str, str]) -> None:
        layout.initialize(scripts)
        self._version = version
        self._orphan_seconds = orphan_seconds
        self._instance = secrets.token_hex(8)
        self._frames = Frames()
        self._daemon = None
        self._caller: Caller | None = None
        self._heard = time.monotonic()
        self._posted: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._woken, self._waker = os.pipe()

    def serve(self, first: Caller, next_caller: Callable[[], Caller]) -> None:
        def accept_callers() -> None:
            while True:
                self._post(partial(self._greet, next_caller()))

        threading.Thread(target=accept_callers, daemon=True).start()
        self._greet(first)
        while True:
            self._step()

    def _post(self, step: Callable[[], None]) -> None:
        """Has the main thread take a step, from another thread."""
        self._posted.put(step)
        os.write(self._waker, b".")

    def _step(self) -> None:
        """Waits for something to do, and does it."""
        frames, caller = self._frames, self._caller
        readers: dict[Any, Callable[[], None]] = {}
        has_room = frames.unconfirmed_bytes < (_AHEAD_BYTES if caller else _GAP_BYTES)
        for process in processes.running.values():
            for source in process.sources if has_room and process.backlog is None else ():
                readers[source] = partial(self._forward, process.receive(source))
            readers[process.lease.fileno()] = partial(self._finish, process)
        if caller:
            readers[caller[1][0]] = partial(self._read, caller)
        # Last, as a new caller changes what the others refer to.
        readers[self._woken] = self._run_posted
        waiting = [(source, zmq.POLLIN) for source in readers]
        if caller and frames.outgoing:
            waiting.append((caller[1][1], zmq.POLLOUT))
        for source, _ in zmq.zmq_poll(waiting, _SILENCE_SECONDS * 1000 if caller else -1):
            if source in readers:
                readers[source]()
        if self._caller and frames.outgoing:
            self._write(self._caller)
        if self._caller and time.monotonic() - self._heard > _SILENCE_SECONDS:
            self._disconnect()

    def _run_posted(self) -> None:
        for _ in os.read(self._woken, 4096):
            self._posted.get()()

    def _forward(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self._frames.send(*frame)

    def _finish(self, process: processes.Child) -> None:
        del processes.running[process.key]
        self._forward(process.finish())

    def _greet(self, caller: Caller) -> None:
        self._disconnect()
        signal.alarm(0)
        _, streams, greeting = self._caller = caller
        self._heard = time.monotonic()
        if greeting["daemon"] != self._daemon:
            self._daemon = greeting["daemon"]
            self._reset()
        welcome = {
            "version": self._version,
            "instance": self._instance,
            "received": self._frames.received,
            "kernels": [key for key, child in processes.running.items() if child.outlives_daemon],
            "sandbox_failure": layout.sandbox_failure,
        }
        self._frames.outgoing += json.dumps(welcome).encode() + b"\n"
        self._frames.resume(greeting["received"])
        greeting.clear()
        for stream in streams:
            os.set_blocking(stream, False)

    def _reset(self) -> None:
        """Drops all state but the workspace's kernel, which is all that a new daemon knows of."""
        unconfirmed, self._frames = self._frames.unconfirmed(), Frames()
        transfers.drop_all()
        for key, process in processes.running.items():
            if not process.outlives_daemon:
                process.order("K")
            elif process.backlog is None:
                process.backlog = [frame for frame in unconfirmed if frame[0] == ["message", key]]

    def _disconnect(self) -> None:
        if self._caller:
            connection, streams, _ = self._caller
            self._caller = None
            for descriptor in (connection.detach(), *streams):
                os.close(descriptor)
            self._frames.suspend()
            signal.setitimer(signal.ITIMER_REAL, self._orphan_seconds)

    def _write(self, caller: Caller) -> None:
        try:
            del self._frames.outgoing[: os.write(caller[1][1], self._frames.outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._disconnect()

    def _read(self, caller: Caller) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = os.read(caller[1][0], 1 << 20)
        if not data:
            self._disconnect()
            return
        self._heard = time.monotonic()
        for (kind, key, *rest), body in self._frames.receive(data):
            if kind == "call":
                work = self._frames, key, *rest, body
                threading.Thread(target=self._perform, args=work, daemon=True).start()
            elif kind == "ping":
                self._frames.send(["answer", key])
            elif kind == "start":
                self._start(key, *rest)
            elif process := processes.running.get(key):
                self._control(process, kind, rest, body)
            elif kind == "listen":
                self._frames.send(["ended", key, None, False])

    def _control(
        self, process: processes.Child, kind: str, details: list[Any], body: bytes
    ) -> None:
        if kind == "message":
            process.send(details[0], body)
        elif kind == "order":
            process.order(details[0])
        elif kind == "listen":
            self._forward(process.backlog or ())
            process.backlog = None

    def _start(self, key: str, options: dict[str, Any]) -> None:
        # End a kernel whose start a daemon did not live to record.
        for earlier in processes.running.values():
            if earlier.outlives_daemon and options["outlives_daemon"]:
                earlier.order("K")
        try:
            processes.running[key] = processes.Child(key, options)
        except (OSError, ValueError) as error:
            self._frames.send(["printed", key], f"{error}\n".encode())
            self._frames.send(["ended", key, 127, False])

    def _perform(
        self, frames: Frames, call_id: str, method: str, arguments: list[Any], body: bytes
    ) -> None:
        answer, body = _dispatcher.answer(method, [*arguments, body] if body else arguments)
        self._post(partial(frames.send, ["answer", call_id, answer], body))
