"""A clean run's access log: notes of what each cell used, and which folder a path belongs to.

recorder.py takes the notes from the watcher's record, and audit_hooks.py adds to them. With no
watcher, that and inotify.py are all there is.

| Kind of note | Subject |
|---|---|
| read, wrote, listed, pattern | A path in the folder |
| missed | A path in the folder that code tried to use, and that is absent |
| working | A path in the workspace's own folder, looked up by its absolute name |
| outside, escaped | An absolute path that was read, or written |
| opened_unseen | A file in the workspace's own folder that some process opened meanwhile |
| copied | A package that was installed from a folder, and not as editable |
| edited | A package, and a file of it that has changed since it was installed |
| network | A host to which a connection was refused |
| download | A host that a command names. With no sandbox, it may have got through |
| unlocked, foreign | A module that no package owns, or that a child takes from another Python |
| raised | The class of an exception that IPython has shown |
| unseeded | Nothing; the cell is the first to draw a random number with no seed |
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from typing import Any

from cellwright.guest.clean_run import folder_use
from cellwright.guest.file_signatures import CHANGED, LISTED, LOOKED, READ
from cellwright.guest.kernel import workspace_folder
from cellwright.guest.kernel.socket_folder import make_room_for_sockets
from cellwright.guest.watcher import watcher_client

_MACHINE = ("/proc", "/sys", "/dev")
# Paths are compared once they are resolved, and on macOS /etc, /var and /tmp lead into /private.
_TIME_ZONES = (
    *("/usr/share/zoneinfo", "/usr/share/zoneinfo.default", "/private/var/db/timezone"),
    os.path.realpath(os.environ.get("TZDIR") or "/etc/zoneinfo"),
)
_SYSTEM = (
    *("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64", "/var", "/run", "/nix"),
    *("/gnu/store", "/home/linuxbrew/.linuxbrew", "/System", "/Library", "/Applications"),
    *("/private/etc", "/private/var/db", "/private/var/run", "/private/var/select"),
)
_SHARED_TEMPORARY = ("/tmp", "/var/tmp", "/private/tmp", "/private/var/tmp", "/private/var/folders")

CODE = re.compile(r"\.(pyc?|so(\.\d+)*)$")
_ACCESS_OF_NOTE = {"read": READ, "listed": LISTED, "wrote": CHANGED, "missed": LOOKED}

notes: dict[str, dict[tuple[str, str], None]] = {}
# Absolute paths that cells looked at. They were inputs if the run has not written them by its end.
suspects: dict[str, str] = {}

# `room` holds `top` (the run's folder), its home and its tmp. `working` is the workspace's folder.
cell = top = room = working = project = _home = ""
installed: tuple[str, ...] = ()
# Folders that are not logged: the machine's own, and Python's.
ignored: tuple[str, ...] = ()

began_ns = 0
is_watched = uses_inotify = False
use: folder_use.FolderUse


def note(kind: str, subject: str, of_cell: str | None = None) -> None:
    if kind in _ACCESS_OF_NOTE and not is_watched:
        use.add(subject, _ACCESS_OF_NOTE[kind])
    if lies_in(subject, f"{room}/home"):
        subject = subject.replace(f"{room}/home", "~", 1)
    notes.setdefault(kind, {})[of_cell or cell, subject] = None


def lies_in(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder + "/") for folder in folders if folder)


def is_from_this_run(path: str) -> bool:
    try:
        return os.stat(path).st_ctime_ns >= began_ns
    except OSError:
        return False


def begin(options: dict[str, Any]) -> None:
    global top, room, working, installed, project, _home, ignored
    global began_ns, is_watched, uses_inotify, use
    top, project = os.path.realpath(workspace_folder.top), options["project"]
    _home = options["home"]
    room, working = os.path.dirname(top), os.path.realpath(options["working"])
    is_watched = watcher_client.is_watched()
    # Seatbelt, the one sandbox on a system with no /proc, lets code read /tmp and /opt.
    uses_inotify = not (is_watched or (options["is_isolated"] and os.path.isdir("/proc/self")))
    use = folder_use.FolderUse(top, is_watched)
    sites = [path for path in sys.path if path.endswith("-packages")] + [options["layer"]]
    folders = [os.path.dirname(os.__file__), *filter(None, sites)]
    installed = (*folders, *map(os.path.realpath, folders))
    prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix))
    own = [one for one in prefixes if one not in (working, project) and is_original(one)]
    ignored = (*installed, *_MACHINE, *own)
    os.environ.update(HOME=f"{room}/home", TMPDIR=f"{room}/tmp")
    for name in ("CACHE", "CONFIG", "DATA", "STATE"):
        os.environ.pop(f"XDG_{name}_HOME", None)
    make_room_for_sockets(f"{room}/tmp")
    tempfile.tempdir = None
    # Takes the start time from the file system's clock, which lags behind the system's.
    with tempfile.TemporaryFile() as marker:
        began_ns = os.fstat(marker.fileno()).st_ctime_ns


def is_data(path: str) -> bool:
    is_program = is_system(path) and os.access(path, os.X_OK)
    return os.path.isfile(path) and not is_program and not lies_in(path, *_TIME_ZONES)


def is_original(path: str) -> bool:
    """Whether a path is in the workspace's folder or project, and not elsewhere in our home."""
    if lies_in(path, _home):
        return lies_in(working, _home) and lies_in(path, working)
    return lies_in(path, working, project) and not lies_in(path, room)


def is_system(path: str) -> bool:
    return lies_in(path, *_SYSTEM, sys.prefix, sys.base_prefix) and not is_original(path)


def is_common(path: str) -> bool:
    return lies_in(path, *_SHARED_TEMPORARY) or is_system(path)


def is_scratch(path: str) -> bool:
    """Whether a path is temporary, bytecode, or a program's hidden cache or settings."""
    is_cache = "/__pycache__" in path or f"{room}/home/." in path
    is_cache |= lies_in(path, f"{room}/home/Library")
    return is_cache or lies_in(path, f"{room}/tmp") or path == f"{room}/home"
