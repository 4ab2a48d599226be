"""The local runtime: a private folder, and a kernel reached over Unix sockets."""

import asyncio
import codecs
import json
import os
import secrets
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.runtimes.hardware import host_hardware
from cellwright.runtimes.kernel_client import guest_source
from cellwright.runtimes.local.environment import BaseEnvironment
from cellwright.runtimes.local.packages import LocalPackages
from cellwright.runtimes.local.process import KeptProcess
from cellwright.runtimes.seams import (
    Enforcement,
    Handle,
    Kernel,
    Launch,
    Machine,
    MachineRequest,
    Process,
    Progress,
)
from cellwright.runtimes.sockets import socket_folder
from cellwright.runtimes.zeromq import ZmqChannel

_PORTS = ("shell_port", "iopub_port", "stdin_port", "control_port", "hb_port")


class LocalProvider:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._base = BaseEnvironment(home)

    async def acquire(self, request: MachineRequest) -> Machine:
        if request.runtime != "local":
            raise Refusal("invalid_input", "The runtime `local` takes no options. Use `local`.")
        if not request.in_place:
            (request.state_folder / "files").mkdir(parents=True, exist_ok=True)
        return await self.adopt(request, {})

    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine:
        return LocalMachine(request, self._base, self._home)


class LocalMachine:
    def __init__(self, request: MachineRequest, base: BaseEnvironment, home: Path) -> None:
        self._state = request.state_folder
        self._base = base
        self._home = home
        self._folder = request.in_place or Folder(self._state / "files", "the workspace's folder")
        self.handle: Handle = {}
        self.files = FolderFiles(self._folder)
        self.packages = LocalPackages(self._state / "packages", base)
        self.location = str(self._folder.top)
        self.guarantees: Mapping[str, Enforcement] = {
            "time limits": "enforced",
            "clean environment": "enforced",
            "file isolation": "absent",
            "network isolation": "absent",
            "resource limits": "absent",
        }

    async def hardware(self) -> dict[str, Any]:
        return await asyncio.to_thread(host_hardware, self._home)

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel:
        python = launch.python or await self._base.ensure(progress)
        progress("starting the kernel")
        run_folder = self._new_run_folder()
        self._folder.make_folder(launch.start_folder)
        connection = {
            "transport": "ipc",
            "ip": str(run_folder / "k"),
            "key": secrets.token_hex(32),
            "signature_scheme": "hmac-sha256",
            **{name: number for number, name in enumerate(_PORTS, 1)},
        }
        (run_folder / "connection.json").write_text(json.dumps(connection))
        (run_folder / "launch.py").write_text(guest_source("launch"), encoding="utf-8")
        command = [python, str(run_folder / "launch.py"), "-f", str(run_folder / "connection.json")]
        command.append("--HistoryManager.enabled=False")
        with self._start_log.open("wb") as log:
            process = await self._start(
                command, python, run_folder, launch, subprocess.DEVNULL, log.fileno()
            )
        return self._kernel({"connection": connection, "python": python}, process)

    async def adopt_kernel(self, handle: Handle) -> Kernel | None:
        run_folder = _run_folder_of(handle)
        process = await KeptProcess.adopt(run_folder)
        if process is None:
            shutil.rmtree(run_folder, ignore_errors=True)
            return None
        return self._kernel(handle, process)

    async def start_shell(
        self, command: str, launch: Launch, progress: Progress, on_output: Callable[[str], None]
    ) -> Process:
        python = launch.python or await self._base.ensure(progress)
        run_folder = self._new_run_folder()
        # In a file, since one argument may hold only 128 KB.
        script = run_folder / "command"
        script.write_text(command, encoding="utf-8")
        shell = [shutil.which("bash", path=os.defpath) or "/bin/sh", str(script)]
        # No grace: nobody could read its output once this daemon is gone.
        at_top = Launch(python, ".", orphan_timeout=0)
        read_end, write_end = os.pipe()
        try:
            process = await self._start(shell, python, run_folder, at_top, write_end, write_end)
        finally:
            os.close(write_end)
        _, output = await asyncio.get_running_loop().connect_read_pipe(
            lambda: _TextPipe(on_output), os.fdopen(read_end, "rb")
        )
        return _Tidied(process, run_folder, output.closed)

    async def release(self) -> None:
        """A local machine costs nothing once its processes have ended."""

    @property
    def _start_log(self) -> Path:
        return self._state / "kernel-start.log"

    def _new_run_folder(self) -> Path:
        # Earlier code may have removed its own folder.
        (self._state / "files").mkdir(parents=True, exist_ok=True)
        run_folder = socket_folder(self._home) / secrets.token_hex(6)
        run_folder.mkdir(mode=0o700)
        return run_folder

    def _kernel(self, handle: Handle, process: KeptProcess) -> Kernel:
        def start_failure() -> str:
            lines = self._start_log.read_text(errors="replace").strip().splitlines()
            return (
                f"{lines[-1][:300] if lines else 'It left no message'}. Check that "
                f"{handle['python']} has ipykernel; `cellwright doctor` tests it."
            )

        run_folder = _run_folder_of(handle)
        channel = ZmqChannel(handle["connection"], identity=run_folder.name)
        return Kernel(handle, channel, _Tidied(process, run_folder), start_failure)

    async def _start(
        self,
        command: Sequence[str],
        python: str,
        run_folder: Path,
        launch: Launch,
        stdout: int,
        stderr: int,
    ) -> KeptProcess:
        try:
            return await KeptProcess.start(
                command,
                python=python,
                run_folder=run_folder,
                working_folder=self._folder.top / self._folder.locate(launch.start_folder),
                environment=self._environment(python),
                grace=launch.orphan_timeout,
                stdout=stdout,
                stderr=stderr,
            )
        except OSError as error:
            shutil.rmtree(run_folder)
            raise Refusal(
                "runtime_unavailable",
                f"{python} could not be started: {error}. `cellwright doctor` tests it.",
            ) from error

    def _environment(self, python: str) -> dict[str, str]:
        """Built from nothing, so that none of the server's variables can reach user code."""
        home, temporary = self._state / "home", self._state / "tmp"
        temporary.mkdir(exist_ok=True)
        if not home.exists():
            home.mkdir()
            # Without it, matplotlib scans the fonts again in every workspace.
            if python == self._base.python:
                shutil.copytree(self._base.font_cache, home / ".cache" / "matplotlib")
        return {
            "PATH": f"{os.path.dirname(python)}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(home),
            "TMPDIR": str(temporary),
            "LANG": "C.UTF-8",
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",
        }


def _run_folder_of(handle: Handle) -> Path:
    return Path(handle["connection"]["ip"]).parent


class _TextPipe(asyncio.Protocol):
    def __init__(self, on_output: Callable[[str], None]) -> None:
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._on_output(self._decoder.decode(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)


class _Tidied:
    """A process that has ended only once its output is read and its run folder is gone."""

    def __init__(
        self, process: KeptProcess, run_folder: Path, output: asyncio.Future[None] | None = None
    ) -> None:
        self._process = process
        self._run_folder = run_folder
        self._output = output
        self.interrupt = process.interrupt
        self.kill = process.kill
        self.detach = process.detach

    async def ended(self) -> int | None:
        code = await self._process.ended()
        if self._output:
            await asyncio.wait([self._output], timeout=1)
        shutil.rmtree(self._run_folder, ignore_errors=True)
        return code
