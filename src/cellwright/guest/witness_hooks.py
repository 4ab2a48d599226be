"""What Python's own hooks tell the witness of a clean run.

Only they know whether a cell or a library asked for a file, and what pattern a listing was for.
With no watcher they also stand in for its record of the folder.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

from cellwright.guest import conventions, overhearing, tripwire, watcher_link, witness

# A call that passes through these alone is the cell's own.
_PLUMBING = re.compile(
    r"(_cellwright\..*|os|genericpath|posixpath|pathlib.*|glob|codecs|gzip|bz2|lzma|shutil"
    r"|IPython\.core\.interactiveshell|pandas\.(io\..*|util\._decorators)|PIL\.Image"
    r"|numpy\.lib\._?(npyio|datasource)\w*|joblib\.numpy_pickle|torch\.serialization)$"
)


def begin() -> None:
    for name in ("stat", "lstat", "access"):
        _notice_calls_of(name)
    sys.addaudithook(_audit)


def _looking_at(texts: Iterable[str]) -> None:
    for text in texts:
        with contextlib.suppress(OSError, ValueError):
            path = os.path.realpath(text)
            if witness.lies_in(path, witness.top):
                if not (witness.is_watched or os.path.exists(path)):
                    witness.note("missed", os.path.relpath(path, witness.top))
                elif not witness.is_watched:
                    witness.use.add(os.path.relpath(path, witness.top), conventions.LOOKED)
            elif witness.lies_in(path, witness.room, *witness.passed_over):
                continue
            elif witness.lies_in(path, witness.working):
                witness.note("working", os.path.relpath(path, witness.working))
            else:
                witness.suspects.setdefault(path, witness.cell)


def command(line: str) -> None:
    tripwire.inspect_command(line)
    if not witness.is_watched:
        _looking_at(overhearing.words_of(line))


def _running(code: Any) -> None:
    if witness.overhears and sys._getframe(2).f_code.co_name == "run_code":
        _looking_at(overhearing.absolute_paths_in(code))


def _is_asked_by_a_cell() -> bool:
    frame: Any = sys._getframe(1)
    while frame and _PLUMBING.match(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return bool(frame) and (
        frame.f_globals.get("__name__") == "__main__"
        or witness.lies_in(frame.f_code.co_filename, witness.top)
    )


def _is_search_for_modules() -> bool:
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_filename.startswith("<frozen importlib")


def _resolved(given: Any) -> str | None:
    """None for what is no concern of ours."""
    if isinstance(given, int):
        return None
    name = os.fsdecode(given or ".")
    if ".." not in name and witness.lies_in(name, *witness.passed_over):
        return None
    path = os.path.realpath(name)
    return None if witness.lies_in(path, *witness.passed_over) else path


def _reading(given: Any, is_listing: bool = False) -> None:
    if not (path := _resolved(given)) or witness.is_scratch(path):
        return
    if witness.is_watched and witness.lies_in(path, witness.top):
        # The listing by which Python searches for a module is no part of a result.
        if is_listing and _is_search_for_modules():
            watcher_link.ask("search")
        return
    exists = os.path.exists(path)
    if witness.lies_in(path, witness.top):
        witness.note(
            "listed" if is_listing else "read" if exists else "missed",
            os.path.relpath(path, witness.top),
        )
    elif witness.lies_in(path, witness.room) and exists:
        return
    elif witness.is_original(path) and not is_listing and not witness.CODE.search(path):
        witness.note("outside", path)
    elif not witness.is_from_this_run(path):
        is_own = path in witness.suspects or _is_asked_by_a_cell()
        if witness.is_system(path):
            is_input = is_own and witness.is_data(path)
        else:
            # Imports have a check of their own.
            is_input = is_own or (os.path.isfile(path) and not path.endswith((".py", ".pyc")))
        if is_input:
            witness.note("outside", path)


def _writing(given: Any, is_emptied: bool = False) -> None:
    if not (path := _resolved(given)) or witness.is_scratch(path):
        return
    if witness.lies_in(path, witness.top):
        if not witness.is_watched:
            witness.note("wrote", place := os.path.relpath(path, witness.top))
            witness.use.add(place, conventions.REPLACED if is_emptied else 0)
    elif witness.is_original(path):
        witness.note("escaped", path)
        raise _Forbidden(f"A clean run cannot change {path}")
    else:
        has_climbed_out = witness.lies_in(
            path, os.path.dirname(witness.room)
        ) and not os.path.isabs(given)
        if has_climbed_out or witness.lies_in(path, witness.room) or not witness.is_nobodys(path):
            witness.note("escaped", path)


class _Forbidden(PermissionError):
    pass


def _opening(given: Any, _mode: Any, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_RDWR):
        is_new = flags & (os.O_TRUNC | os.O_EXCL) or not os.path.exists(given)
        if not is_new:
            _reading(given)
        _writing(given, bool(is_new))
    elif not flags & os.O_DIRECTORY and not os.path.isdir(given):
        _reading(given)


def _changing_folder(given: Any) -> None:
    if (path := _resolved(given)) and witness.is_original(path):
        witness.note("outside", path)
        raise _Forbidden(f"A clean run cannot enter {path}")


def _matching(pattern: Any) -> None:
    if witness.lies_in(path := os.path.abspath(os.fsdecode(pattern)), witness.top):
        witness.note("pattern", os.path.relpath(path, witness.top))


def _starting(given: Any) -> None:
    words = [given] if isinstance(given, (str, bytes, os.PathLike)) else given
    command(" ".join(map(os.fsdecode, words)))


def _removing(given: Any, folder: Any = None) -> None:
    if folder in (None, -1) and witness.is_original(os.path.abspath(given)):
        _writing(given)


def _renaming(old: Any, new: Any, *_: Any) -> None:
    if not witness.is_watched:
        _reading(old)
    _removing(old)
    _writing(new, is_emptied=True)


_LISTENERS: dict[str, Any] = {
    "open": _opening,
    "os.listdir": lambda path: _reading(path, True),
    "os.scandir": lambda path: _reading(path, True),
    "os.rename": _renaming,
    "os.remove": _removing,
    "shutil.rmtree": _removing,
    "os.chdir": _changing_folder,
    "glob.glob": lambda pattern, *_: _matching(pattern),
    "pathlib.Path.glob": lambda folder, pattern: _matching(folder / pattern),
    "pathlib.Path.rglob": lambda folder, pattern: _matching(folder / "**" / pattern),
    "sqlite3.connect": lambda name: _looking_at([os.fsdecode(name)]),
    "exec": _running,
    "subprocess.Popen": lambda _, given, *__: _starting(given),
    "os.system": _starting,
    "socket.connect": lambda _, address: tripwire.connecting(address),
    "socket.getaddrinfo": lambda host, *_: tripwire.looking_up(host),
    "socket.gethostbyname": lambda host: tripwire.looking_up(host),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LISTENERS and witness.cell and not getattr(witness.inside, "is_busy", False):
        # Arguments that we cannot read are ones that the call itself is about to refuse.
        with witness.unheard(), contextlib.suppress(TypeError, ValueError, FileNotFoundError):
            _LISTENERS[event](*arguments)


def _notice_calls_of(name: str) -> None:
    """No audit event tells of `os.path.exists`, behind which a cell can do without a file."""
    original = getattr(os, name)

    @functools.wraps(original)
    def noticed(*arguments: Any, **options: Any) -> Any:
        if witness.cell and arguments and not getattr(witness.inside, "is_busy", False):
            with witness.unheard(), contextlib.suppress(TypeError):
                if _is_asked_by_a_cell():
                    _looking_at([os.fsdecode(arguments[0])])
        return original(*arguments, **options)

    setattr(os, name, noticed)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(noticed)
