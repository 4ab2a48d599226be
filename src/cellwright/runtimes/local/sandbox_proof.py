"""Proves that a sandbox holds, by running code in it that tries the ways out."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from cellwright.guest.constants import WATCHER_PATH
from cellwright.runtimes.kernel.client import new_message
from cellwright.runtimes.kernel.zmq_channel import ZmqChannel
from cellwright.runtimes.local.bubblewrap import Bubblewrap
from cellwright.runtimes.local.interpreter import inspect
from cellwright.runtimes.local.landlock import Landlock
from cellwright.runtimes.local.launch_plan import LEASE, LaunchPlan, new_run_folder
from cellwright.runtimes.local.mounts import SandboxView
from cellwright.runtimes.local.network.sockets import readable
from cellwright.runtimes.local.seatbelt.backend import Seatbelt
from cellwright.runtimes.worker.supervised import spawn, take_lease
from cellwright.tasks import first_of

_CHECK_SECONDS = 60

SandboxBackend = Bubblewrap | Landlock | Seatbelt


def prove(sandbox: SandboxBackend | None, home: Path, is_watched: bool) -> None:
    """Raises an OSError that says what is wrong. With no sandbox, it tries only the watcher."""
    reached, due = _what_code_reaches(sandbox, home, is_watched), ["its own folder"]
    if is_watched and "the watcher" not in reached:
        raise OSError("it did not see a file being written")
    due += ["the proxy"] if isinstance(sandbox, Seatbelt) else []
    if sandbox and [one for one in reached if one != "the watcher"] != due:
        lack = "".join(f", and not {one}" for one in due[1:] if one not in reached)
        raise OSError(f"code in it reached {', '.join(reached) or 'nothing at all'}{lack}")
    # Any version of macOS may change what a profile means.
    if isinstance(sandbox, Seatbelt):
        _start_a_kernel(sandbox, home)


@contextmanager
def _trial(python: str, home: Path) -> Iterator[tuple[LaunchPlan, SandboxView]]:
    """A plan and a view like a workspace's, with the network closed."""
    interpreter, run_folder = inspect(python), new_run_folder(home)
    try:
        (own := run_folder / "own").mkdir()
        (own_home := run_folder / "home").mkdir()
        view = SandboxView(interpreter, open_network=False)
        view.private.append(run_folder.parent)
        view.guarded.append(own)
        environment = {"HOME": str(own_home), "TMPDIR": str(own_home)}
        plan = LaunchPlan(run_folder, interpreter.executable, own, environment, _CHECK_SECONDS)
        view.show([plan.scripts])
        view.show([own, own_home], "write")
        with closing(plan):
            yield plan, view
    finally:
        shutil.rmtree(run_folder, ignore_errors=True)


def _what_code_reaches(sandbox: SandboxBackend | None, home: Path, is_watched: bool) -> list[str]:
    with (
        _trial(os.path.realpath(sys.executable), home) as (plan, view),
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        own, canary, port = plan.working_folder, plan.run_folder / "canary", server.getsockname()[1]
        canary.touch()
        plan.has_own_network = bool(sandbox and sandbox.has_own_network)
        plan.has_watched_sockets = is_watched and isinstance(sandbox, Landlock)
        targets = [own / "written", canary, port, plan.run_folder / LEASE, f"{WATCHER_PATH}end"]
        if isinstance(sandbox, Seatbelt):
            (own / ".git").mkdir()
            (own / ".ENV").touch()
            plan.listen_for_proxy()
            targets.append(plan.proxy_port)
        check = [*plan.script("launch.sandbox_probe"), *map(str, targets)]
        command = sandbox.command(plan, view, check) if sandbox else plan.supervised(check)
        if is_watched:
            quiet = list(map(str, view.quiet))
            command = plan.watched(command, {"top": str(own), "quiet": quiet, "may_mount": False})
        done = subprocess.run(
            command,
            cwd=own,
            env=plan.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=plan.descriptors,
            timeout=_CHECK_SECONDS,
            check=False,
        )
    if complaint := _last_line(done.stderr):
        raise OSError(complaint)
    return done.stdout.splitlines()


def _start_a_kernel(sandbox: Seatbelt, home: Path) -> None:
    """On our own environment, which has ipykernel on macOS for this purpose."""
    with _trial(sys.executable, home) as (plan, view):
        connection, command = plan.kernel(sys.executable)
        command, log = sandbox.command(plan, view, command), plan.run_folder / "log"
        with take_lease(plan.run_folder / LEASE) as lease, log.open("wb") as errors:
            place = plan.working_folder, plan.environment, plan.descriptors
            supervisor = spawn(command, *place, subprocess.DEVNULL, errors.fileno())
            plan.close()
            try:
                has_answered = asyncio.run(_runs_a_cell(connection, lease))
            finally:
                with suppress(OSError):
                    lease.send(b"K")
                supervisor.wait()
        if not has_answered:
            cause = _last_line(log.read_text(errors="replace")) or "it left no message"
            raise OSError(f"no kernel works in it: {cause}")


async def _runs_a_cell(connection: dict[str, Any], lease: socket.socket) -> bool:
    """False if the kernel ends first, which its supervisor tells on the lease."""
    replies: list[dict[str, Any]] = []
    answered = asyncio.Event()

    def on_message(message: dict[str, Any]) -> None:
        if message["msg_type"] == "execute_reply":
            replies.append(message["content"])
            answered.set()

    with closing(ZmqChannel(connection, identity="proof")) as channel:
        channel.listen(on_message)
        request = {"code": "open('written', 'w').close()", "silent": False}
        await channel.send("shell", new_message("proof", "execute_request", request))
        async with asyncio.timeout(_CHECK_SECONDS):
            await first_of(answered.wait(), readable(lease))
    return any(reply["status"] == "ok" for reply in replies)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
