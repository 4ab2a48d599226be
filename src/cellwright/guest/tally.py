"""For a kernel behind a Jupyter server, whose connection can break and whose output can be cut.

It numbers each request's output, so that the daemon knows exactly when some is missing, and
remembers how requests ended, so that none is run twice or waited for in vain.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
import time
from collections import deque
from typing import Any

_OUTPUTS = ("stream", "display_data", "update_display_data", "execute_result", "error")
_REMEMBERED_REQUESTS = 64
# A stock server drops all output past 1 MB and 1,000 messages a second, taken over 3 s. The
# margin is for messages that it receives closer together than we sent them.
_WINDOW_SECONDS = 3.5
_WINDOW_BYTES = 2_400_000
_WINDOW_MESSAGES = 2400

_kernel: Any = None
_requests: dict[str, dict[str, Any]] = {}
_lock = threading.RLock()


def install(shell: Any) -> None:
    global _kernel
    _kernel = shell.kernel
    send, kernel_pid, pace = _kernel.session.send, os.getpid(), _Pace()

    def counting_send(
        stream: Any, kind: Any, content: Any = None, parent: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if os.getpid() != kernel_pid or not (isinstance(kind, dict) or parent):
            return send(stream, kind, content, parent, *args, **kwargs)
        message = kind
        if not isinstance(kind, dict):
            message = _kernel.session.msg(kind, content, parent, metadata=kwargs.get("metadata"))
        kind = message["header"]["msg_type"]
        if kind not in ("status", "execute_reply"):
            text = message["content"].get("text", "") if kind == "stream" else ""
            pace.wait_for_room(len(_kernel.session.pack({"text": text})))
        # Held while sending, so that the numbers are in the order of arrival.
        with _lock:
            _count(kind, message)
            return send(stream, message, None, None, *args, **kwargs)

    _kernel.session.send = counting_send


def _count(kind: str, message: dict[str, Any]) -> None:
    parent = message["parent_header"]
    if kind == "execute_input":
        _requests[parent["msg_id"]] = {"parent": parent, "sent": 0, "reply": None}
        if len(_requests) > _REMEMBERED_REQUESTS:
            del _requests[next(iter(_requests))]
    if (request := _requests.get(parent.get("msg_id"))) is None:
        return
    if kind == "execute_reply":
        request["reply"] = {
            key: message["content"].get(key) for key in ("status", "execution_count")
        }
    elif kind in _OUTPUTS or kind == "status":
        tally = {"before": request["sent"], "reply": request["reply"]}
        message["metadata"] = {**message["metadata"], "cellwright": tally}
        request["sent"] += kind != "status"


class _Pace:
    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque()
        self._bytes = 0

    def wait_for_room(self, size: int) -> None:
        while True:
            with _lock:
                now = time.monotonic()
                while self._recent and self._recent[0][0] < now - _WINDOW_SECONDS:
                    self._bytes -= self._recent.popleft()[1]
                fits = self._bytes + size <= _WINDOW_BYTES and len(self._recent) < _WINDOW_MESSAGES
                if fits or not self._recent:
                    self._recent.append((now, size))
                    self._bytes += size
                    return
                pause = self._recent[0][0] + _WINDOW_SECONDS - now
            time.sleep(pause)


def settle_in(folder: str, message_bytes: int, consent_seconds: float) -> None:
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    sys.modules["_cellwright_wire"].limit_messages(message_bytes)
    with contextlib.suppress(Exception):
        _wait_longer_for_consent(importlib.import_module("google.colab._message"), consent_seconds)


def _wait_longer_for_consent(messages: Any, seconds: float) -> None:
    """drive.mount() allows two minutes, too few for a link that goes through a chat."""
    ask = messages.blocking_request

    def patient_request(request_type: str, *args: Any, **kwargs: Any) -> Any:
        if request_type == "request_auth" and kwargs.get("timeout_sec"):
            kwargs["timeout_sec"] = max(kwargs["timeout_sec"], seconds)
        return ask(request_type, *args, **kwargs)

    messages.blocking_request = patient_request


def repeat_endings(request_ids: list[str]) -> list[str]:
    """Say again that these requests are over. Gives those that never arrived."""
    for request_id in request_ids:
        if request := _requests.get(request_id):
            idle = {"execution_state": "idle"}
            _kernel.session.send(_kernel.iopub_socket, "status", idle, request["parent"])
    return [request_id for request_id in request_ids if request_id not in _requests]
