"""Notes what the cells of a clean run read and write.

The notes come from the watcher's record, and witness_hooks.py adds to them. With no watcher, that
and overhearing.py are all there is.

| Kind of note | Subject |
|---|---|
| read, wrote, listed, pattern | A path in the folder |
| missed | One that is not there, and that code tried to use |
| working | A path in the workspace's own folder, looked up by its absolute name |
| outside, escaped | An absolute path that was read, or written |
| overheard | One in the workspace's own folder that some process opened meanwhile |
| copied | A package that was installed from a folder, and not as editable |
| network, unlocked | A host, or a module that no package owns |
| raised | The class of an exception that IPython has shown |
| unseeded | Nothing; the cell is the first to draw a random number with no seed |
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import stat
import sys
import tempfile
import threading
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellwright.guest import conventions, folder_use, watcher_link
else:
    import _cellwright_conventions as conventions
    import _cellwright_folder_use as folder_use
    import _cellwright_watcher_link as watcher_link

_MACHINE = ("/proc", "/sys", "/dev")
_TIME_ZONES = "/usr/share/zoneinfo"
_SYSTEM = ("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64", "/var", "/run", "/nix")
_SHARED_TEMPORARY = ("/tmp", "/var/tmp")
_IMAGE_VARIABLES = ("COLAB_RELEASE_TAG", "JUPYTER_IMAGE_SPEC", "JUPYTER_IMAGE")
CODE = re.compile(r"\.(pyc?|so(\.\d+)*)$")
_WAYS = {
    "read": conventions.READ,
    "listed": conventions.LISTED,
    "wrote": conventions.CHANGED,
    "missed": conventions.LOOKED,
}

inside = threading.local()
_notes: dict[str, dict[tuple[str, str], None]] = {}
# Absolute paths that cells looked at. They were inputs if the run has not written them by its end.
suspects: dict[str, str] = {}
_starts: list[tuple[str, int]] = []
cell = top = room = working = project = _home = ""
installed: tuple[str, ...] = ()
# Of no concern: the machine's own files, and Python's.
passed_over: tuple[str, ...] = ()
_last_error: BaseException | None = getattr(sys, "last_value", None)
_began_ns = 0
is_watched = overhears = _has_gaps = False
use: folder_use.FolderUse


def note(kind: str, subject: str, of_cell: str | None = None) -> None:
    if kind in _WAYS and not is_watched:
        use.add(subject, _WAYS[kind])
    if lies_in(subject, f"{room}/home"):
        subject = subject.replace(f"{room}/home", "~", 1)
    _notes.setdefault(kind, {})[of_cell or cell, subject] = None


def lies_in(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder + "/") for folder in folders if folder)


def is_from_this_run(path: str) -> bool:
    try:
        return os.stat(path).st_ctime_ns >= _began_ns
    except OSError:
        return False


def _guest(name: str) -> Any:
    return sys.modules[f"_cellwright_{name}"]


def begin(terms_json: str) -> str | None:
    """Gives the name of the machine's image, if it has one."""
    global top, room, working, installed, project, _home, passed_over
    global _began_ns, is_watched, overhears, use
    terms = json.loads(terms_json)
    top, project, _home = os.path.realpath(_guest("outcome")._top), terms["project"], terms["home"]
    room, working = os.path.dirname(top), os.path.realpath(terms["working"])
    is_watched = watcher_link.is_watched()
    overhears = not (is_watched or terms["is_isolated"])
    use = folder_use.FolderUse(top, is_watched)
    sites = [path for path in sys.path if path.endswith("-packages")] + [terms["layer"]]
    folders = [os.path.dirname(os.__file__), *filter(None, sites)]
    installed = (*folders, *map(os.path.realpath, folders))
    prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix))
    own = [one for one in prefixes if one not in (working, project) and is_original(one)]
    passed_over = (*installed, *_MACHINE, *own)
    os.environ.update(HOME=f"{room}/home", TMPDIR=f"{room}/tmp")
    for name in ("CACHE", "CONFIG", "DATA", "STATE"):
        os.environ.pop(f"XDG_{name}_HOME", None)
    tempfile.tempdir = None
    # By the file system's own clock, which lags behind.
    with tempfile.TemporaryFile() as marker:
        _began_ns = os.fstat(marker.fileno()).st_ctime_ns
    _guest("imports").begin(terms["layer"])
    _guest("tripwire").begin()
    _guest("chance").begin()
    if overhears:
        _guest("overhearing").begin(working, room)
    _guest("witness_hooks").begin()
    if is_watched:
        watcher_link.ask("begin")
    return next(filter(None, map(os.environ.get, _IMAGE_VARIABLES)), None)


@contextlib.contextmanager
def unheard() -> Any:
    inside.is_busy = True
    try:
        yield
    finally:
        inside.is_busy = False


