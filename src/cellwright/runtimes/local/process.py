"""Starting a process tree under a supervisor (guest/launch/supervisor.py), and finding it again."""

import asyncio
import codecs
import shutil
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cellwright.runtimes.api.kernel import Process, Usage
from cellwright.runtimes.local.cgroups import Cgroup, writable_parents
from cellwright.runtimes.local.launch_plan import LEASE, SCRIPTS, LaunchPlan
from cellwright.runtimes.local.network.process_network import ProcessNetwork, WorkspaceNetwork
from cellwright.runtimes.local.usage import UsageMeter
from cellwright.runtimes.support.sockets import socket_folder
from cellwright.runtimes.worker.supervised import spawn, take_lease

_REMOVAL_ATTEMPTS = 40


class TextPipe(asyncio.Protocol):
    """Reads a command's output as text."""

    def __init__(self, on_output: Callable[[str], None]) -> None:
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._on_output(self._decoder.decode(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)


@dataclass(eq=False)
class SupervisedProcess(Process):
    """A local process tree. It has ended once its output is read and its run folder is gone."""

    is_metered = True

    run_folder: Path
    # The connection to its supervisor, which takes one-byte orders and sends the exit code.
    lease: socket.socket
    meter: UsageMeter
    network: ProcessNetwork
    # None if it was adopted.
    launcher: subprocess.Popen[bytes] | None = None

    def __post_init__(self) -> None:
        self._detached = False
        self._was_killed_for_memory = False
        self.output_read: asyncio.Future[None] | None = None
        self._end = asyncio.create_task(self._await_end())

    @classmethod
    def start(
        cls,
        plan: LaunchPlan,
        command: Sequence[str],
        shared: WorkspaceNetwork,
        stdout: int,
        stderr: int,
    ) -> Self:
        """Every local process starts here. It never waits, so it cannot be cancelled half way."""
        with ExitStack() as undo:
            lease = undo.enter_context(take_lease(plan.run_folder / LEASE, is_blocking=False))
            network, cgroup = ProcessNetwork(plan.run_folder, shared), None
            undo.callback(network.close)
            if plan.memory_bytes and writable_parents():
                cgroup = Cgroup.create(plan.run_folder.name, plan.memory_bytes)
                undo.callback(cgroup.remove)
                command = cgroup.joining(command)
            launcher = spawn(
                command, plan.working_folder, plan.environment, plan.descriptors, stdout, stderr
            )
            undo.callback(lease.send, b"K")
            meter = UsageMeter.of(launcher.pid, plan.memory_bytes, cgroup)
            meter.save(plan.run_folder)
            undo.pop_all()
        return cls(plan.run_folder, lease, meter, network, launcher)

    @classmethod
    def adopt(cls, run_folder: Path, shared: WorkspaceNetwork) -> Self | None:
        try:
            lease = take_lease(run_folder / LEASE, is_blocking=False)
        except OSError:
            _remove_remains(run_folder)
            return None
        if (meter := UsageMeter.load(run_folder)) is None:
            # No budget could be enforced on it.
            with lease, suppress(OSError):
                lease.send(b"K")
            return None
        return cls(run_folder, lease, meter, ProcessNetwork(run_folder, shared))

    async def _await_end(self) -> int | None:
        code = None
        with self.lease, suppress(OSError, ValueError):
            code = int(await asyncio.get_running_loop().sock_recv(self.lease, 32))
        self.network.close()
        if self._detached:
            return None
        if self.launcher:
            await asyncio.to_thread(self.launcher.wait)
        if self.output_read:
            await asyncio.wait([self.output_read], timeout=1)
        self._was_killed_for_memory = self.ran_out_of_memory
        # An adopted launcher is not our child, so its exit cannot be waited for.
        for _ in range(_REMOVAL_ATTEMPTS):
            if _remove_remains(self.run_folder):
                break
            await asyncio.sleep(0.025)
        return code

    async def ended(self) -> int | None:
        return await asyncio.shield(self._end)

    async def usage(self) -> Usage | None:
        return await asyncio.to_thread(self.meter.read)

    async def has_children(self) -> bool:
        script = self.run_folder / SCRIPTS / "ipykernel_main.py"
        return not await asyncio.to_thread(self.meter.runs_only, str(script))

    def begin_execution(self) -> None:
        self.network.begin_execution()

    def end_execution(self) -> list[str]:
        return self.network.end_execution()

    @property
    def ran_out_of_memory(self) -> bool:
        cgroup = self.meter.cgroup
        return self._was_killed_for_memory or bool(cgroup and cgroup.has_killed_for_memory())

    def interrupt(self) -> None:
        self._order(b"I")

    def kill(self) -> None:
        self._order(b"K")

    def freeze(self) -> None:
        self._order(b"F")

    def thaw(self) -> None:
        self._order(b"T")

    def end_with_daemon(self, ends: bool) -> None:
        self._order(b"D" if ends else b"W")

    def detach(self) -> None:
        self._detached = True
        with suppress(OSError):
            self.lease.shutdown(socket.SHUT_RDWR)

    def _order(self, order: bytes) -> None:
        with suppress(OSError):
            self.lease.send(order)


def sweep(home: Path) -> None:
    """Remove what is left of processes that ended while no daemon was running."""
    for run_folder in socket_folder(home).iterdir():
        if (meter := UsageMeter.load(run_folder)) and meter.top() is None:
            _remove_remains(run_folder)


def _remove_remains(run_folder: Path) -> bool:
    meter = UsageMeter.load(run_folder)
    if meter and meter.cgroup and not meter.cgroup.remove():
        return False
    shutil.rmtree(run_folder, ignore_errors=True)
    return True
