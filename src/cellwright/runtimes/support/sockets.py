"""Where Unix sockets go."""

import hashlib
import os
import stat
from pathlib import Path

from cellwright.errors import Refusal

# A socket's path may have 103 bytes on macOS and 107 on Linux, and we add up to 30.
_LONGEST_FOLDER = 70


def socket_folder(home: Path) -> Path:
    """The same for every client, so it depends on no variable such as TMPDIR."""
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
