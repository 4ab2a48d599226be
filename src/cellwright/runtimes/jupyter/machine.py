"""What every workspace on a Jupyter server has, whoever provides the server."""

import asyncio
import posixpath
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any

from pydantic import BaseModel

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.api.files import CacheStaging
from cellwright.runtimes.api.kernel import Channel, Kernel, Process
from cellwright.runtimes.api.launch import Handle, Launch, Progress
from cellwright.runtimes.api.machine import CleanRoom, RemoteMachine
from cellwright.runtimes.api.provider import MachineRequest
from cellwright.runtimes.api.sandbox import Enforcement, Guarantee
from cellwright.runtimes.jupyter.channel import MendedChannel
from cellwright.runtimes.jupyter.connection import KernelConnection
from cellwright.runtimes.jupyter.files import RemoteFiles
from cellwright.runtimes.jupyter.kernel_spec import spec_with
from cellwright.runtimes.jupyter.processes import RemoteCommand, RemoteKernelProcess
from cellwright.runtimes.jupyter.rpc_transport import Errands, Steward
from cellwright.runtimes.jupyter.server import Address, Server
from cellwright.runtimes.jupyter.sessions import Sessions
from cellwright.runtimes.kernel.client import GuestFailed, KernelDied, calling, installing
from cellwright.runtimes.remote.clean_room import RemoteCleanRoom
from cellwright.runtimes.remote.packages import RemotePackages
from cellwright.runtimes.support.http import Unreachable
from cellwright.runtimes.support.subfolder_files import FilesBelow
from cellwright.tasks import in_background

CONSENT_SECONDS = 15 * 60
_START_SECONDS = 120
_ADOPTION_SECONDS = 5
_STATUS_SECONDS = 8


@dataclass(frozen=True)
class Layout:
    """Folders are relative to the server's root, which is where its kernels start if unnamed."""

    server_root: str | None
    folder: str
    transfers: str


@dataclass(frozen=True)
class Arrival:
    top: str
    clean_room: str
    depot: str
    now_ns: int


class _Disk(BaseModel):
    total_bytes: int
    free_bytes: int


class Hardware(BaseModel):
    system: str
    cpus: int
    memory_bytes: int
    gpus: list[str]
    disk: _Disk


def refuse_in_place(request: MachineRequest) -> None:
    if request.in_place:
        raise Refusal(
            "invalid_input",
            "A remote machine cannot work in the root itself. Leave out in_place, and give inputs.",
        )


