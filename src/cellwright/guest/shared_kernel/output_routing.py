"""In a kernel that a person uses too, keeps each output with the cell whose code made it.

ipykernel gives all output to the latest request. Here the person's streams never switch to an
agent's request: each of those has streams of its own, and its tasks and threads keep them.
"""

from __future__ import annotations

import codecs
import contextlib
import contextvars
import gc
import os
import select
import sys
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ipykernel.iostream import OutStream
from IPython.core.error import StdinNotImplementedError

from cellwright.guest.kernel import message_limits
from cellwright.guest.shared_kernel.protocol import REQUEST_KEY

_DESCRIPTORS = {"stdout": 1, "stderr": 2}
_DISPLAYS = ("display_data", "update_display_data", "clear_output")
_PIPE_BYTES = 1 << 20

_in_task: contextvars.ContextVar[RequestOutput | None] = contextvars.ContextVar("cellwright_output")
_in_thread: weakref.WeakKeyDictionary[threading.Thread, RequestOutput] = weakref.WeakKeyDictionary()
_shell: Any = None
_persons_request: Any = {}
_open: RequestOutput | None = None


class _Stream(OutStream):  # type: ignore[misc]
    def close(self) -> None:
        """Does nothing. ipykernel 6.17 cannot close a stream that watches no descriptor."""


class RequestOutput:
    """Where the output of one request of ours goes."""

    def __init__(self, request: Any) -> None:
        self.header = request["header"]
        self.streams = {}
        for name in _DESCRIPTORS:
            stream = _Stream(_shell.kernel.session, _shell.kernel.iopub_thread, name, watchfd=False)
            stream.set_parent(request)
            message_limits.pace(stream)
            self.streams[name] = stream


def _current() -> RequestOutput | None:
    """Returns the output of the request that this code belongs to. None in the person's code."""
    return _in_task.get(_in_thread.get(threading.current_thread()))


def _is_ours(request: Any) -> bool:
    return REQUEST_KEY in request.get("metadata", ())


def install(shell: Any) -> None:
    global _shell, _persons_request
    _shell, _persons_request = shell, shell.parent_header
    for name in _DESCRIPTORS:
        _route_stream(name)
    _route_displays()
    _route_input()
    _follow_threads()
    _follow_pools()


def _kernels_stream(name: str) -> Any:
    if isinstance(stream := getattr(sys, name), OutStream):
        return stream
    # The person has put something in front of it, such as a logger, and nothing else names it.
    return next(s for s in gc.get_objects() if issubclass(type(s), OutStream) and s.name == name)


def _route_stream(name: str) -> None:
    stream = _kernels_stream(name)
    write, flush, set_parent = stream.write, stream.flush, stream.set_parent

    def routed_write(text: str) -> Any:
        output = _current()
        return output.streams[name].write(text) if output else write(text)

    def routed_flush() -> Any:
        output = _current()
        return output.streams[name].flush() if output else flush()

    def set_persons_parent(request: Any) -> None:
        global _persons_request
        if not _is_ours(request):
            _persons_request = request
            set_parent(request)

    stream.write, stream.flush, stream.set_parent = routed_write, routed_flush, set_persons_parent


def _route_displays() -> None:
    session = _shell.kernel.session
    send = session.send

    def routed_send(socket: Any, message: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(message, dict) and message["header"]["msg_type"] in _DISPLAYS:
            if output := _current():
                message["parent_header"] = output.header
            elif _open and message["parent_header"] == _open.header:
                message["parent_header"] = _persons_request.get("header", {})
        return send(socket, message, *args, **kwargs)

    session.send = routed_send


def _route_input() -> None:
    ask = _shell.kernel._input_request

    def routed_ask(*args: Any, **kwargs: Any) -> Any:
        if _current() is not _open:
            raise StdinNotImplementedError("Only the cell that is running can ask for input.")
        return ask(*args, **kwargs)

    _shell.kernel._input_request = routed_ask


def _follow_threads() -> None:
    start = threading.Thread.start

    def start_with_output(thread: threading.Thread) -> None:
        if output := _current():
            _in_thread[thread] = output
        start(thread)

    threading.Thread.start = start_with_output  # type: ignore[method-assign,assignment]


def _follow_pools() -> None:
    """Routes a pool's output by who submitted the work, as its threads serve any cell."""
    submit = ThreadPoolExecutor.submit

    def submit_with_output(pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A pool of subinterpreters has to pickle its work.
        if type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, work, *args, **kwargs)
        return submit(pool, _perform_for, _current(), work, args, kwargs)

    ThreadPoolExecutor.submit = submit_with_output  # type: ignore[method-assign]


def _perform_for(output: RequestOutput | None, work: Any, args: Any, kwargs: Any) -> Any:
    with belonging_to(output):
        return work(*args, **kwargs)


@contextlib.contextmanager
def belonging_to(output: RequestOutput | None) -> Iterator[None]:
    token = _in_task.set(output)
    try:
        yield
    finally:
        _in_task.reset(token)


@contextlib.contextmanager
def diverted(request: Any) -> Iterator[None]:
    global _open
    output = _open = RequestOutput(request)
    try:
        with belonging_to(output), _own_descriptors(output):
            yield
    finally:
        # For displays and Colab's requests that the person's threads make from now on.
        _shell.set_parent(_persons_request)
        _open = None
        for stream in output.streams.values():
            stream.flush()


@contextlib.contextmanager
def _own_descriptors(output: RequestOutput) -> Iterator[None]:
    """Points stdout and stderr at pipes. A new process inherits them, even beyond the cell."""
    with contextlib.ExitStack() as undo:
        for name, descriptor in _DESCRIPTORS.items():
            pipe, persons = _Pipe(output.streams[name]), os.dup(descriptor)
            undo.callback(pipe.pass_on)
            undo.callback(os.close, persons)
            undo.callback(os.dup2, persons, descriptor)
            os.dup2(pipe.write_end, descriptor)
            os.close(pipe.write_end)
        yield


class _Pipe:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reading = threading.Lock()
        self._has_ended = False
        self._read_end, self.write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        threading.Thread(target=self._keep_reading, name="cellwright-output", daemon=True).start()

    def _keep_reading(self) -> None:
        readable = select.poll()
        readable.register(self._read_end, select.POLLIN)
        while not self._has_ended:
            readable.poll()
            self.pass_on()
        os.close(self._read_end)

    def pass_on(self) -> None:
        with self._reading, contextlib.suppress(BlockingIOError):
            if not self._has_ended:
                content = os.read(self._read_end, _PIPE_BYTES)
                self._stream.write(self._decoder.decode(content, final=not content))
                self._has_ended = not content
