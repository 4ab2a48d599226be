"""The server's process, as the kernel that started it sees it. server.py is the other half."""

import fcntl
import hashlib
import importlib
import itertools
import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from cellwright.errors import Refusal
from cellwright.in_notebook.options import StartOptions

_START_SECONDS = 120
_STOP_SECONDS = 30
_HOME_VARIABLE = "CELLWRIGHT_HOME"
_LEAVING_SECONDS = 30


@dataclass(frozen=True)
class HomeLock:
    """A home that this notebook's server has to itself."""

    workspace: str
    home: Path
    # The lock is held as long as any process has this file open.
    lock: BinaryIO


class ServerProcess:
    """A listening server. It stops when its input closes, so also with the kernel."""

    def __init__(self, options: StartOptions) -> None:
        home_lock = _lock_home(options)
        log = home_lock.home / "server.log"
        self._persons_home = os.environ.get(_HOME_VARIABLE)
        log.unlink(missing_ok=True)
        with home_lock.lock, log.open("ab") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cellwright.in_notebook.server"],
                bufsize=0,
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[home_lock.lock.fileno()],
                # Its own session, as the notebook's stop button signals the kernel's group.
                start_new_session=True,
            )
        try:
            listening = self._begin(_start_request(options, home_lock), log)
        except BaseException:
            self._process.kill()
            self.stop()
            raise
        self.endpoint: str = listening["url"]
        port = urlsplit(listening["local_url"]).port or 0
        self.options = replace(options, port=port, workspace=home_lock.workspace)
        # So that `!cellwright approve` and the other commands mean this server.
        os.environ[_HOME_VARIABLE] = str(home_lock.home)

    def _begin(self, request: dict[str, object], log: Path) -> dict[str, str]:
        assert self._process.stdin
        assert self._process.stdout
        # Send the settings through the pipe, since others can read a process's arguments.
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        answered = select.poll()
        answered.register(self._process.stdout, select.POLLIN)
        if not answered.poll(_START_SECONDS * 1000):
            cause = f"Its server did not answer in {_START_SECONDS} s"
        elif line := self._process.stdout.readline():
            answer: dict[str, str] = json.loads(line)
            if answer["event"] == "listening":
                return answer
            raise Refusal("runtime_unavailable", answer["message"])
        else:
            cause = "Its server ended at once"
        raise Refusal("runtime_unavailable", f"{cause}. See {log}, and try again.")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self.close_pipes()
        if self._persons_home is None:
            os.environ.pop(_HOME_VARIABLE, None)
        else:
            os.environ[_HOME_VARIABLE] = self._persons_home
        # Signal it too, as a fork made outside Python may still hold its stdin open.
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def close_pipes(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            pipe.close()


def _start_request(options: StartOptions, home_lock: HomeLock) -> dict[str, object]:
    values = {
        "toolsets": "notebook,files",
        **options.settings,
        "home": home_lock.home,
        "root": options.root,
        "python": sys.executable,
        "runtime": "host",
        "host-kernel": os.path.abspath(importlib.import_module("ipykernel").get_connection_file()),
        "only-workspace": home_lock.workspace,
        "auth": "path",
        "auth-token": options.token,
        "port": options.port,
        "base-url": options.base_url,
        "tunnel": "ngrok" if options.has_tunnel else None,
        "stop-with-stdin": "true",
    }
    return {
        "values": {name: str(value) for name, value in values.items() if value is not None},
        "ngrok_authtoken": options.ngrok_authtoken,
    }


def _lock_home(options: StartOptions) -> HomeLock:
    """Gives each notebook's server a home of its own, and the same one after a restart."""
    numbered = (f"shared-{number}" for number in itertools.count(2))
    names = [options.workspace] if options.workspace else itertools.chain(["shared"], numbered)
    try:
        options.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in names:
            digest = hashlib.sha256(os.fsencode(f"{options.root}\0{name}")).hexdigest()[:12]
            home = options.home / "hosted" / digest
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (home / "kernel.lock").open("a+b", buffering=0)
            if _take(lock):
                return HomeLock(name, home, lock)
            lock.close()
    except OSError as error:
        raise Refusal(
            "runtime_unavailable",
            f"{options.home} cannot be used: {error.strerror}. Set CELLWRIGHT_HOME to another "
            "folder.",
        ) from None
    raise Refusal(
        "runtime_unavailable",
        f"Another notebook serves the workspace {options.workspace} in {options.root}. Call "
        "cellwright.stop() there, or name another workspace.",
    )


def _take(lock: BinaryIO) -> bool:
    """Tries to take the lock. Waits only for a server whose kernel has ended, as it is exiting."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if _is_held_by_another(os.pread(lock.fileno(), 20, 0)):
                break
            time.sleep(0.05)
        else:
            lock.truncate(0)
            lock.write(b"%d" % os.getpid())
            return True
    return False


def _is_held_by_another(holder: bytes) -> bool:
    try:
        os.kill(int(holder), 0)
    except (ValueError, OSError):
        return False
    return int(holder) != os.getpid()
