"""What a helper cell calls, in the kernel of a person's Colab tab.

A call arrives in the cell's source, and its answer leaves as the cell's output. Both are compressed
JSON in base64, so that no editor or renderer can alter them.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import uuid
from typing import Any

from cellwright.guest.colab_tab import cells, secrets
from cellwright.guest.colab_tab.protocol import MISSING, packed, unpacked
from cellwright.guest.kernel import workspace_folder
from cellwright.guest.shared_kernel import shell_patch

_PIECE_CHARACTERS = 400_000

_identity = uuid.uuid4().hex
_shell: Any = None
_tenants: dict[str, _Tenant] = {}
# The latest ticket and its answer.
_answered = ("", "")


def install(shell: Any) -> None:
    global _shell
    _shell = shell
    cells.watch(shell)
    secrets.watch()
    if shell.kernel.get_parent("shell")["content"].get("store_history", True):
        with contextlib.suppress(Exception):
            _leave_the_history()


def _leave_the_history() -> None:
    """Our first cell is counted before it can ask not to be."""
    history = _shell.history_manager
    line = len(history.input_hist_raw) - 1
    # IPython's database would refuse the next cell, for having the same number.
    history.writeout_cache()
    with history.db:
        where = history.session_number, line
        history.db.execute("DELETE FROM history WHERE session = ? AND line = ?", where)
    # The last is Colab's own.
    for name in ("input_hist_raw", "input_hist_parsed", "_input_hist_cells"):
        del getattr(history, name, [])[line:]
    _shell.execution_count -= 1
    _shell.user_ns.pop(f"_i{line}", None)
    history._i00, history._i, history._ii = history._i, history._ii, history._iii


def serve(request: str) -> None:
    global _answered
    name, ticket, offset, *call = unpacked(request)
    if _answered[0] != ticket and call:
        function, arguments = call
        if function == "arrive" and name not in _tenants:
            _tenants[name] = _Tenant(name)
        if (tenant := _tenants.get(name)) and (function == "arrive" or tenant.has_steward):
            try:
                answer = {"result": getattr(tenant, function)(*arguments)}
            except Exception as error:
                answer = {"failure": f"{type(error).__name__}: {error}"}
            _answered = ticket, packed(answer)
    whole = _answered[1]
    piece = whole[offset : offset + _PIECE_CHARACTERS]
    said = f"{len(whole)} {piece}" if _answered[0] == ticket else MISSING
    # Not printed, as a server drops text that comes quickly.
    _shell.display_pub.publish({"text/plain": f"{ticket} {said}"})


class _Tenant:
    """One workspace. Its public methods are what the daemon can call."""

    def __init__(self, name: str) -> None:
        self._place = os.path.join(tempfile.gettempdir(), f"cellwright-{name}")
        # Not the working folder, which may be in the person's Drive by now.
        top = _shell.starting_dir
        self._top = os.path.realpath("/content" if top == "/" else top)
        self._steward: subprocess.Popen[bytes] | None = None
        self._layer = ""
        self._came_from: str | None = None

    @property
    def has_steward(self) -> bool:
        return self._steward is not None and self._steward.poll() is None

    def arrive(self, program: str) -> dict[str, Any]:
        self._dismiss_steward()
        os.makedirs(self._place, mode=0o700, exist_ok=True)
        # It dates our coming by the clock that dates the files, and goes only with the machine.
        with contextlib.suppress(FileExistsError):
            open(os.path.join(self._place, "arrival"), "x").close()
        with open(script := os.path.join(self._place, "worker.py"), "wb") as file:
            file.write(program.encode())
        self._steward = subprocess.Popen(
            [sys.executable, script, self._top, os.path.join(self._place, "transfers")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Out of reach of the person's interrupts.
            start_new_session=True,
        )
        self._layer = self._hear("layer")
        since_ns = os.stat(os.path.join(self._place, "arrival")).st_mtime_ns
        found = {"kernel": _identity, "python": sys.executable, "since_ns": since_ns}
        return {**found, "top": self._top, "layer": self._layer}

    def errand(self, key: str, *order: Any) -> Any:
        """Empty if it is still under way. Asking with the key alone waits for it again."""
        assert self._steward
        assert self._steward.stdin
        asking = uuid.uuid4().hex
        self._steward.stdin.write(json.dumps([asking, key, *order]).encode() + b"\n")
        self._steward.stdin.flush()
        return self._hear(asking)

    def _hear(self, asking: str) -> Any:
        """An interrupt may have left an earlier answer unread."""
        assert self._steward
        assert self._steward.stdout
        for line in self._steward.stdout:
            to, _, answer = line.partition(b" ")
            if to == asking.encode():
                return json.loads(answer)
        raise RuntimeError("the process that handles files has ended")

    def enter(self, start_folder: str) -> str:
        """The working folder is shared with the person, as the notebook is."""
        workspace_folder.top = self._top
        if start_folder != ".":
            self._came_from = self._came_from or os.getcwd()
            os.makedirs(folder := os.path.join(self._top, start_folder), exist_ok=True)
            os.chdir(folder)
        return _identity

    def evaluate(self, expression: str) -> Any:
        with contextlib.ExitStack() as undo:
            shell_patch.borrow(undo, _shell, self._layer)
            text = repr(eval(expression, {}))
        return json.loads(secrets.masked(json.dumps(text).encode()))

    def installs(self, code: str) -> Any:
        return cells.installs(code)

    def expect(self, order: dict[str, Any]) -> bool:
        cells.expect({**order, "layer": self._layer})
        return True

    def account(self, key: str) -> Any:
        return cells.account(key)

    def leave(self) -> None:
        """The layer stays, as the person's variables may need it."""
        self.errand(uuid.uuid4().hex, "disk.cleanup", [False])
        self._dismiss_steward()
        if self._came_from:
            shell_patch.quietly(os.chdir, self._came_from)
            self._came_from = None

    def _dismiss_steward(self) -> None:
        if steward := self._steward:
            self._steward = None
            steward.kill()
            with contextlib.suppress(OSError):
                steward.communicate()
