"""The RPC server in the kernel of a person's Colab tab, which helper cells call.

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
_workspaces: dict[str, _TabWorkspace] = {}
# The latest call id and its answer.
_answered = ("", "")


def install(shell: Any) -> None:
    global _shell
    _shell = shell
    cells.watch(shell)
    secrets.watch()
    if shell.kernel.get_parent("shell")["content"].get("store_history", True):
        with contextlib.suppress(Exception):
            _remove_from_history()


def _remove_from_history() -> None:
    """Removes our first cell from the history, which stores it before it can opt out."""
    history = _shell.history_manager
    line = len(history.input_hist_raw) - 1
    # IPython's database would refuse the next cell, for having the same number.
    history.writeout_cache()
    with history.db:
        where = history.session_number, line
        history.db.execute("DELETE FROM history WHERE session = ? AND line = ?", where)
    # `_input_hist_cells` is Colab's own.
    for name in ("input_hist_raw", "input_hist_parsed", "_input_hist_cells"):
        del getattr(history, name, [])[line:]
    _shell.execution_count -= 1
    _shell.user_ns.pop(f"_i{line}", None)
    history._i00, history._i, history._ii = history._i, history._ii, history._iii


def serve(request: str) -> None:
    global _answered
    name, call_id, offset, *call = unpacked(request)
    if _answered[0] != call_id and call:
        function, arguments = call
        if function == "initialize" and name not in _workspaces:
            _workspaces[name] = _TabWorkspace(name)
        workspace = _workspaces.get(name)
        if workspace and (function == "initialize" or workspace.has_worker):
            try:
                answer = {"result": getattr(workspace, function)(*arguments)}
            except Exception as error:
                answer = {"failure": f"{type(error).__name__}: {error}"}
            _answered = call_id, packed(answer)
    whole = _answered[1]
    piece = whole[offset : offset + _PIECE_CHARACTERS]
    text = f"{len(whole)} {piece}" if _answered[0] == call_id else MISSING
    # Not printed, as a server drops text that comes quickly.
    _shell.display_pub.publish({"text/plain": f"{call_id} {text}"})


class _TabWorkspace:
    """One workspace. Its public methods are what the daemon can call."""

    def __init__(self, name: str) -> None:
        self._folder = os.path.join(tempfile.gettempdir(), f"cellwright-{name}")
        # Not the working folder, which may be in the person's Drive by now.
        top = _shell.starting_dir
        self._top = os.path.realpath("/content" if top == "/" else top)
        self._worker: subprocess.Popen[bytes] | None = None
        self._layer = ""
        self._earlier_folder: str | None = None

    @property
    def has_worker(self) -> bool:
        return self._worker is not None and self._worker.poll() is None

    def initialize(self, program: str) -> dict[str, Any]:
        self._stop_worker()
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        # The marker's time is our first use, by the file clock. It lasts as long as the disk.
        with contextlib.suppress(FileExistsError):
            open(os.path.join(self._folder, "arrival"), "x").close()
        with open(script := os.path.join(self._folder, "worker.py"), "wb") as file:
            file.write(program.encode())
        self._worker = subprocess.Popen(
            [sys.executable, script, self._top, os.path.join(self._folder, "transfers")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Out of reach of the person's interrupts.
            start_new_session=True,
        )
        self._layer = self._read_answer("layer")
        since_ns = os.stat(os.path.join(self._folder, "arrival")).st_mtime_ns
        found = {"kernel": _identity, "python": sys.executable, "since_ns": since_ns}
        return {**found, "top": self._top, "layer": self._layer}

    def call_worker(self, call_id: str, *call: Any) -> Any:
        """Calls the worker. The answer is empty while it runs; the id alone waits for it again."""
        assert self._worker
        assert self._worker.stdin
        tag = uuid.uuid4().hex
        self._worker.stdin.write(json.dumps([tag, call_id, *call]).encode() + b"\n")
        self._worker.stdin.flush()
        return self._read_answer(tag)

    def _read_answer(self, tag: str) -> Any:
        """Reads the answer with this tag, skipping any that an interrupt left unread."""
        assert self._worker
        assert self._worker.stdout
        for line in self._worker.stdout:
            to, _, answer = line.partition(b" ")
            if to == tag.encode():
                return json.loads(answer)
        raise RuntimeError("the process that handles files has ended")

    def enter(self, start_folder: str) -> str:
        """Changes to the start folder. The person shares the working folder, like the notebook."""
        workspace_folder.top = self._top
        if start_folder != ".":
            self._earlier_folder = self._earlier_folder or os.getcwd()
            os.makedirs(folder := os.path.join(self._top, start_folder), exist_ok=True)
            os.chdir(folder)
        return _identity

    def evaluate(self, expression: str) -> Any:
        with contextlib.ExitStack() as undo:
            shell_patch.patch(undo, _shell, self._layer)
            text = repr(eval(expression, {}))
        return json.loads(secrets.masked(json.dumps(text).encode()))

    installs, report = staticmethod(cells.installs), staticmethod(cells.report)

    def expect(self, spec: dict[str, Any]) -> bool:
        cells.expect({**spec, "layer": self._layer})
        return True

    def leave(self) -> None:
        """Cleans up and stops the worker. The layer stays, as a person's variables may need it."""
        self.call_worker(uuid.uuid4().hex, "disk.cleanup", [False])
        self._stop_worker()
        if self._earlier_folder:
            shell_patch.quietly(os.chdir, self._earlier_folder)
            self._earlier_folder = None

    def _stop_worker(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.kill()
            with contextlib.suppress(OSError):
                worker.communicate()
