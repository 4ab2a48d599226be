"""Starting a process tree under a keeper (guest/keeper.py), and finding it again."""

import asyncio
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from cellwright.runtimes.kernel_client import guest_source

_LEASE = "lease"


class KeptProcess:
    def __init__(
        self,
        lease: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        keeper: subprocess.Popen[bytes] | None = None,
    ) -> None:
        self._reader, self._writer = lease
        self._keeper = keeper
        self._detached = False
        self._end = asyncio.create_task(self._await_end())

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        *,
        python: str,
        run_folder: Path,
        working_folder: Path,
        environment: Mapping[str, str],
        grace: float,
        stdout: int,
        stderr: int,
    ) -> Self:
        """Every local process starts here. A sandbox is a prefix to the keeper's command."""
        script = run_folder / "keeper.py"
        script.write_text(guest_source("keeper"), encoding="utf-8")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(os.fspath(run_folder / _LEASE))
            listener.listen()
            # Connected before the keeper exists, so it is never without a lease by accident.
            lease = await asyncio.open_unix_connection(run_folder / _LEASE)
            # asyncio's own subprocesses are killed when their transport is collected.
            keeper = subprocess.Popen(  # noqa: ASYNC220
                [python, "-I", "-S", script, str(listener.fileno()), str(grace), *command],
                cwd=working_folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        return cls(lease, keeper)

    @classmethod
    async def adopt(cls, run_folder: Path) -> Self | None:
        try:
            return cls(await asyncio.open_unix_connection(run_folder / _LEASE))
        except OSError:
            return None

    async def _await_end(self) -> int | None:
        code = None
        with suppress(OSError, ValueError):
            code = int(await self._reader.readline())
        self._writer.close()
        if self._keeper and not self._detached:
            await asyncio.to_thread(self._keeper.wait)
        return code

    async def ended(self) -> int | None:
        return await asyncio.shield(self._end)

    def interrupt(self) -> None:
        self._order(b"I")

    def kill(self) -> None:
        self._order(b"K")

    def detach(self) -> None:
        self._detached = True
        self._writer.close()

    def _order(self, order: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(order)
