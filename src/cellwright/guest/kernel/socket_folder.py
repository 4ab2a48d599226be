"""Gives multiprocessing a shorter folder, if need be. PyTorch's workers would hang without."""

import os
import sys

# On macOS. Linux allows four bytes more.
_LONGEST_SOCKET_PATH = 103


def install(_shell: object) -> None:
    make_room_for_sockets(os.environ.get("TMPDIR", "/tmp"))


def make_room_for_sockets(temporary: str) -> None:
    if len(os.fsencode(f"{temporary}/pymp-12345678/listener-12345678")) <= _LONGEST_SOCKET_PATH:
        return
    import tempfile
    from multiprocessing import util

    usual = tempfile.tempdir
    try:
        if sys.platform == "darwin":
            tempfile.tempdir = "/tmp"
        else:
            # The same folder, by a name that also holds in child processes.
            tempfile.tempdir = f"/proc/{os.getpid()}/fd/{os.open(temporary, os.O_RDONLY)}"
        util.get_temp_dir()
    except OSError:
        pass
    finally:
        tempfile.tempdir = usual
