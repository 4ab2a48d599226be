"""Where the Unix sockets of local processes go, and ending the orphans found there."""

import hashlib
import json
import os
import socket
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Handle

# A socket's path may have 103 bytes on macOS and 107 on Linux, and we add up to 30.
_LONGEST_FOLDER = 70


def socket_folder(home: Path) -> Path:
    """The private folder for sockets. All clients must agree on it, so TMPDIR is not used."""
    folder = home / "run"
    if len(os.fsencode(folder)) > _LONGEST_FOLDER:
        digest = hashlib.sha256(os.fsencode(home)).hexdigest()[:16]
        folder = Path(f"/tmp/cellwright-{os.getuid()}-{digest}")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise Refusal(
            "denied",
            f"{folder} is not a private folder of yours, so no socket can go there. "
            "Remove it, or choose a shorter home.",
        )
    return folder


def end_orphans(home: Path, known: Sequence[Handle]) -> None:
    """Ends the kernels that belong to no workspace, before a new daemon starts any process.

    A daemon that is killed while a kernel starts or stops leaves one that the store does not name,
    which would hold its memory until its orphan timeout. `K` is the supervisor's order to kill.
    """
    named = json.dumps(known)
    for lease in socket_folder(home).glob("*/lease"):
        if lease.parent.name not in named:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.setblocking(False)
                connection.connect(str(lease))
                connection.send(b"K")
