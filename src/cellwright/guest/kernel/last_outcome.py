"""Remembers how the last cell ended, and explains a failure in terms of the user's own code."""

from __future__ import annotations

import contextlib
import errno
import itertools
import linecache
import os
import re
import socket
import sys
import traceback
from typing import Any

from cellwright.guest.kernel import workspace_folder

KEY = "cellwright_key"

_shell: Any = None
_cell_of_file: dict[str, str] = {}
_last: dict[str, Any] = {}
_UNSUPPORTED = (errno.ENETUNREACH, errno.EOPNOTSUPP)
_UNREACHABLE = (*_UNSUPPORTED, errno.EADDRNOTAVAIL, errno.ECONNREFUSED)
_BREAKS_CUDA = re.compile(
    "device-side assert|illegal (memory access|instruction)|misaligned address|launch failure"
)
_ONLY_TCP = "Only TCP connections leave this sandbox, and under Landlock code can serve no port."
# Keyed by the sandbox's network mode, from CELLWRIGHT_NETWORK.
_NETWORK_ADVICE = {
    "proxy": "This sandbox has no watcher, so only clients that honour HTTPS_PROXY, such as "
    "urllib, requests and curl, can get out. Others need `network_profile: FULL_NETWORK`.",
    "closed": "This sandbox has no network, and cannot let single hosts through. A person can "
    "set `network_profile: FULL_NETWORK`, or see `cellwright doctor` for a better sandbox.",
}


def install(shell: Any) -> None:
    global _shell
    _shell = shell
    cache = shell.compile.cache

    def cache_and_label(*args: Any, **kwargs: Any) -> Any:
        filename = cache(*args, **kwargs)
        _cell_of_file[filename] = _request().get("metadata", {}).get("cellId", "")
        return filename

    shell.compile.cache = cache_and_label
    shell.events.register("post_run_cell", _remember)
    _let_timed_code_fail(shell)