class ServerMachine(RemoteMachine):
    # Budgets are sampled by the steward, which code on that machine could tamper with.
    guarantees: Mapping[Guarantee, Enforcement] = {
        Guarantee.TIME_LIMITS: "enforced",
        Guarantee.CLEAN_ENVIRONMENT: "absent",
        Guarantee.FILE_ISOLATION: "absent",
        Guarantee.NETWORK_ISOLATION: "absent",
        Guarantee.NETWORK_ALLOWLIST: "absent",
        Guarantee.MEMORY_LIMIT: "sampled",
        Guarantee.CPU_BUDGET: "sampled",
        Guarantee.GPU_BUDGET: "sampled",
        Guarantee.DISK_BUDGET: "sampled",
    }

    def __init__(
        self,
        runtime: str,
        handle: Handle,
        address: Address,
        name: str,
        layout: Layout,
        kernel_name: str,
    ) -> None:
        self.server = Server(address)
        self.sessions = Sessions(self.server, f"cellwright-{name}", kernel_name)
        self.steward = Steward(self.sessions, self._settle_in)
        super().__init__(runtime, handle, RemoteFiles(self.server, self.steward, layout.transfers))
        self.packages: RemotePackages = RemotePackages(self.steward)
        self.arrival: Arrival | None = None
        self._layout = layout
        self._kernel_name = kernel_name
        self._spec_name = f"cellwright-{name.rpartition('-')[2]}"
        self._starting = asyncio.Lock()

    @property
    def location(self) -> str:
        top = self.arrival.top if self.arrival else f"/{self._layout.folder}"
        return f"{top} on {self.server.address.name}"

    @property
    def warning(self) -> str | None:
        if outage := self.sessions.outage:
            return f"{outage.message} Code that was running goes on, and Cellwright reconnects."
        return None

    async def _settle_in(self, errands: Errands) -> None:
        place = self._layout.server_root, self._layout.folder, self._layout.transfers
        self.arrival = await errands.do(Arrival, "disk.settle_in", *place)
        await self.packages.settle_in(errands)
        # An earlier daemon's steward takes its shell commands with it.
        in_background(self.sessions.try_to_sweep())

    async def files_since(self, since_ns: int) -> list[Entry]:
        return await self.steward.do(list[Entry], "disk.own_files", since_ns)

    async def clear_away(self, with_folder: bool) -> None:
        """Leave the server as we found it."""
        await self.packages.clear_away()
        await self.steward.do(NoneType, "processes.clear_away", with_folder)
        self.sessions.hang_up()
        await self.sessions.sweep()

    async def hardware(self) -> dict[str, Any]:
        """Empty if the machine does not answer: a status is wanted most just then."""
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(_STATUS_SECONDS):
                return (await self.steward.do(Hardware, "disk.hardware")).model_dump()
        return {}

    async def start_kernel(self, launch: Launch, progress: Progress) -> Kernel:
        progress("starting the kernel")
        await self.steward.ready()
        assert self.arrival
        return await self._start_in(posixpath.join(self.arrival.top, launch.start_folder), {})

    def clean_room(self) -> CleanRoom:
        assert self.arrival
        places = self.arrival.clean_room, self.arrival.top
        return RemoteCleanRoom(self.steward, self.files, self._start_in, *places)

    def cache(self) -> CacheStaging:
        assert self.arrival
        return CacheStaging(self.arrival.depot, FilesBelow(self.files, self.arrival.depot))

    async def _start_in(self, folder: str, variables: Mapping[str, str]) -> Kernel:
        # The last kernel has to give up its memory first.
        await self.sessions.sweep()
        # Or the order of a set of strings would differ from kernel to kernel.
        variables = {"PYTHONHASHSEED": "0", **variables}
        names = self._kernel_name, self._spec_name
        async with self._starting, spec_with(self.server, self.steward, *names, variables) as spec:
            try:
                handle = await self.sessions.start("kernel", spec)
            except Refusal as refusal:
                # A server may list a spec that its own way of starting kernels cannot use.
                if spec == self._kernel_name or isinstance(refusal, Unreachable):
                    raise
                handle = await self.sessions.start("kernel")
        connection = self.sessions.connect(handle)
        connection.open()
        arguments = handle["id"], folder, limits.REMOTE_MESSAGE_BYTES, CONSENT_SECONDS + 60
        try:
            async with asyncio.timeout(_START_SECONDS):
                await connection.evaluate(installing("wire", "tally"))
                await connection.evaluate(calling("tally", "settle_in", *arguments))
        except BaseException as error:
            connection.close()
            if isinstance(error, KernelDied | GuestFailed | TimeoutError):
                cause = str(error) or f"no answer in {_START_SECONDS} s"
                raise Refusal(
                    "runtime_unavailable", f"The kernel did not start ({cause}). Try again."
                ) from error
            raise
        return self._kernel(handle, connection, MendedChannel(connection))

    async def adopt_kernel(self, handle: Handle) -> Kernel | None:
        connection = self.sessions.connect(handle)
        # If the server is slow to say, the connection finds out later.
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(_ADOPTION_SECONDS):
                if not await self.server.has_kernel(handle["id"]):
                    connection.close()
        if connection.ended.done():
            return None
        channel = MendedChannel(connection)
        channel.mend()
        # Its question has to be first in line, before any guest code is put in again.
        await asyncio.sleep(0)
        return self._kernel(handle, connection, channel)

    def _kernel(
        self, handle: Handle, connection: KernelConnection, channel: MendedChannel
    ) -> Kernel:
        def carry_on() -> None:
            channel.mend()
            self.events.note("machine.reconnected")

        connection.on_drop = lambda: self.events.note("machine.disconnected")
        connection.on_return = carry_on
        process = RemoteKernelProcess(self.server, self.steward, connection, handle["id"])
        return Kernel(handle, self.front_end(channel), process, lambda: "Try again.")

    def front_end(self, channel: Channel) -> Channel:
        return channel

    async def start_shell(
        self, command: str, launch: Launch, progress: Progress, on_output: Callable[[str], None]
    ) -> Process:
        return await RemoteCommand(await self.steward.ready(), command, on_output).once_started()
