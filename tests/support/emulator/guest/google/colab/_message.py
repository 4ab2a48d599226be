"""Requests to the front end: out on iopub, back on stdin."""

import itertools
import math
import time

from IPython import get_ipython

from .errors import Error

_request_ids = itertools.count(1)


class MessageError(Error):
    pass


def send_request(request_type, request_body, parent=None, expect_reply=True):
    shell = get_ipython()
    metadata = {"colab_request_type": request_type}
    if expect_reply:
        metadata["colab_msg_id"] = next(_request_ids)
    if parent is None and shell.parent_header:
        parent = {"header": {"session": shell.parent_header["header"]["session"]}}
    kernel, content = shell.kernel, {"request": request_body}
    kernel.session.send(kernel.iopub_socket, "colab_request", content, parent, metadata=metadata)
    return metadata.get("colab_msg_id")


def read_reply_from_input(message_id, timeout_sec=None):
    """Like Google's, this discards all other input, and returns None when time is up."""
    kernel = get_ipython().kernel
    deadline = time.monotonic() + (timeout_sec or math.inf)
    while time.monotonic() < deadline:
        if not kernel.stdin_socket.poll(25):
            continue
        _, message = kernel.session.recv(kernel.stdin_socket)
        match message["content"].get("value"):
            case {"type": "colab_reply", "colab_msg_id": answered, **reply}:
                if answered != message_id:
                    continue
                if "error" in reply:
                    raise MessageError(reply["error"])
                return reply.get("data")
    return None


def blocking_request(request_type, request="", timeout_sec=5, parent=None):
    return read_reply_from_input(send_request(request_type, request, parent), timeout_sec)
