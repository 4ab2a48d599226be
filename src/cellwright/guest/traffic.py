"""The files that a cell reads and writes, and its other dealings with the world.

A file is a thing named `file:PATH`, and a listing one named `folder:PATH`. The path is relative
to the workspace's folder, unless it lies outside.
"""

from __future__ import annotations

import contextlib
import dis
import itertools
import os
import re
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellwright.guest import conventions
else:
    import _cellwright_conventions as conventions

_MOST_FILES = 1000
_MOST_SCANNED = 5000
_TICK_SECONDS = 0.01
_HASHED_BYTES = 1_000_000_000
_SYSTEM = "/proc /sys /dev /usr /etc /opt /bin /sbin /lib /lib64 /var/lib /var/cache /run /nix"
_OF_NO_CONCERN = re.compile(r"/__pycache__(/|$)|-packages(/|$)|/\.ipynb_")
_PLUMBING = re.compile(r"_cellwright_\w+|os|glob|pathlib.*|shutil")
_DATA_FILE = re.compile(r"file:(?!/).*(?<!\.py)")
_IMPORT = dis.opmap["IMPORT_NAME"]

top = ""
_given = ("", "")
_elsewhere: tuple[str, ...] = ()
_present: Traffic | None = None
_inside = threading.local()
# By thing: the signature that it had when its content was last hashed, and the hash.
_hashes: dict[str, tuple[tuple[int, ...], str]] = {}


def begin(folder: str, layer: str) -> None:
    global top, _elsewhere, _given
    if not top:
        sys.addaudithook(_audit)
    if _given != (folder, layer):
        _given, top = (folder, layer), os.path.realpath(folder)
        folders = filter(
            None, [*_SYSTEM.split(), sys.prefix, sys.base_prefix, os.path.dirname(layer)]
        )
        # Programs keep their caches and settings in hidden folders.
        hidden = os.path.expanduser("~/.")
        _elsewhere = (*(os.path.realpath(one) + "/" for one in folders), hidden)


def thing_at(given: Any, kind: str = "file") -> str | None:
    path = os.path.abspath(os.fsdecode(given))
    if _OF_NO_CONCERN.search(path):
        return None
    for spelling in (path, os.path.realpath(path)):
        if (spelling + "/").startswith(top + "/"):
            return f"{kind}:{spelling[len(top) + 1 :] or '.'}"
    return None if (path + "/").startswith(_elsewhere) else f"{kind}:{path}"


def source_of(members: dict[str, Any]) -> str | None:
    """The file of the module that has these globals, if it is one of the workspace's own."""
    path = members.get("__file__")
    return thing_at(path) if isinstance(path, str) and path.startswith(top + "/") else None


def path_of(thing: str) -> str:
    return os.path.join(top, thing.partition(":")[2])


def _signature(thing: str) -> tuple[int, ...] | None:
    try:
        found = os.stat(path_of(thing))
    except (OSError, ValueError):
        return None
    # Not the time of change, which a link moves too.
    return found.st_size, found.st_mtime_ns, found.st_ino, found.st_mode


def stamp_of(thing: str, afresh: bool = False) -> str | None:
    if (signature := _signature(thing)) is None:
        return None
    path, (size, modified_ns, _, mode) = path_of(thing), signature
    try:
        is_listing = thing.startswith("folder:")
        if not (is_listing or stat.S_ISREG(mode)):
            return None
        if size > _HASHED_BYTES or thing.startswith("file:/"):
            return f"{size}@{modified_ns}"
        if afresh or _hashes.get(thing, ((), ""))[0] != signature:
            blocks = _listing(path) if is_listing else blocks_of(path)
            _hashes[thing] = signature, conventions.stamp_of_content(blocks)
        return _hashes[thing][1]
    except (OSError, ValueError):
        return None


def blocks_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(1 << 20), b"")


