"""The local runtime: a private folder, and a sandboxed kernel reached over Unix sockets."""

import asyncio
import codecs
import json
import os
import secrets
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.runtimes.files_below import FilesBelow
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.runtimes.hardware import host_hardware
from cellwright.runtimes.local.clean_room import CLEAN_FOLDER, LocalCleanRoom
from cellwright.runtimes.local.environment import BaseEnvironment
from cellwright.runtimes.local.guarantees import Assessment, assess, not_checked
from cellwright.runtimes.local.interpreter import inspect
from cellwright.runtimes.local.levels import Level, find_level
from cellwright.runtimes.local.packages import LocalPackages
from cellwright.runtimes.local.plan import Plan, new_run_folder
from cellwright.runtimes.local.process import KeptProcess, sweep
from cellwright.runtimes.local.project_view import guard_files
from cellwright.runtimes.local.proxy import Adviser
from cellwright.runtimes.local.quarters import Quarters, network_variables
from cellwright.runtimes.local.view import View
from cellwright.runtimes.seams import (
    CHANGES_FOLDER,
    CleanRoom,
    Confinement,
    Depot,
    Doorman,
    Enforcement,
    Handle,
    Kernel,
    Launch,
    Machine,
    MachineRequest,
    Process,
    Progress,
    ProjectSupport,
)
from cellwright.runtimes.zeromq import ZmqChannel

_PORTS = ("shell_port", "iopub_port", "stdin_port", "control_port")
_LOG_TAIL_BYTES = 4096
_DEPOT = "cellwright-cache"


class LocalProvider:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.base = BaseEnvironment(home)
        self._is_swept = False
        self._checks: dict[bool, asyncio.Task[Level]] = {}

    async def acquire(self, request: MachineRequest) -> Machine:
        if request.runtime != "local":
            raise Refusal("invalid_input", "The runtime `local` takes no options. Use `local`.")
        if not request.in_place:
            (request.state_folder / "files").mkdir(parents=True, exist_ok=True)
        # For work in place, a policy file under the root has to stay read-only after adoption too.
        policy = request.settings.policy if request.settings else ""
        return await self.adopt(request, {"policy": policy} if os.path.isabs(policy) else {})

    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine:
        if not self._is_swept:
            self._is_swept = True
            sweep(self.home)
        return LocalMachine(request, handle, self)

    def can_start_at_once(self, launch: Launch) -> bool:
        return bool(launch.python) or self.base.is_built

    async def project_support(self, confinement: Confinement) -> ProjectSupport:
        level = await self.level(confinement)
        can_mask = bool(level.sandbox and level.sandbox.can_mask)
        return ProjectSupport(not level.watcher_failure, bool(level.sandbox), can_mask)

    async def level(self, confinement: Confinement) -> Level:
        wanted = confinement.sandbox
        if (check := self._checks.get(wanted)) is None or (check.done() and check.exception()):
            check = asyncio.create_task(asyncio.to_thread(find_level, self.home, wanted))
            self._checks[wanted] = check
        return await asyncio.shield(check)