def _let_timed_code_fail(shell: Any) -> None:
    """Makes an exception under %time fail the cell. Before IPython 8, it is only printed."""
    show = shell.showtraceback

    def show_or_raise(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        in_magics = caller.f_globals.get("__name__") == "IPython.core.magics.execution"
        if in_magics and caller.f_code.co_name == "time":
            raise
        return show(*args, **kwargs)

    if sys.modules["IPython"].version_info < (8,):
        shell.showtraceback = show_or_raise


def last() -> dict[str, Any]:
    return _last


def _request() -> Any:
    return _shell.kernel.get_parent("shell")


def request_key() -> Any:
    """Returns the daemon's id for this request. If a Colab page sent it, `msg_id` differs."""
    request = _request()
    return request.get("metadata", {}).get(KEY) or request.get("header", {}).get("msg_id")


def _remember(result: Any) -> None:
    global _last
    error = result and (result.error_before_exec or result.error_in_exec)
    _last = {
        "request": request_key(),
        "ok": error is None,
        "execution_count": result and result.execution_count,
    }
    # An explanation is optional, and must never add an error to the user's own.
    with contextlib.suppress(Exception):
        if error is not None:
            _last["failure"] = _explain(error, result.info.raw_cell)


def _place(filename: str) -> str | None:
    """A cell's id or a workspace file's path; None for a library."""
    if filename in _cell_of_file:
        return _cell_of_file[filename]
    if filename.startswith(workspace_folder.top + os.sep) and "site-packages" not in filename:
        return os.path.relpath(filename, workspace_folder.top)
    return None


def _explain(error: BaseException, cell: str) -> dict[str, Any]:
    frames: list[list[Any]] = []
    hidden, hints = 0, []
    for frame, line in traceback.walk_tb(error.__traceback__):
        filename = frame.f_code.co_filename
        place, code = _place(filename), linecache.getline(filename, line or 0)
        if filename.startswith("<timed"):
            if len(frames) == 1 and "run_cell_magic('time'" in frames[0][2]:
                # The magic compiles the cell's body by itself, so the frames so far are its own.
                frames, hidden = [], 0
                place, (line, code) = "", _timed_line(cell, line)
            else:
                place, code = "timed code", f"in {frame.f_code.co_name}"
        if place is None:
            # Frames above the cell are IPython's, and nobody expects to see those.
            hidden += bool(frames)
            continue
        described = [place, line, code.strip()[:300]]
        if frames[-1:] != [described]:
            frames.append(described)
        innermost = frame
    if frames and isinstance(error, (KeyError, AttributeError)):
        names = {**innermost.f_globals, **innermost.f_locals}
        hints = _keys_on_line(str(frames[-1][2]), names, isinstance(error, KeyError))
    if isinstance(error, SyntaxError):
        place = _place(error.filename or "") or ""
        frames.append([place, error.lineno, (error.text or "").strip()[:300]])
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause is not None and str(cause) != str(error):
        hints.append(f"caused by {type(cause).__name__}: {str(cause)[:200]}")
    hints += _network_hints(error, str(frames[-1][2]) if frames else "")
    if _BREAKS_CUDA.search(str(error)[:500]):
        hints.append("CUDA stays broken in this kernel. After the fix: run_cells(restart=true)")
    if len(frames) > 8:
        hints.append(f"{len(frames) - 8} more frames of yours left out")
        frames = frames[:3] + frames[-5:]
    lacked = {"missing": _missing_paths(error), "module": _missing_module(error)}
    lacked["variable"] = _missing_variable(error)
    return {"frames": frames, "hidden": hidden, "hints": hints, **lacked}


def _missing_variable(error: BaseException) -> str | None:
    """The name that `os.environ[...]`, or Colab's `userdata.get`, did not find."""
    for frame, _ in list(traceback.walk_tb(error.__traceback__))[-1:]:
        names = frame.f_locals
        if names.get("self") is os.environ or type(error).__name__ == "SecretNotFoundError":
            name = names.get("key")
            return name if isinstance(name, str) and re.fullmatch(r"\w{1,100}", name) else None
    return None


def _missing_module(error: BaseException) -> str | None:
    """Looks at the cause too, as libraries such as pandas put that error in their own words."""
    for link in (error, error.__cause__ or error.__context__):
        if isinstance(link, ModuleNotFoundError) and isinstance(link.name, str):
            return link.name if isinstance(error, ImportError) else None
    return None


def _network_hints(error: BaseException, code: str) -> list[str]:
    """Explains a failed connection that the daemon has not seen, and so cannot explain."""
    mode = os.environ.get("CELLWRIGHT_NETWORK", "")
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and len(chain) < 10:
        chain.append(earlier)
    if mode == "relayed":
        return [_ONLY_TCP] if _has_failed_with(chain, _UNSUPPORTED) else []
    is_lookup = any(isinstance(link, socket.gaierror) for link in chain)
    advice = _NETWORK_ADVICE.get(mode)
    # Seatbelt refuses a connection with the same error as a signal.
    is_denied = _has_failed_with(chain, (errno.EPERM,)) and re.search(
        "connect|socket", "".join([code, str(error), *traceback.format_tb(chain[-1].__traceback__)])
    )
    if not (advice and (is_lookup or is_denied or _has_failed_with(chain, _UNREACHABLE))):
        return []
    host = _host_in(chain, code)
    target = f" to {host[:100]}" if host else ""
    return [f"A direct connection{target} failed. {advice}"]


def _has_failed_with(chain: list[BaseException], numbers: tuple[int, ...]) -> bool:
    """A driver that is written in C has only the error's words. Those of one are too common."""
    words = [os.strerror(number) for number in numbers if number != errno.EOPNOTSUPP]
    return any(
        getattr(link, "errno", None) in numbers or any(word in str(link) for word in words)
        for link in chain
        if getattr(link, "filename", None) is None
    )


def _host_in(chain: list[BaseException], code: str) -> str | None:
    """Finds the host in the connecting library's frames, or else in the user's own line."""
    for link in reversed(chain):
        for frame, _ in reversed(list(traceback.walk_tb(link.__traceback__))):
            host = frame.f_locals.get("host")
            if isinstance(host, str) and _place(frame.f_code.co_filename) is None:
                return host
    literal = re.search(r"""\(\s*['"]([\w.:-]+)['"]\s*,|://(?:[^/@\s]*@)?([\w.-]+)""", code)
    return (literal[1] or literal[2]) if literal else None


def _timed_line(cell: str, line_in_body: int) -> tuple[int, str]:
    """Maps a line of a `%%time` body to the cell's. The body starts at its first non-blank line."""
    lines = cell.split("\n")
    body_start = [index for index, text in enumerate(lines) if text.strip()][1]
    return body_start + line_in_body, lines[body_start + line_in_body - 1]


def _keys_on_line(code: str, names: dict[str, Any], include_dicts: bool) -> list[str]:
    hints = []
    for name in dict.fromkeys(re.findall(r"(?<![\w.'\"])[^\W\d]\w*", code)):
        value = names.get(name)
        if type(value).__name__ == "DataFrame":
            keys: Any = getattr(value, "columns", ())
        elif include_dicts and isinstance(value, dict):
            keys = value
        else:
            continue
        listed = ", ".join(str(key)[:40] for key in itertools.islice(keys, 30))
        more = f" and {len(keys) - 30:,} more" if len(keys) > 30 else ""
        hints.append(f"{name} has: {listed}{more}")
    return hints[:2]


def _missing_paths(error: BaseException) -> list[str]:
    """Returns the paths that the code may have missed, relative to the workspace's folder."""
    if isinstance(error, FileNotFoundError):
        # numpy, for one, puts the name in the message only.
        in_message = [str(error).removesuffix(" not found."), *str(error).split()[:20]]
        named = [os.fsdecode(error.filename)] if error.filename else in_message
        paths = [name.strip("'\"") for name in named]
    elif isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.replace(".", "/")
        paths = [module + ".py", module]
    else:
        return []
    return [os.path.relpath(path, workspace_folder.top) for path in paths if path]
