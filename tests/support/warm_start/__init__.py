"""Starts a test's own daemon or server by a fork of a process that has done the imports.

Imports are nearly all that a start costs. The client still runs its usual command, and what then
runs is the product's `main`, with that command's arguments, variables, folder and streams. The
shared daemon, fresh installs and a test that sets PYTHONPATH start from nothing, as a user's do.
"""

import os
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent


@cache
def _parent():
    """It ends with this process, which holds the other end of its input."""
    address = os.path.join(tempfile.mkdtemp(prefix="warm-start-"), "socket")
    env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        return address, subprocess.Popen(
            [sys.executable, "-P", _HERE / "parent.py", str(listener.fileno())],
            # Google's library reads this when it is imported.
            env={**env, "NO_GCE_CHECK": "true"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


def variables():
    return {
        "PYTHONPATH": str(_HERE / "hook"),
        "WARM_START_SOCKET": _parent()[0],
        "WARM_START_PREFIX": sys.prefix,
    }