class LocalMachine:
    def __init__(
        self,
        request: MachineRequest,
        handle: Handle,
        provider: LocalProvider,
        variables: Callable[[str], dict[str, str]] | None = None,
        is_watched: bool = True,
    ) -> None:
        base = provider.base
        self._state = request.state_folder
        self._provider = provider
        self._is_watched = is_watched
        self._in_project = request.in_place is not None
        self._folder = request.in_place or Folder(self._state / "files", "the workspace's folder")
        policy = handle.get("policy")
        self._quarters = Quarters(self._folder, request, provider.home, base, policy)
        self._variables = variables or self._quarters.variables
        self._doorman = _Door()
        self._assessments: dict[tuple[str | None, Confinement], Assessment] = {}
        self._assessment = not_checked()
        self.handle = handle
        self.files = FolderFiles(self._folder)
        self.packages = LocalPackages(self._state / "packages", base)
        self.location = str(self._folder.top)

    @property
    def guarantees(self) -> Mapping[str, Enforcement]:
        return self._assessment.guarantees

    @property
    def sandbox(self) -> str:
        return self._assessment.sandbox

    def guard_with(self, doorman: Doorman) -> None:
        self._doorman.doorman = doorman

    async def confine(self, launch: Launch, progress: Progress) -> None:
        asked = launch.python, launch.confinement
        if asked not in self._assessments:
            level = await self._provider.level(launch.confinement)
            open_network, exposed = launch.confinement.open_network, []
            if level.sandbox:
                view = await asyncio.to_thread(self._quarters.preview, launch)
                exposed = level.sandbox.exposed(view)
            self._assessments[asked] = assess(level, open_network, exposed, self._in_project)
        self._assessment = self._assessments[asked]

    async def hardware(self) -> dict[str, Any]:
        return await asyncio.to_thread(host_hardware, self._provider.home)

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel:
        python, level, view = await self._prepare(launch, progress)
        progress("starting the kernel")
        self._folder.make_folder(launch.start_folder)
        with self._planning(python, launch) as plan, self._start_log.open("wb") as log:
            connection = {
                "transport": "ipc",
                "ip": str(plan.run_folder / "k"),
                "key": secrets.token_hex(32),
                "signature_scheme": "hmac-sha256",
                **{name: number for number, name in enumerate(_PORTS, 1)},
            }
            connection_file = plan.scripts / "connection.json"
            connection_file.write_text(json.dumps(connection))
            listeners = [plan.listen(f"k-{connection[name]}") for name in _PORTS]
            for listener in listeners:
                os.set_blocking(listener, False)
            command = [python, plan.write_guest("launch"), ",".join(map(str, listeners))]
            command += ["-f", str(connection_file), "--HistoryManager.enabled=False"]
            process = self._start(
                plan, level, view, launch, command, subprocess.DEVNULL, log.fileno()
            )
        return self._kernel({"connection": connection, "python": python}, process)

    async def adopt_kernel(self, handle: Handle) -> Kernel | None:
        process = KeptProcess.adopt(_run_folder_of(handle), self._doorman)
        return self._kernel(handle, process) if process else None

    async def start_shell(
        self, command: str, launch: Launch, progress: Progress, on_output: Callable[[str], None]
    ) -> Process:
        python, level, view = await self._prepare(launch, progress)
        # No grace: nobody could read its output once this daemon is gone.
        at_top = replace(launch, start_folder=".", orphan_timeout=0)
        read_end, write_end = os.pipe()
        try:
            _, output = await asyncio.get_running_loop().connect_read_pipe(
                lambda: _TextPipe(on_output), os.fdopen(read_end, "rb")
            )
            with self._planning(python, at_top) as plan:
                # In a file, since one argument may hold only 128 KB.
                script = plan.scripts / "command"
                script.write_text(command, encoding="utf-8")
                shell = [shutil.which("bash", path=os.defpath) or "/bin/sh", str(script)]
                process = self._start(plan, level, view, launch, shell, write_end, write_end)
        finally:
            os.close(write_end)
        process.output_read = output.closed
        return process

    def clean_room(self) -> CleanRoom:
        request = MachineRequest("local", self._state / CLEAN_FOLDER, None)
        return LocalCleanRoom(LocalMachine(request, {}, self._provider), self._state, self.location)

    def depot(self) -> Depot:
        temporary = FolderFiles(Folder(self._state / "tmp", "the workspace's temporary folder"))
        return Depot(str(self._state / "tmp" / _DEPOT), FilesBelow(temporary, _DEPOT))

    async def release(self) -> None:
        """A local machine costs nothing once its processes have ended."""

    @property
    def _start_log(self) -> Path:
        return self._state / "kernel-start.log"

    def _kernel(self, handle: Handle, process: KeptProcess) -> Kernel:
        def start_failure() -> str:
            with self._start_log.open("rb") as log:
                log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
                lines = log.read().decode(errors="replace").strip().splitlines()
            return (
                f"{lines[-1][:300] if lines else 'It left no message'}. Check that "
                f"{handle['python']} has ipykernel; `cellwright doctor` tests it."
            )

        channel = ZmqChannel(handle["connection"], identity=_run_folder_of(handle).name)
        return Kernel(handle, channel, process, start_failure)

    async def _prepare(self, launch: Launch, progress: Progress) -> tuple[str, Level, View]:
        python = launch.python or await self._provider.base.ensure(progress, launch.variables)
        level = await self._provider.level(launch.confinement)
        self._quarters.furnish(python)
        interpreter = await asyncio.to_thread(inspect, python)
        view = self._quarters.view(interpreter, launch)
        if level.sandbox is None:
            return python, level, view
        if level.sandbox.can_mask:
            for folder in view.guarded:
                is_whole = bool(level.watcher_failure)
                await asyncio.to_thread(guard_files, view, folder, launch.files, is_whole)
        self._assessments[launch.python, launch.confinement] = assess(
            level, view.open_network, level.sandbox.exposed(view), self._in_project
        )
        return interpreter.executable, level, view

    @contextmanager
    def _planning(self, python: str, launch: Launch) -> Iterator[Plan]:
        working_folder = self._folder.top / self._folder.locate(launch.start_folder)
        plan = Plan(
            new_run_folder(self._provider.home),
            python,
            working_folder,
            self._variables(python),
            launch.orphan_timeout,
            launch.confinement.memory_bytes,
            launch.confinement.file_bytes,
        )
        try:
            with closing(plan):
                yield plan
        except OSError as error:
            shutil.rmtree(plan.run_folder, ignore_errors=True)
            raise Refusal(
                "runtime_unavailable",
                f"{python} could not be started: {error}. `cellwright doctor` tests it.",
            ) from error

    def _start(
        self,
        plan: Plan,
        level: Level,
        view: View,
        launch: Launch,
        command: Sequence[str],
        stdout: int,
        stderr: int,
    ) -> KeptProcess:
        if level.sandbox:
            view.show([plan.scripts])
            if not view.open_network:
                plan.has_proxy = level.sandbox.has_proxy
                plan.environment |= network_variables(plan.has_proxy)
            command = level.sandbox.command(plan, view, command)
        else:
            command = plan.kept(command)
        if self._is_watched and not level.watcher_failure:
            terms = {
                **view.watcher_terms(is_enforced=bool(level.sandbox)),
                "top": str(self._folder.top.resolve()),
                "is_project": self._in_project,
                "may_mount": not level.sandbox,
                "changes": str(self._state / CHANGES_FOLDER),
                "journal": launch.journal,
            }
            if launch.on_demand:
                terms["on_demand"] = {
                    "project": launch.on_demand[0],
                    "left_out": launch.on_demand[1],
                    "patterns": launch.files.rules.patterns,
                    "secrets": sorted(launch.files.secrets),
                    "folders": sorted(launch.files.folders),
                }
            command = plan.watched(command, terms)
        return KeptProcess.start(plan, command, self._doorman, stdout, stderr)


def _run_folder_of(handle: Handle) -> Path:
    return Path(handle["connection"]["ip"]).parent


class _Door:
    """Shut until it has a doorman, which a spare kernel gets only with its workspace."""

    doorman: Doorman | None = None

    def refusal_of(self, host: str, port: int) -> str | None:
        if self.doorman:
            return self.doorman.refusal_of(host, port)
        return f"{host}:{port} is blocked, as no policy is in force. Run the code again."

    def refusal_of_address(self, host: str, port: int, address: str) -> str | None:
        if self.doorman:
            return self.doorman.refusal_of_address(host, port, address)
        return self.refusal_of(host, port)

    def note_refused_index(self) -> None:
        if isinstance(self.doorman, Adviser):
            self.doorman.note_refused_index()


class _TextPipe(asyncio.Protocol):
    def __init__(self, on_output: Callable[[str], None]) -> None:
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._on_output(self._decoder.decode(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
