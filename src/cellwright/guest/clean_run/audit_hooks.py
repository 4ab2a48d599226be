"""What Python's own hooks tell the witness of a clean run.

Only they know whether a cell or a library asked for a file, and what pattern a listing was for.
With no watcher they also stand in for its record of the folder.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable
from typing import Any

from cellwright.guest import audit, file_signatures
from cellwright.guest.clean_run import access_log, inotify, network_block
from cellwright.guest.watcher import watcher_client

# A call that passes through these alone is the cell's own.
_PASS_THROUGH = re.compile(
    r"(_cellwright\..*|os|genericpath|posixpath|pathlib.*|glob|codecs|gzip|bz2|lzma|shutil"
    r"|IPython\.core\.interactiveshell|pandas\.(io\..*|util\._decorators)|PIL\.Image"
    r"|numpy\.lib\._?(npyio|datasource)\w*|joblib\.numpy_pickle|torch\.serialization)"
)

# It calls this module's `on_` functions.
hook = audit.AuditHook(TypeError, ValueError, FileNotFoundError)


def begin() -> None:
    for name in ("stat", "lstat", "access"):
        _notice_calls_of(name)
    hook.install()


def _looking_at(texts: Iterable[str]) -> None:
    for text in texts:
        with contextlib.suppress(OSError, ValueError):
            path = os.path.realpath(text)
            if access_log.lies_in(path, access_log.top):
                if not (access_log.is_watched or os.path.exists(path)):
                    access_log.note("missed", os.path.relpath(path, access_log.top))
                elif not access_log.is_watched:
                    access_log.use.add(
                        os.path.relpath(path, access_log.top), file_signatures.LOOKED
                    )
            elif access_log.lies_in(path, access_log.room, *access_log.ignored):
                continue
            elif access_log.lies_in(path, access_log.working):
                access_log.note("working", os.path.relpath(path, access_log.working))
            else:
                access_log.suspects.setdefault(path, access_log.cell)


def on_statement(code: Any) -> None:
    if access_log.uses_inotify:
        _looking_at(inotify.absolute_paths_in(code))


def _is_asked_by_a_cell() -> bool:
    names, file = audit.caller(_PASS_THROUGH)
    return names.get("__name__") == "__main__" or access_log.lies_in(file, access_log.top)


def _resolved(given: Any) -> str | None:
    """None for what is no concern of ours."""
    if isinstance(given, int):
        return None
    name = os.fsdecode(given or ".")
    if ".." not in name and access_log.lies_in(name, *access_log.ignored):
        return None
    path = os.path.realpath(name)
    return None if access_log.lies_in(path, *access_log.ignored) else path


def _reading(given: Any, is_listing: bool = False) -> None:
    if not (path := _resolved(given)) or access_log.is_scratch(path):
        return
    if access_log.is_watched and access_log.lies_in(path, access_log.top):
        # The listing by which Python searches for a module is no part of a result.
        if is_listing and audit.caller(audit.OUR_MODULES)[1].startswith("<frozen importlib"):
            watcher_client.ask("search")
        return
    exists = os.path.exists(path)
    if access_log.lies_in(path, access_log.top):
        access_log.note(
            "listed" if is_listing else "read" if exists else "missed",
            os.path.relpath(path, access_log.top),
        )
    elif access_log.lies_in(path, access_log.room) and exists:
        return
    elif access_log.is_original(path) and not is_listing and not access_log.CODE.search(path):
        access_log.note("outside", path)
    elif not access_log.is_from_this_run(path):
        is_own = path in access_log.suspects or _is_asked_by_a_cell()
        if access_log.is_system(path):
            is_input = is_own and access_log.is_data(path)
        else:
            # Imports have a check of their own.
            is_input = is_own or (os.path.isfile(path) and not path.endswith((".py", ".pyc")))
        if is_input:
            access_log.note("outside", path)


def _writing(given: Any, is_emptied: bool = False) -> None:
    if not (path := _resolved(given)) or access_log.is_scratch(path):
        return
    if access_log.lies_in(path, access_log.top):
        if not access_log.is_watched:
            access_log.note("wrote", place := os.path.relpath(path, access_log.top))
            access_log.use.add(place, file_signatures.REPLACED if is_emptied else 0)
    elif access_log.is_original(path):
        access_log.note("escaped", path)
        raise _Forbidden(f"A clean run cannot change {path}")
    else:
        has_climbed_out = access_log.lies_in(
            path, os.path.dirname(access_log.room)
        ) and not os.path.isabs(given)
        if (
            has_climbed_out
            or access_log.lies_in(path, access_log.room)
            or not access_log.is_common(path)
        ):
            access_log.note("escaped", path)


class _Forbidden(PermissionError):
    pass


def on_open(given: Any, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_RDWR):
        is_new = flags & (os.O_TRUNC | os.O_EXCL) or not os.path.exists(given)
        if not is_new:
            _reading(given)
        _writing(given, bool(is_new))
    elif not flags & os.O_DIRECTORY and not os.path.isdir(given):
        _reading(given)


def on_chdir(given: Any) -> None:
    if (path := _resolved(given)) and access_log.is_original(path):
        access_log.note("outside", path)
        raise _Forbidden(f"A clean run cannot enter {path}")


def on_glob(pattern: Any) -> None:
    if access_log.lies_in(path := os.path.abspath(os.fsdecode(pattern)), access_log.top):
        access_log.note("pattern", os.path.relpath(path, access_log.top))


def on_command(given: Any) -> None:
    words = [given] if isinstance(given, (str, bytes, os.PathLike)) else given
    network_block.inspect_command(line := " ".join(map(os.fsdecode, words)))
    if not access_log.is_watched:
        _looking_at(inotify.words_of(line))


def on_remove(given: Any, folder: Any = None) -> None:
    if folder in (None, -1) and access_log.is_original(os.path.abspath(given)):
        _writing(given)


def on_rename(old: Any, new: Any) -> None:
    if not access_log.is_watched:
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
    """No audit event tells of `os.path.exists`, behind which a cell can do without a file."""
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
