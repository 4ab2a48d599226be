"""Daemons on each kind of machine: with either sandbox, as an ordinary user, and with no watcher.

`site_on(kind)` gives a new root on a daemon that the tests of one worker share.
"""

import os
import shutil
import sys

# Runs a command for which a seccomp listener is refused, as under WSL2's mirrored networking.
_NO_LISTENER = """
import ctypes, os, struct, sys
seccomp = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
steps = [(0x20, 0, 0, 0), (0x15, 0, 3, seccomp), (0x20, 0, 0, 24), (0x45, 0, 1, 8)]
steps += [(6, 0, 0, 0x50010), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""
WITHOUT_WATCHER = [sys.executable, "-I", "-S", "-c", _NO_LISTENER]
# Root gives up its privileges and stays the owner of the tests' files, so modes count.
AS_A_USER = (
    [shutil.which("unshare"), "--map-user=54321", "--map-group=54321"] if os.getuid() == 0 else []
)
WATCHED = ("bubblewrap", "bubblewrap as a user", "Landlock", "Landlock as a user")
UNWATCHED = "bubblewrap with no watcher"


def configure(site, kind, scratch):
    site.prefix = [*AS_A_USER * ("as a user" in kind), *WITHOUT_WATCHER * ("no watcher" in kind)]
    if kind.startswith("Landlock"):
        site.env["PATH"] = str(scratch / "no-programs")
    return site
