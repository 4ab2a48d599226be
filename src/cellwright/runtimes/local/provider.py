"""The local runtime: a sandboxed kernel on Unix sockets, in the project or a private folder."""

import asyncio
import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.guest.syncing import make_folders
from cellwright.runtimes.api.files import (
    CACHE_STAGING,
    CHANGES_FOLDER,
    VARIANTS_FOLDER,
    CacheStaging,
)
from cellwright.runtimes.api.kernel import Kernel, Process
from cellwright.runtimes.api.launch import Confinement, Handle, Launch, Progress
from cellwright.runtimes.api.machine import CleanRoom, Machine
from cellwright.runtimes.api.packages import BuildRoom, InstallOptions
from cellwright.runtimes.api.provider import MachineRequest, ProjectSupport, Provider
from cellwright.runtimes.api.python import PythonReport, PythonTrust
from cellwright.runtimes.api.sandbox import Enforcement, Guarantee
from cellwright.runtimes.kernel.zmq_channel import ZmqChannel
from cellwright.runtimes.local.build_room import LocalBuildRoom
from cellwright.runtimes.local.clean_room import CLEAN_FOLDER, LocalCleanRoom
from cellwright.runtimes.local.conda_activation import activated
from cellwright.runtimes.local.environment import BaseEnvironment
from cellwright.runtimes.local.interpreter import inspect, own_interpreter
from cellwright.runtimes.local.landlock import Landlock
from cellwright.runtimes.local.launch_plan import LaunchPlan, new_run_folder
from cellwright.runtimes.local.layout import USUAL_LOCALE, SandboxLayout
from cellwright.runtimes.local.packages import SandboxedPackages
from cellwright.runtimes.local.process import SupervisedProcess, TextPipe, sweep
from cellwright.runtimes.local.pythons import (
    BYTECODE,
    BytecodeSharing,
    PreparedPython,
    PythonFinder,
)
from cellwright.runtimes.local.sandbox import LocalSandbox, PreparedLaunch
from cellwright.runtimes.local.sandbox_selection import SandboxLevel, find_level
from cellwright.runtimes.local.toolchains import usual_path
from cellwright.runtimes.support.files import FilesBelow, FolderFiles
from cellwright.runtimes.worker.hardware import host_hardware
from cellwright.store.secrets import SecretStore

_LOG_TAIL_BYTES = 4096
_ANSWER_SECONDS = 60
_LONGEST_ANSWER = 20_000_000


class LocalProvider(Provider):
    """Makes local machines, which share the base environment and the choice of a sandbox."""

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.base = BaseEnvironment(home)
        self.pythons = PythonFinder(home, self.base)
        self._is_swept = False
        self._checks: dict[bool, asyncio.Task[SandboxLevel]] = {}

    async def acquire(self, request: MachineRequest) -> Machine:
        if request.runtime != "local":
            raise Refusal("invalid_input", "The runtime `local` takes no options. Use `local`.")
        if not request.in_place:
            make_folders(request.state_folder / "files")
        # For work in place, a policy file under the root has to stay read-only after adoption too.
        policy = request.settings.policy if request.settings else ""
        return await self.adopt(request, {"policy": policy} if os.path.isabs(policy) else {})

    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine:
        if not self._is_swept:
            self._is_swept = True
            sweep(self.home)
        return LocalMachine(request, handle, self)

    def spare_kernel_key(self, launch: Launch) -> object:
        return self.pythons.spare_kernel_key(launch)

    async def project_support(self, confinement: Confinement) -> ProjectSupport:
        level = await self.level(confinement)
        can_mask = bool(level.sandbox and level.sandbox.can_mask)
        return ProjectSupport(not level.watcher_failure, bool(level.sandbox), can_mask)

    async def build_room(
        self, python: str, trust: PythonTrust, options: InstallOptions
    ) -> BuildRoom:
        machine = partial(LocalMachine, handle={}, provider=self)
        return await LocalBuildRoom(self, machine, python, trust, options).open()

    async def level(self, confinement: Confinement) -> SandboxLevel:
        wanted = confinement.sandbox
        if (check := self._checks.get(wanted)) is None or (check.done() and check.exception()):
            check = asyncio.create_task(asyncio.to_thread(find_level, self.home, wanted))
            self._checks[wanted] = check
        return await asyncio.shield(check)


