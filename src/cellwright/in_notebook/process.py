"""The server's process, as the kernel that started it sees it. server.py is the other half."""

import importlib
import json
import os
import select
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from cellwright.errors import Refusal
from cellwright.in_notebook.homes import HomeLock, lock_home
from cellwright.in_notebook.options import StartOptions

_START_SECONDS = 120
_STOP_SECONDS = 30
_HOME_VARIABLE = "CELLWRIGHT_HOME"


class ServerProcess:
    """A listening server. It stops when its input closes, so also with the kernel."""

    def __init__(self, options: StartOptions) -> None:
        home_lock = lock_home(options)
        log = home_lock.home / "server.log"
        self._persons_home = os.environ.get(_HOME_VARIABLE)
        with home_lock.lock, log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cellwright.in_notebook.server"],
                bufsize=0,
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[home_lock.lock.fileno()],
                # The notebook's stop button signals the kernel's whole group.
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
        # By the pipe, since others can read a process's arguments.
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
        # A fork that Python has not heard of may still hold its input.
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
