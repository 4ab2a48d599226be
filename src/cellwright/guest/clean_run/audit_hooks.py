"""Adds what Python's audit events tell to a clean run's access log.

Only they know whether a cell or a library asked for a file, and what pattern a listing was for.
With no watcher they also stand in for the watcher's record of the folder.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable
from typing import Any

from cellwright.guest import audit
from cellwright.guest.clean_run import access_log as log
from cellwright.guest.clean_run import inotify, network_block
from cellwright.guest.clean_run.access_log import lies_in, note
from cellwright.guest.file_signatures import LOOKED, REPLACED
from cellwright.guest.watcher import watcher_client

# A call that passes through these alone is the cell's own.
_PASS_THROUGH = re.compile(
    r"(_cellwright\..*|os|genericpath|posixpath|pathlib.*|glob|codecs|gzip|bz2|lzma|shutil"
    r"|IPython\.core\.interactiveshell|pandas\.(io\..*|util\._decorators)|PIL\.Image"
    r"|numpy\.lib\._?(npyio|datasource)\w*|joblib\.numpy_pickle|torch\.serialization)"
)

# The hook calls this module's `on_` functions.
hook = audit.AuditHook(TypeError, ValueError, FileNotFoundError)


def begin() -> None:
    for name in ("stat", "lstat", "access"):
        _notice_calls_of(name)
    hook.install()


def _looking_at(texts: Iterable[str]) -> None:
    for text in texts:
        with contextlib.suppress(OSError, ValueError):
            path = os.path.realpath(text)
            if lies_in(path, log.top):
                if not (log.is_watched or os.path.exists(path)):
                    note("missed", os.path.relpath(path, log.top))
                elif not log.is_watched:
                    log.use.add(os.path.relpath(path, log.top), LOOKED)
            elif lies_in(path, log.room, *log.ignored):
                continue
            elif lies_in(path, log.working):
                note("working", os.path.relpath(path, log.working))
            else:
                log.suspects.setdefault(path, log.cell)


def on_statement(code: Any) -> None:
    if log.uses_inotify:
        _looking_at(inotify.absolute_paths_in(code))


def _is_asked_by_a_cell() -> bool:
    names, file = audit.caller(_PASS_THROUGH)
    return names.get("__name__") == "__main__" or lies_in(file, log.top)


def _resolved(given: Any) -> str | None:
    """Returns the real path, or None for a descriptor or a path that is not logged."""
    if isinstance(given, int):
        return None
    name = os.fsdecode(given or ".")
    if ".." not in name and lies_in(name, *log.ignored):
        return None
    path = os.path.realpath(name)
    return None if lies_in(path, *log.ignored) else path


def _reading(given: Any, is_listing: bool = False) -> None:
    if not (path := _resolved(given)) or log.is_scratch(path):
        return
    if log.is_watched and lies_in(path, log.top):
        # The listing by which Python searches for a module is no part of a result.
        if is_listing and audit.caller(audit.OUR_MODULES)[1].startswith("<frozen importlib"):
            watcher_client.ask("search")
        return
    exists = os.path.exists(path)
    if lies_in(path, log.top):
        kind = "listed" if is_listing else "read" if exists else "missed"
        note(kind, os.path.relpath(path, log.top))
    elif lies_in(path, log.room) and exists:
        return
    elif log.is_original(path) and not is_listing and not log.CODE.search(path):
        note("outside", path)
    elif not log.is_from_this_run(path):
        is_own = path in log.suspects or _is_asked_by_a_cell()
        if log.is_system(path):
            is_input = is_own and log.is_data(path)
        else:
            # Imports have a check of their own.
            is_input = is_own or (os.path.isfile(path) and not path.endswith((".py", ".pyc")))
        if is_input:
            note("outside", path)


def _writing(given: Any, is_emptied: bool = False) -> None:
    if not (path := _resolved(given)) or log.is_scratch(path):
        return
    if lies_in(path, log.top):
        if not log.is_watched:
            note("wrote", place := os.path.relpath(path, log.top))
            log.use.add(place, REPLACED if is_emptied else 0)
    elif log.is_original(path):
        note("escaped", path)
        raise _Forbidden(f"A clean run cannot change {path}")
    else:
        has_climbed_out = lies_in(path, os.path.dirname(log.room)) and not os.path.isabs(given)
        if has_climbed_out or lies_in(path, log.room) or not log.is_common(path):
            note("escaped", path)


class _Forbidden(PermissionError):
    """Code has tried to get at the original files."""


def on_open(given: Any, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_RDWR):
        is_new = flags & (os.O_TRUNC | os.O_EXCL) or not os.path.exists(given)
        if not is_new:
            _reading(given)
        _writing(given, bool(is_new))
    elif not flags & os.O_DIRECTORY and not os.path.isdir(given):
        _reading(given)


def on_chdir(given: Any) -> None:
    if (path := _resolved(given)) and log.is_original(path):
        note("outside", path)
        raise _Forbidden(f"A clean run cannot enter {path}")


def on_glob(pattern: Any) -> None:
    if lies_in(path := os.path.abspath(os.fsdecode(pattern)), log.top):
        note("pattern", os.path.relpath(path, log.top))


def on_command(given: Any) -> None:
    words = [given] if isinstance(given, (str, bytes, os.PathLike)) else given
    network_block.inspect_command(line := " ".join(map(os.fsdecode, words)))
    if not log.is_watched:
        _looking_at(inotify.words_of(line))


def on_remove(given: Any, folder: Any = None) -> None:
    if folder in (None, -1) and log.is_original(os.path.abspath(given)):
        _writing(given)


def on_rename(old: Any, new: Any) -> None:
    if not log.is_watched:
        _reading(old)
    on_remove(old)
    _writing(new, is_emptied=True)


def on_list(given: Any) -> None:
    _reading(given, is_listing=True)


def on_database(path: str) -> None:
    _looking_at([path])


on_connect = network_block.connecting
on_getaddrinfo = on_gethostbyname = network_block.looking_up


def _notice_calls_of(name: str) -> None:
    """Wraps an `os` function to log lookups, as `os.path.exists` raises no audit event."""
    original = getattr(os, name)

    @functools.wraps(original)
    def noticed(*arguments: Any, **options: Any) -> Any:
        if arguments and hook.is_listening():
            with hook.paused(), contextlib.suppress(TypeError):
                if _is_asked_by_a_cell():
                    _looking_at([os.fsdecode(arguments[0])])
        return original(*arguments, **options)

    setattr(os, name, noticed)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(noticed)