class LocalMachine(Machine):
    """Starts one workspace's kernels and commands, each in a sandbox and under a supervisor."""

    def __init__(
        self,
        request: MachineRequest,
        handle: Handle,
        provider: LocalProvider,
        variables: Callable[[str], dict[str, str]] | None = None,
        is_watched: bool = True,
    ) -> None:
        """With `variables`, the interpreter is a person's own kernel's, and is taken as it is."""
        self._state = request.state_folder
        self._provider = provider
        self._variables = variables
        self._is_watched = is_watched
        self._layout = SandboxLayout(request, provider.home, provider.base, handle.get("policy"))
        self._folder = self._layout.folder
        self._bytecode = BytecodeSharing(self._state / BYTECODE)
        super().__init__(handle, FolderFiles(self._folder))
        self.sandbox: LocalSandbox = LocalSandbox(self._layout, provider.level, self._bytecode)
        self.home = self._layout.home
        layers = self._state / "packages"
        self.packages = SandboxedPackages(
            layers, self.location, provider.base, self._run_as_kernel, provider.build_room
        )

    @property
    def location(self) -> str:
        return str(self._folder.top)

    @property
    def guarantees(self) -> Mapping[Guarantee, Enforcement]:
        return self.sandbox.assessment.guarantees

    async def check_python(self, launch: Launch) -> PythonReport:
        if launch.python is None:
            return PythonReport(own_interpreter().version, ())
        found = await asyncio.to_thread(inspect, launch.python, launch.trust.for_thread())
        is_confined = (await self._provider.level(launch.confinement)).sandbox is not None
        allowed = launch.files.folders if is_confined else ("/",)
        withheld = (path for path in found.withheld if not any(map(path.is_relative_to, allowed)))
        return PythonReport(found.version, tuple(map(str, withheld)))

    async def hardware(self) -> dict[str, Any]:
        return await asyncio.to_thread(host_hardware, self._provider.home)

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel:
        python = await self._python(launch, progress, for_kernel=True)
        prepared = await self.sandbox.prepare(python, launch)
        executable = python.interpreter.executable
        progress("starting the kernel")
        self._folder.make_folder(launch.start_folder)
        self._start_log.unlink(missing_ok=True)
        # Appending, so that the log can be cut while the kernel has it open.
        with self._planning(prepared) as plan, self._start_log.open("ab") as log:
            connection, command = plan.kernel(executable)
            process = self._start(plan, prepared, command, subprocess.DEVNULL, log.fileno())
        self._bytecode.follow(python, process)
        handle = {"connection": connection, "python": executable, "chosen": launch.python}
        variables = _digest_of_variables(launch, self._provider.home)
        return self._kernel({**handle, "variables": variables}, process)

    async def adopt_kernel(self, handle: Handle) -> Kernel | None:
        process = SupervisedProcess.adopt(_run_folder_of(handle), self.sandbox.network)
        return self._kernel(handle, process) if process else None

    async def start_shell(
        self, command: str, launch: Launch, progress: Progress, on_output: Callable[[str], None]
    ) -> Process:
        python = await self._python(launch, progress)
        process = await self._start_shell(command, python, launch, on_output)
        self._bytecode.follow(python, process)
        return process

    async def _start_shell(
        self, command: str, python: PreparedPython, launch: Launch, on_output: Callable[[str], None]
    ) -> SupervisedProcess:
        # No grace: nobody could read its output once this daemon is gone.
        at_top = replace(launch, start_folder=".", orphan_timeout=0)
        prepared = await self.sandbox.prepare(python, at_top)
        read_end, write_end = os.pipe()
        try:
            _, output = await asyncio.get_running_loop().connect_read_pipe(
                lambda: TextPipe(on_output), os.fdopen(read_end, "rb")
            )
            with self._planning(prepared) as plan:
                # In a file, since one argument may hold only 128 KB.
                script = plan.scripts / "command"
                script.write_text(command, encoding="utf-8")
                process = self._start(plan, prepared, [_shell(), str(script)], write_end, write_end)
        finally:
            os.close(write_end)
        process.output_read = output.closed
        return process

    def clean_room(self) -> CleanRoom:
        return self._room_in(self._state)

    def numbered_room(self, number: int) -> CleanRoom:
        return self._room_in(self._state / VARIANTS_FOLDER / str(number))

    def _room_in(self, folder: Path) -> CleanRoom:
        request = MachineRequest("local", folder / CLEAN_FOLDER, None)
        machine = LocalMachine(request, {}, self._provider)
        self.sandbox.clean_rooms[folder] = machine.sandbox
        return LocalCleanRoom(machine, folder, self.location)

    def cache(self) -> CacheStaging:
        temporary = FolderFiles(Folder(self._state / "tmp", "the workspace's temporary folder"))
        path = self._state / "tmp" / CACHE_STAGING
        return CacheStaging(str(path), FilesBelow(temporary, CACHE_STAGING))

    @property
    def _start_log(self) -> Path:
        return self._state / "kernel-start.log"

    def _kernel(self, handle: Handle, process: SupervisedProcess) -> Kernel:
        def start_failure() -> str:
            with self._start_log.open("rb") as log:
                log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
                lines = log.read().decode(errors="replace").strip().splitlines()
            return (
                f"{lines[-1][:300] if lines else 'It left no message'}. "
                f"`cellwright doctor` tests {handle['python']} and its ipykernel."
            )

        channel = ZmqChannel(handle["connection"], identity=_run_folder_of(handle).name)
        return Kernel(handle, channel, process, start_failure)

    async def _python(
        self, launch: Launch, progress: Progress, for_kernel: bool = False
    ) -> PreparedPython:
        pythons = self._provider.pythons
        if self._variables and launch.python:
            return PreparedPython(await asyncio.to_thread(inspect, launch.python))
        if for_kernel:
            return await pythons.find_for_kernel(launch, progress, partial(self._ask, launch))
        return await pythons.find(launch, progress)

    async def _run_as_kernel(
        self, launch: Launch, progress: Progress, script: str, argument: str
    ) -> str:
        python = await self._python(launch, progress, for_kernel=True)
        supplied = [str(python.kernel_packages)] if python.kernel_packages else []
        code = f"import sys; sys.path += {supplied!r}; exec({script!r})"
        return await self._ask(launch, python, code, argument)

    async def _ask(self, launch: Launch, python: PreparedPython, *code_and_arguments: str) -> str:
        """Runs Python code in the sandbox, and gives the last line that it prints."""
        output = ""

        def on_output(text: str) -> None:
            nonlocal output
            output = (output + text)[-_LONGEST_ANSWER:]

        command = shlex.join([python.interpreter.executable, "-I", "-B", "-c", *code_and_arguments])
        closed = replace(launch, confinement=replace(launch.confinement, open_network=False))
        process = await self._start_shell(command, python, closed, on_output)
        try:
            await asyncio.wait_for(process.ended(), _ANSWER_SECONDS)
        except TimeoutError:
            return f"it gave no answer in {_ANSWER_SECONDS} s"
        finally:
            process.kill()
        return output.strip().rpartition("\n")[2]

    @contextmanager
    def _planning(self, prepared: PreparedLaunch) -> Iterator[LaunchPlan]:
        launch, interpreter = prepared.launch, prepared.python.interpreter
        if self._variables:
            variables = {**launch.environment, **self._variables(interpreter.executable)}
        else:
            view = prepared.view if prepared.level.sandbox else None
            variables = self._layout.variables(prepared.python, launch, view)
        working_folder = self._folder.top / self._folder.locate(launch.start_folder)
        plan = LaunchPlan(
            new_run_folder(self._provider.home),
            (own_interpreter() if interpreter.is_in_project else interpreter).executable,
            working_folder,
            {**variables, **launch.secrets},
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
                f"{interpreter.executable} could not be started: {error}. "
                "`cellwright doctor` tests it.",
            ) from error

    def _start(
        self, plan: LaunchPlan, prepared: PreparedLaunch, command: list[str], out: int, err: int
    ) -> SupervisedProcess:
        launch, level, view = prepared.launch, prepared.level, prepared.view
        command = activated(_shell(), prepared.python.activation, command)
        command = plan.with_loader_variables(command)
        # Also with no sandbox, as the watcher hides our home where that lies under the root.
        view.show([plan.scripts])
        # No input, though code reads them for a traceback, as torch.manual_seed does.
        view.quiet.append(plan.scripts)
        is_watched = self._is_watched and not level.watcher_failure
        plan.has_watched_sockets = is_watched and isinstance(level.sandbox, Landlock)
        plan.is_network_open = view.open_network
        if level.sandbox:
            if not view.open_network:
                plan.has_own_network = level.sandbox.has_own_network
                plan.has_gateway = is_watched and not launch.is_offline
                if level.sandbox.allows_the_rest and not launch.is_offline:
                    plan.listen_for_proxy()
                plan.environment |= plan.network_variables()
            command = level.sandbox.command(plan, view, command)
        else:
            command = plan.supervised(command)
        if is_watched:
            options = {
                **view.watcher_options(is_enforced=bool(level.sandbox)),
                "top": str(self._folder.top.resolve()),
                "home": str(self._layout.home.resolve()),
                "is_project": self._layout.in_project,
                "may_mount": not level.sandbox,
                "changes": str(self._state / CHANGES_FOLDER),
                "journal": launch.journal,
            }
            if isinstance(level.sandbox, Landlock):
                options["landlock"] = level.sandbox.watcher_options(view)
                options["shared_memory_bytes"] = plan.shared_memory_bytes
            if launch.on_demand:
                options["on_demand"] = {
                    "project": launch.on_demand[0],
                    "left_out": launch.on_demand[1],
                    "patterns": launch.files.rules.patterns,
                    "secrets": sorted(launch.files.secrets),
                    "folders": sorted(launch.files.folders),
                }
            command = plan.watched(command, options)
        return SupervisedProcess.start(plan, command, self.sandbox.network, out, err)


def _shell() -> str:
    return shutil.which("bash", path=os.pathsep.join([os.defpath, *usual_path()])) or "/bin/sh"


def _run_folder_of(handle: Handle) -> Path:
    return Path(handle["connection"]["ip"]).parent


def _digest_of_variables(launch: Launch, home: Path) -> str | None:
    """Hashes the launch's variables for the cache's key, less PATH, which differs by client."""
    given = launch.environment.items()
    relevant = sorted(one for one in given if one[0] != "PATH" and one != ("LANG", USUAL_LOCALE))
    if not relevant:
        return None
    # With a key, as one of them may be a password.
    return hashlib.sha256(repr([SecretStore(home).hash_key, relevant]).encode()).hexdigest()[:16]
