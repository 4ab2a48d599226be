"""Starts a process tree under a supervisor, here or on a remote machine.

A connection to the supervisor is the lease on the tree. It carries one-byte orders in, and the
exit code out.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


def take_lease(path: Path, is_blocking: bool = True) -> socket.socket:
    """Connects to a supervisor's socket. Do so before spawning it, so it never lacks a lease."""
    lease = socket.socket(socket.AF_UNIX)
    lease.setblocking(is_blocking)
    try:
        lease.connect(str(path))
    except OSError:
        lease.close()
        raise
    return lease


def spawn(
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    descriptors: Sequence[int],
    stdout: int,
    stderr: int,
) -> subprocess.Popen[bytes]:
    """Starts a process with Popen, as asyncio kills a child whose transport is collected."""
    return subprocess.Popen(
        command,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        pass_fds=descriptors,
        start_new_session=True,
    )


def shell_command(script: Path, command: str) -> list[str]:
    script.write_text(command, encoding="utf-8")
    return [shutil.which("bash") or "/bin/sh", str(script)]


class Supervised:
    """A process tree whose lease is this worker's, so that it ends when the worker does."""

    def __init__(
        self,
        supervisor: Sequence[str],
        lease_path: Path,
        command: Sequence[str],
        folder: Path,
        variables: Mapping[str, str],
        descriptors: Sequence[int] = (),
        keeps_stdout: bool = True,
    ) -> None:
        with socket.create_server(str(lease_path), family=socket.AF_UNIX) as listener:
            self.lease = take_lease(lease_path)
            self.output, stderr = os.pipe()
            stdout = stderr if keeps_stdout else subprocess.DEVNULL
            # The 0 is the seconds for which the tree may outlive its lease.
            whole = [*supervisor, str(listener.fileno()), "0", *command]
            passed = [listener.fileno(), *descriptors]
            try:
                self.supervisor = spawn(whole, folder, variables, passed, stdout, stderr)
            except BaseException:
                os.close(self.output)
                raise
            finally:
                os.close(stderr)

    def order(self, letter: str) -> None:
        with contextlib.suppress(OSError):
            self.lease.sendall(letter.encode())

    def wait(self) -> int | None:
        """The command's exit code, if the supervisor lived to tell it."""
        code = None
        with self.lease, contextlib.suppress(OSError, ValueError):
            code = int(self.lease.recv(32))
        self.supervisor.wait()
        return code
