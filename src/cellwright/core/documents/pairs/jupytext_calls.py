"""Calls the functions of jupytext_worker.py. They block, so use a thread."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from cellwright.text import shorten

_WORKER = "cellwright.core.documents.pairs.jupytext_worker"
_idle: list[subprocess.Popen[bytes]] = []


class JupytextFailure(Exception):
    """Why jupytext could not do it, as a clause."""


class UnsupportedFormat(JupytextFailure):
    """The script may be sound, but has a format that needs another program."""


def call(function: str, *arguments: object) -> Any:
    request = json.dumps([function, arguments]).encode() + b"\n"
    line = b""
    # An idle worker may have ended itself by now.
    with suppress(IndexError):
        line = _ask(_idle.pop(), request)
    if not (line := line or _ask(_start(), request)):
        raise JupytextFailure("jupytext ran out of time or memory")
    if "error" in (answer := json.loads(line)):
        failure = UnsupportedFormat if answer["is_unsupported"] else JupytextFailure
        raise failure(shorten(" ".join(answer["error"].split()), 300).rstrip("."))
    return answer["result"]


def _start() -> subprocess.Popen[bytes]:
    try:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ},
        )
    except OSError as error:
        raise JupytextFailure(f"jupytext could not be started ({error.strerror})") from None
    threading.Thread(target=worker.wait, daemon=True).start()
    return worker


def _ask(worker: subprocess.Popen[bytes], request: bytes) -> bytes:
    """The answer, or nothing if the worker has ended."""
    assert worker.stdin
    assert worker.stdout
    with suppress(OSError):
        worker.stdin.write(request)
        worker.stdin.flush()
        if (line := worker.stdout.readline()).endswith(b"\n"):
            _idle.append(worker)
            return line
    with suppress(OSError), worker:
        worker.kill()
    return b""