def turn_to(next_json: str) -> None:
    """The cell that is about to run, with what notebook/heuristics.py finds in its source."""
    global cell
    with unheard():
        _close_cell()
        cell, commands, modules, draws = json.loads(next_json)
        _starts.append((cell, time.time_ns()))
        _guest("imports").expect(modules)
        _guest("chance").turn_to(draws)
        for command in commands:
            _guest("witness_hooks").command(command)


def _close_cell() -> None:
    global _last_error
    if cell and is_watched:
        _take_record()
    if cell:
        _guest("imports").collect()
        if (error := getattr(sys, "last_value", None)) is not _last_error:
            _last_error = error
            note("raised", type(error).__name__)
        if "unseeded" not in _notes and _guest("chance").has_drawn():
            note("unseeded", "")
    for path in _guest("overhearing").opened() if cell and overhears else ():
        note("overheard", path)


def _take_record() -> None:
    """With no new `begin`, so that nothing which a thread does between two cells is lost."""
    global _has_gaps
    record = watcher_link.ask("end")
    _has_gaps |= record["gaps"]
    for path, (ways, was, _) in record["paths"].items():
        if lies_in(path, top):
            _recorded_inside(path, ways, was and tuple(was))
        elif not (lies_in(path, *passed_over) or is_scratch(path)):
            _recorded_outside(path, ways, was)


def _recorded_inside(path: str, ways: int, was: conventions.Signature | None) -> None:
    place = os.path.relpath(path, top)
    if any(map(conventions.is_by_product, place.split("/"))):
        return
    use.add(place, ways, was)
    if was is None and ways & (conventions.READ | conventions.LOOKED):
        note("missed", place)
    elif ways & (conventions.READ | conventions.LISTED):
        note("read" if ways & conventions.READ else "listed", place)
    if ways & conventions.CHANGED:
        # SQLite opens a file for writing even to read it.
        is_as_it_was = False
        with contextlib.suppress(OSError):
            now = conventions.signature_of(os.stat(path, dir_fd=watcher_link.own_call()))
            is_as_it_was = bool(was and now[:2] == was[:2] and not ways & conventions.REPLACED)
        if not is_as_it_was:
            note("wrote", place)


def _recorded_outside(path: str, ways: int, was: conventions.Signature | None) -> None:
    # An empty signature is for a file on a mount that the watcher keeps out of.
    is_file = was is not None and (not was or stat.S_ISREG(was[3]))
    is_theirs = is_original(path)
    is_written = ways & conventions.CHANGED and (is_theirs or os.path.isfile(path))
    if is_written and (is_theirs or lies_in(path, room) or not is_nobodys(path)):
        note("escaped", path)
    if is_file and ways & conventions.READ and not lies_in(path, room):
        # Imports have a check of their own, and programs are the machine's.
        is_machines = is_system(path) or CODE.search(path) or _is_program(path)
        is_on_path = os.path.dirname(path) in os.get_exec_path() and os.access(path, os.X_OK)
        if not is_on_path and (is_theirs or not (is_machines or is_from_this_run(path))):
            note("outside", path)
    elif is_theirs and lies_in(path, working) and not lies_in(top, os.path.dirname(path)):
        # Libraries look for their settings in each folder above the working one.
        note("working", os.path.relpath(path, working))


def finish() -> dict[str, Any]:
    inside.is_busy = True
    _close_cell()
    _guest("tripwire").finish()
    for path, of_cell in suspects.items():
        if is_data(path) and not is_from_this_run(path):
            note("outside", path, of_cell)
    given = use.finish()
    changed = {
        place: status.st_ctime_ns
        for place, status in folder_use.walk(top)
        if status.st_ctime_ns >= _began_ns and not stat.S_ISDIR(status.st_mode)
    }
    imported = _guest("imports").distributions()
    return {
        "notes": {kind: list(known) for kind, known in _notes.items()},
        "starts": _starts,
        "changed": changed,
        "imported": imported,
        "given": given,
        "is_complete": is_watched and not _has_gaps,
    }


def is_data(path: str) -> bool:
    is_program = is_system(path) and os.access(path, os.X_OK)
    return os.path.isfile(path) and not is_program and not lies_in(path, _TIME_ZONES)


def _is_program(path: str) -> bool:
    """By its place too, as some disks mark every file as executable."""
    return os.access(path, os.X_OK) and any(f"/{name}/" in path for name in ("bin", "libexec"))


def is_original(path: str) -> bool:
    """In the workspace's own folder or the project, either of which may hold Cellwright's home."""
    if lies_in(path, _home):
        return lies_in(working, _home) and lies_in(path, working)
    return lies_in(path, working, project) and not lies_in(path, room)


def is_system(path: str) -> bool:
    return lies_in(path, *_SYSTEM, sys.prefix, sys.base_prefix) and not is_original(path)


def is_nobodys(path: str) -> bool:
    return lies_in(path, *_SHARED_TEMPORARY) or is_system(path)


def is_scratch(path: str) -> bool:
    """Programs keep their caches and settings in hidden folders."""
    is_cache = "/__pycache__" in path or f"{room}/home/." in path
    return is_cache or lies_in(path, f"{room}/tmp") or path == f"{room}/home"
