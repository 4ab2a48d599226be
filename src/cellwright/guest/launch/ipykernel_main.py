"""Starts a stock ipykernel that loses no output to a slow reader, and has no needless waits.

python ipykernel_main.py DESCRIPTORS OPTION...

The daemon has bound the sockets, and DESCRIPTORS lists them in the order of their ports. The kernel
therefore never sees their folder, and cannot put a link where the daemon will connect.
"""

from __future__ import annotations

import codecs
import gc
import os
import select
import sys
import threading
from typing import Any

# Until the kernel is up: its start makes next to no garbage, and no client uses its debugger,
# which is a fifth of the imports.
gc.disable()
sys.modules.setdefault("debugpy", None)  # type: ignore[arg-type]

import zmq  # noqa: E402
from ipykernel.iostream import OutStream  # noqa: E402
from ipykernel.kernelapp import IPKernelApp  # noqa: E402

_QUEUED_MESSAGES = 64
_PIPE_BYTES = 65536
_listeners: list[int] = []


class PromptStream(OutStream):  # type: ignore[misc]
    """An output stream that skips needless flushes, each of which would wait for another thread.

    It also reads what was written to the descriptor, where a stock kernel can only sleep and wait.
    """

    _fid: int | None = None
    _flushes_due = 0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._reading = threading.RLock()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        super().__init__(*arguments, **options)

    def write(self, string: str) -> Any:
        written = super().write(string)
        # The first flush hands the text to the socket's thread, and the second waits for the send.
        self._flushes_due = 2
        return written

    def flush(self) -> None:
        if self._is_master_process():
            self._read_descriptor()
        if self._flushes_due > 0:
            self._flushes_due -= 1
            super().flush()

    def _watch_pipe_fd(self) -> None:
        while self._is_readable(None) and self._read_descriptor():
            pass

    def _is_readable(self, seconds: float | None) -> bool:
        return self._fid is not None and bool(select.select([self._fid], [], [], seconds)[0])

    def _read_descriptor(self) -> bool:
        """Forwards what was written to the descriptor. False once there will be no more."""
        with self._reading:
            if self._fid is None or not self._is_readable(0):
                return True
            data = os.read(self._fid, _PIPE_BYTES)
            if not (data and self._should_watch):
                return False
            self.write(self._decoder.decode(data))
            return True


class LosslessKernelApp(IPKernelApp):  # type: ignore[misc]
    """A kernel on the daemon's sockets, which waits when its output is not being read."""

    def init_iopub(self, context: Any) -> None:
        usual = context.sockopts
        context.sockopts = {**usual, zmq.XPUB_NODROP: 1, zmq.SNDHWM: _QUEUED_MESSAGES}
        super().init_iopub(context)
        context.sockopts = usual

    def _try_bind_socket(self, socket: Any, port: int) -> Any:
        socket.setsockopt(zmq.USE_FD, _listeners[port - 1])
        return super()._try_bind_socket(socket, port)

    def init_control(self, context: Any) -> None:
        super().init_control(context)
        # It cannot reach the shell's socket, and its retries would pass for a cell's network use.
        if debugger_socket := getattr(self, "debug_shell_socket", None):
            debugger_socket.close(linger=0)

    def init_heartbeat(self) -> None:
        """Starts no heartbeat, as the supervisor reports the kernel's death."""

    def write_connection_file(self, **_: Any) -> None:
        """Does nothing, as the daemon wrote the file and it is read-only."""


def main() -> None:
    # ipykernel echoes subprocesses' output to the real stderr, which would fill the disk. The
    # log file behind it is only for a start that fails.
    start_log = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    del sys.path[0]
    _listeners.extend(map(int, sys.argv.pop(1).split(",")))
    for listener in _listeners:
        os.set_inheritable(listener, False)
    # Later collections, and those at exit, then pass over what the imports made.
    gc.freeze()
    app = LosslessKernelApp.instance(outstream_class="__main__.PromptStream")
    try:
        app.initialize()
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=start_log, flush=True)
        os._exit(1)
    start_log.close()
    app.kernel._execute_sleep = 0
    # Otherwise the logger makes a record of every message, for handlers that drop them.
    app.log.setLevel(app.log_level)
    if sys.modules["debugpy"] is None:
        del sys.modules["debugpy"]
    gc.enable()
    app.start()


if __name__ == "__main__":
    main()