def _listing(path: str) -> Iterator[bytes]:
    names = sorted(name for name in os.listdir(path) if not name.startswith((".", "__")))
    return (os.fsencode(name) + b"/" for name in names)


def _files_below(folder: str) -> Iterator[str]:
    """Not into a mounted Drive, where listing is slow."""
    for parent, folders, names in os.walk(folder):
        inner = ((name, os.path.join(parent, name)) for name in folders)
        folders[:] = [name for name, path in inner if name[0] != "." and not os.path.ismount(path)]
        yield from (os.path.join(parent, name) for name in names)


def _is_importing() -> bool:
    frame: Any = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return bool(frame)


def _is_asked_by_the_user() -> bool:
    frame: Any = sys._getframe(1)
    while frame and _PLUMBING.fullmatch(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    members = frame.f_globals if frame else {}
    return members.get("__name__") == "__main__" or bool(source_of(members))


class Traffic:
    """Of one execution."""

    def __init__(self) -> None:
        # What it found, as it first looked.
        self.read: dict[str, str | None] = {}
        # The folder's files that modules read as they were imported.
        self.read_on_import: dict[str, str | None] = {}
        self.written: set[str] = set()
        self.made: list[str] = []
        self.surprise: str | None = None
        self.import_seconds = 0.0
        # How many of the cell's have begun.
        self.statements = 0
        self._named: dict[str, tuple[str | None, object]] = {}
        self._may_read: set[str] = set()
        self._may_write: set[str] = set()
        self._programs_since_ns = 0
        self._importing_since: float | None = None

    @property
    def has_run_programs(self) -> bool:
        return bool(self._programs_since_ns)

    def listen(self) -> None:
        global _present
        _present = self

    def stop(self) -> None:
        global _present
        _present = None
        self._running(None)

    def expect(self, texts: Iterable[str], may_write: bool) -> None:
        """Names in the code, for C libraries and programs, whose opening cannot be heard."""
        for text in texts:
            with contextlib.suppress(OSError, ValueError):
                is_path = os.path.isfile(text) or re.fullmatch(r"[^\n:*]+\.[a-zA-Z]\w{0,9}", text)
                if is_path and (thing := thing_at(text)) and len(self._named) < _MOST_FILES:
                    self._named.setdefault(thing, (stamp_of(thing), _signature(thing)))
                    (self._may_write if may_write else self._may_read).add(thing)

    def settle(self, kept_open: dict[str, str | None]) -> dict[str, str | None]:
        """What it has written, with the new stamps.

        `kept_open` has the stamps of files that earlier cells wrote, and may still have open.
        """
        if self.has_run_programs:
            self._find_new_files()
        for thing, (before, signature) in self._named.items():
            if thing in self.written or thing in self.read:
                continue
            has_changed = _signature(thing) != signature
            if thing in self._may_read:
                self.read[thing] = before
            if has_changed and thing in self._may_write:
                self.written.add(thing)
            elif has_changed:
                self.surprise = "a file that changed while it ran"
        for thing, before in kept_open.items():
            if thing not in self.written and stamp_of(thing) != before:
                self.read.setdefault(thing, before)
                self.written.add(thing)
        stamps = {thing: stamp_of(thing, afresh=True) for thing in self.written}
        passing = (f"file:{tempfile.gettempdir()}/", f"folder:{tempfile.gettempdir()}")
        self.read = {t: s for t, s in self.read.items() if s or not t.startswith(passing)}
        return {t: s for t, s in stamps.items() if s or not t.startswith(passing)}

    def _find_new_files(self) -> None:
        for path in itertools.islice(_files_below(top), _MOST_SCANNED):
            with contextlib.suppress(OSError):
                if os.lstat(path).st_ctime_ns > self._programs_since_ns and path[-6:] != ".ipynb":
                    self._note_write(thing_at(path))

    def _has_room(self) -> bool:
        if len(self.read) + len(self.written) >= _MOST_FILES:
            self.surprise = f"more than {_MOST_FILES:,} files"
            return False
        return True

    def _note_write(self, thing: str | None) -> None:
        if thing and self._has_room():
            self.written.add(thing)
            self.read_on_import.pop(thing, None)

    def _reading(self, given: Any, kind: str = "file") -> None:
        thing = None if isinstance(given, int) else thing_at(given or ".", kind)
        if thing and thing not in self.read and thing not in self.written:
            is_folder = kind == "file" and os.path.isdir(given)
            if is_folder:
                return
            if not _is_importing():
                if self._has_room():
                    self.read[thing] = stamp_of(thing)
            elif _DATA_FILE.fullmatch(thing) and len(self.read_on_import) < _MOST_FILES:
                self.read_on_import[thing] = stamp_of(thing)

    def _listing(self, given: Any) -> None:
        """Libraries list the working folder in search of packages."""
        if os.path.abspath(given or ".") != os.getcwd() or _is_asked_by_the_user():
            self._reading(given, "folder")

    def _opening(self, given: Any, _mode: Any, flags: int) -> None:
        if isinstance(given, int) or flags & os.O_DIRECTORY:
            return
        is_writing = flags & (os.O_WRONLY | os.O_RDWR)
        if not (is_writing and flags & (os.O_TRUNC | os.O_EXCL)):
            self._reading(given)
        if is_writing and not os.path.isdir(given):
            self._note_write(thing_at(given))

    def _removing(self, given: Any, folder: Any = None) -> None:
        if folder in (None, -1):
            self._note_write(thing_at(given))

    def _removing_all(self, given: Any, *_: Any) -> None:
        for path in itertools.islice(_files_below(os.fsdecode(given)), _MOST_FILES + 1):
            self._removing(path)

    def _renaming(self, old: Any, new: Any, *_: Any) -> None:
        self._reading(old)
        self._removing(old)
        self._removing(new)
        if os.path.isdir(old):
            self.surprise = "a folder that it renames"

    def _making(self, given: Any, *_: Any) -> None:
        if (thing := thing_at(given, "folder")) and not thing.startswith("folder:/"):
            self.made.append(thing)

    def _reaching(self, what: str) -> None:
        if not _is_importing():
            self.surprise = self.surprise or what
            if what == "a subprocess" and not self._programs_since_ns:
                # The clock that dates files moves in ticks, and lags by up to one.
                self._programs_since_ns = time.time_ns()
                time.sleep(_TICK_SECONDS)

    def _running(self, code: Any) -> None:
        """IPython runs each statement by itself. A hit would spend the time of imports too."""
        if code is not None and sys._getframe(2).f_code.co_name != "run_code":
            return
        now = time.monotonic()
        self.statements += code is not None
        if self._importing_since is not None:
            self.import_seconds += now - self._importing_since
        is_import = code is not None and _IMPORT in code.co_code[:16:2]
        self._importing_since = now if is_import else None


_LISTENERS: dict[str, Any] = {
    "open": Traffic._opening,
    "exec": Traffic._running,
    "os.mkdir": Traffic._making,
    "os.rename": Traffic._renaming,
    "os.remove": Traffic._removing,
    "shutil.rmtree": Traffic._removing_all,
    **dict.fromkeys(("os.listdir", "os.scandir"), Traffic._listing),
    **dict.fromkeys(
        ("socket.connect", "socket.getaddrinfo", "socket.sendto", "http.client.send"),
        lambda self, *_: self._reaching("the network"),
    ),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn"),
        lambda self, *_: self._reaching("a subprocess"),
    ),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LISTENERS and (traffic := _present) and not getattr(_inside, "is_busy", False):
        _inside.is_busy = True
        try:
            _LISTENERS[event](traffic, *arguments)
        # Arguments that we cannot read are ones that the call itself is about to refuse.
        except (TypeError, ValueError, OSError, AttributeError):
            pass
        finally:
            _inside.is_busy = False
