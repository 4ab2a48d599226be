"""Gives each notebook's server a home of its own, and the same one after a kernel's restart."""

import fcntl
import hashlib
import itertools
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cellwright.errors import Refusal
from cellwright.in_notebook.options import StartOptions

_LEAVING_SECONDS = 30


@dataclass(frozen=True)
class HomeLock:
    """A home that this notebook's server has to itself."""

    workspace: str
    home: Path
    # It lasts as long as any process has this open.
    lock: BinaryIO


def lock_home(options: StartOptions) -> HomeLock:
    numbered = (f"shared-{number}" for number in itertools.count(2))
    names = [options.workspace] if options.workspace else itertools.chain(["shared"], numbered)
    try:
        options.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in names:
            digest = hashlib.sha256(os.fsencode(f"{options.root}\0{name}")).hexdigest()[:12]
            home = options.home / "hosted" / digest
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (home / "kernel.lock").open("a+b", buffering=0)
            if _take(lock):
                return HomeLock(name, home, lock)
            lock.close()
    except OSError as error:
        raise Refusal(
            "runtime_unavailable",
            f"{options.home} cannot be used: {error.strerror}. Set CELLWRIGHT_HOME to another "
            "folder.",
        ) from None
    raise Refusal(
        "runtime_unavailable",
        f"Another notebook serves the workspace {options.workspace} in {options.root}. Call "
        "cellwright.stop() there, or name another workspace.",
    )


def _take(lock: BinaryIO) -> bool:
    """Waits for a server whose kernel has ended, as that one is on its way out."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if _is_held_by_another(os.pread(lock.fileno(), 20, 0)):
                break
            time.sleep(0.05)
        else:
            lock.truncate(0)
            lock.write(b"%d" % os.getpid())
            return True
    return False


def _is_held_by_another(holder: bytes) -> bool:
    try:
        os.kill(int(holder), 0)
    except (ValueError, OSError):
        return False
    return int(holder) != os.getpid()
