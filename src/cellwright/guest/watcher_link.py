"""The kernel's side of the watcher: asks it for the record, and starts one on a remote machine."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellwright.guest import conventions
else:
    import _cellwright_conventions as conventions

# As in syscalls.py.
_OWN_CALL = 0x7FFFCE11
_PATIENCE_SECONDS = 20
_SYSTEM = ("/usr", "/lib", "/lib64", "/sys", "/etc")
# Run by a child of the kernel. The file is opened by a grandchild, which is the hardest to watch.
_TRIAL = f"""
import json, os, socket, sys
exec(sys.stdin.read(), names := {{}})
names["hand_over"](socket.socket(fileno=int(sys.argv[1])))
if not os.fork():
    open(sys.argv[2]).close()
    os._exit(0)
os.wait()
record = json.load(open({conventions.WATCHER + "end"!r}))
sys.exit(0 if sys.argv[2] in record["paths"] else "it did not see a file being opened")
"""

_is_watched: bool | None = None


def is_watched() -> bool:
    global _is_watched
    if _is_watched is None:
        _is_watched = False
        with contextlib.suppress(OSError):
            ask("")
            _is_watched = True
    return _is_watched


def own_call() -> int | None:
    """As `dir_fd`, with an absolute path, it keeps a call out of the record."""
    return _OWN_CALL if _is_watched else None


def ask(request: str) -> Any:
    with open(os.open(conventions.WATCHER + request, os.O_RDONLY), "rb", buffering=0) as answer:
        return json.loads(answer.read())


def watch_this_kernel(main: str, sources_json: str) -> str:
    """Gives the reason if it cannot be done. A filter stays for good, so a child tries it first."""
    global _is_watched
    if is_watched():
        return ""
    if os.getuid() and shutil.which("sudo") and not _has_no_new_privileges():
        return "it would stop sudo from working"
    sources = json.loads(sources_json)
    top = os.path.realpath(sys.modules["_cellwright_outcome"]._top)
    quiet = [*_SYSTEM, sys.prefix, sys.base_prefix]
    terms = json.dumps({"sources": sources, "top": top, "quiet": quiet, "may_mount": True}).encode()
    try:
        with _watcher(main, terms) as channel, tempfile.NamedTemporaryFile() as file:
            arguments = [_TRIAL, str(channel.fileno()), os.path.realpath(file.name)]
            trial = _python(arguments, sources["_cellwright_syscalls"].encode(), channel)
        if trial.returncode:
            return trial.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it failed"
        with _watcher(main, terms) as channel:
            exec(sources["_cellwright_syscalls"], names := dict[str, Any]())
            names["hand_over"](channel)
    except (OSError, subprocess.SubprocessError) as error:
        return str(error)
    _is_watched = None
    return "" if is_watched() else "it does not answer"


def _has_no_new_privileges() -> bool:
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        return "NoNewPrivs:\t1" in status.read()
    return False


def _python(
    arguments: list[str], given: bytes, channel: socket.socket, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        [sys.executable, "-I", "-S", "-B", "-c", *arguments],
        input=given,
        **{"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, **options},
        pass_fds=[channel.fileno()],
        timeout=_PATIENCE_SECONDS,
        check=False,
    )


@contextlib.contextmanager
def _watcher(main: str, terms: bytes) -> Iterator[socket.socket]:
    """It ends by itself when no process is left to watch, or no listener comes."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            arguments = [main, "-", str(theirs.fileno())]
            # Apart from the kernel, whose group gets every interrupt.
            _python(arguments, terms, theirs, stderr=subprocess.DEVNULL, start_new_session=True)
        ours.settimeout(_PATIENCE_SECONDS)
        if not ours.recv(1):
            raise OSError("the watcher did not start")
        yield ours
