"""The daemon's socket, and when the daemon ends."""

import asyncio
import fcntl
import json
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from packaging.version import Version

from cellwright import __version__, limits
from cellwright.core.access.caller import Caller
from cellwright.core.actions.subjects import Subjects
from cellwright.core.actions.variants.start import resume_variants
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.daemon.link import json_line, socket_path
from cellwright.errors import Refusal
from cellwright.runtimes.support.sockets import end_orphans
from cellwright.settings import Settings
from cellwright.store.damage import damaged, is_damage

_log = logging.getLogger(__name__)
_LOCK_SECONDS = 30

FrontEnd = Callable[["Daemon", Caller, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def take_lock(home: Path) -> None:
    """Locks the home until this process ends. Waits a while for an earlier daemon to exit."""
    home.chmod(0o700)
    lock = os.open(home / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o600)

    def give_up(*_: object) -> None:
        holder = os.pread(lock, 20, 0).decode().strip()
        raise Refusal(
            "runtime_unavailable",
            f"Process {holder} holds {home} but does not answer. End it; its kernels survive.",
        )

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_LOCK_SECONDS)
    fcntl.flock(lock, fcntl.LOCK_EX)
    signal.alarm(0)
    os.ftruncate(lock, 0)
    os.write(lock, b"%d\n" % os.getpid())


def send(writer: asyncio.StreamWriter, message: Mapping[str, Any]) -> None:
    writer.write(json_line(message))


class HttpFrontEnd(Protocol):
    """The HTTP front end. A daemon that has one stays up until it is told to stop."""

    subjects: Subjects

    async def start(self) -> None: ...

    async def stop(self) -> None: ...


class Daemon:
    """Serves the socket, hands each client to its front end, and exits when idle."""

    def __init__(
        self,
        core: WorkspaceManager,
        idle_exit: float,
        front_ends: Mapping[str, FrontEnd],
        server: HttpFrontEnd | None = None,
    ) -> None:
        self.core = core
        self.server = server
        self._idle_exit = idle_exit
        self._front_ends = front_ends
        self._clients = self._browsers = 0
        self._idle_since = time.monotonic()
        self._stopping = asyncio.Event()
        # Set once the workspaces have been recovered.
        self.ready = asyncio.Event()

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Serves until stopped. Kernels are left running, for the next daemon to adopt."""
        if self.core.knows_every_workspace:
            manifests = self.core.index.manifests.values()
            end_orphans(self.core.home, [m.kernel for m in manifests if m.kernel])
        await self.core.start()
        await resume_variants(self.core)
        path = socket_path(self.core.home)
        self._socket = await asyncio.start_unix_server(
            self._serve, path, limit=limits.REQUEST_BYTES + 1
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop)
        if self.server:
            await self.core.relocation.follow(str(self.server.subjects.settings.root))
            await self.server.start()
        else:
            self._exit_if_idle()
        self.ready.set()
        on_ready()
        await self._stopping.wait()
        path.unlink(missing_ok=True)
        if self.server:
            await self.server.stop()
        await self.core.spare_kernel.end()
        await self.core.save_all()

    def stop(self) -> None:
        self._socket.close()
        self._stopping.set()

    @contextmanager
    def visited(self) -> Iterator[None]:
        """Counts a browser request, which prevents an idle exit, but not an upgrade."""
        self._browsers += 1
        try:
            yield
        finally:
            self._browsers -= 1
            self._idle_since = time.monotonic()

    def _exit_if_idle(self) -> None:
        has_browser = self._browsers or self.core.browser_sessions.has_unspent_link
        if self._clients or has_browser or self.core.is_needed:
            self._idle_since = time.monotonic()
        left = self._idle_since + self._idle_exit - time.monotonic()
        if left <= 0:
            self.stop()
        else:
            asyncio.get_running_loop().call_later(left, self._exit_if_idle)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients += 1
        try:
            greeting = await reader.readline()
            if not greeting or self._stopping.is_set():
                return
            hello = json.loads(greeting)
            is_newer = Version(hello["version"]) > Version(__version__)
            if is_newer and self._clients == 1 and not (self.core.is_busy or self.server):
                self.stop()
                return
            settings = Settings.from_json(hello["settings"])
            caller = self.core.connect(hello["connection"], settings, hello["kind"] == "control")
            send(writer, {"version": __version__})
            await self.core.relocation.follow(str(settings.root))
            await self._front_ends[hello["kind"]](self, caller, reader, writer)
        except* Refusal as refusals:
            refusal = refusals.exceptions[0]
            assert isinstance(refusal, Refusal)
            send(writer, {"error": refusal.code, "message": refusal.message})
        except* ConnectionError:
            _log.debug("A client went away")
        except* Exception as failures:
            if cause := next(filter(is_damage, failures.exceptions), None):
                send(writer, {"error": "runtime_unavailable", "message": damaged(cause).message})
            else:
                _log.exception("A connection failed")
        finally:
            self._clients -= 1
            self._idle_since = time.monotonic()
            writer.close()
