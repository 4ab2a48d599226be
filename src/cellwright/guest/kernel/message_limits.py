"""Makes a kernel's messages timely, encodable and of bounded size."""

import json
import os
import sys
import threading
import time
from typing import Any

_PIECE_CHARACTERS = 128_000
_KEPT_CHARACTERS = 100_000
_PROMPT_LINES = 10
_PROMPT_WINDOW_SECONDS = 0.2
_message_bytes = 32_000_000


def install(shell: Any) -> None:
    session = shell.kernel.session
    session.pack = safe_packer(session.pack)
    for stream in (sys.stdout, sys.stderr):
        pace(stream)
    _flush_before_exit()


def limit_messages(most_bytes: int) -> None:
    global _message_bytes
    _message_bytes = most_bytes


def safe_packer(pack: Any) -> Any:
    def safe_pack(content: Any) -> Any:
        try:
            packed = pack(content)
        except UnicodeEncodeError:
            # A lone surrogate would lose the whole message, and an error would pass for success.
            packed = json.dumps(content, default=str).encode()
        return pack(_shrunk(content, len(packed))) if len(packed) > _message_bytes else packed

    return safe_pack


def _shrunk(content: dict[str, Any], size: int) -> dict[str, Any]:
    limit = f"the limit of {_message_bytes / 1e6:.0f} MB for one output"
    notice = f"[{size / 1e6:.0f} MB is over {limit}; save it to a file]"

    def ends(value: Any) -> Any:
        if isinstance(value, list):
            return [ends(item) for item in value]
        if isinstance(value, str) and len(value) > 2 * _KEPT_CHARACTERS:
            return f"{value[:_KEPT_CHARACTERS]}\n{notice}\n{value[-_KEPT_CHARACTERS:]}"
        return value

    smaller = {key: ends(value) for key, value in content.items()}
    if "data" in content and "comm_id" not in content:
        plain = ends(content["data"].get("text/plain", ""))
        # At the end too, since a reply leaves out the middle of a long text.
        smaller["data"] = {"text/plain": f"{plain}\n{notice}"}
        smaller["metadata"] = {}
    return smaller


def pace(stream: Any) -> None:
    """Sends heavy output in pieces, waiting for each, and sends occasional lines at once.

    ipykernel gathers text for 0.2 s. That turns heavy output into one message, and loses the last
    lines before a crash, which are the ones that matter.
    """
    write, kernel_pid, main_thread = stream.write, os.getpid(), threading.main_thread()
    unsent, window_start, prompt_lines = 0, 0.0, 0

    def flush() -> None:
        # A fork sends its text as it is written.
        if os.getpid() == kernel_pid:
            stream.flush()

    def paced_write(text: str) -> Any:
        nonlocal unsent, window_start, prompt_lines
        if not isinstance(text, str):
            return write(text)
        if (length := len(text)) > _PIECE_CHARACTERS:
            starts = range(0, length, _PIECE_CHARACTERS)
            return sum(paced_write(text[start : start + _PIECE_CHARACTERS]) for start in starts)
        write(text)
        unsent += length
        if unsent >= _PIECE_CHARACTERS:
            unsent = 0
            flush()
        if text[-1:] == "\n":
            now = time.monotonic()
            if now - window_start > _PROMPT_WINDOW_SECONDS:
                window_start, prompt_lines = now, 0
            if prompt_lines < _PROMPT_LINES and threading.current_thread() is main_thread:
                prompt_lines += 1
                # The first flush only queues the send behind its own barrier.
                flush()
                flush()
        return length

    stream.write = paced_write


def _flush_before_exit() -> None:
    exit_now, kernel_pid, streams = os._exit, os.getpid(), (sys.stdout, sys.stderr)

    def flush_and_exit(status: int) -> Any:
        try:
            if os.getpid() == kernel_pid:
                for stream in streams:
                    stream.flush()
                # ZeroMQ sends from a thread of its own, and offers nothing to wait on.
                time.sleep(0.05)
        finally:
            exit_now(status)

    os._exit = flush_and_exit
