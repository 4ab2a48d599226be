"""Finds the best sandbox that works here, by trying to get out of each."""

import errno
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cellwright.errors import Refusal
from cellwright.runtimes.local.bubblewrap import Bubblewrap
from cellwright.runtimes.local.interpreter import inspect
from cellwright.runtimes.local.landlock import Landlock
from cellwright.runtimes.local.plan import LEASE, Plan, new_run_folder
from cellwright.runtimes.local.view import View
from cellwright.text import shorten

_CHECK_SECONDS = 60
# These pass, and say nothing about a sandbox. Code would run without one until the daemon ends.
_SHORTAGES = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS),
    *(errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN),
)


class Sandbox(Protocol):
    description: str
    has_proxy: bool
    is_best: bool

    def exposed(self, view: View) -> list[Path]:
        """What the view would keep from code, and this sandbox cannot."""

    def command(self, plan: Plan, view: View, command: Sequence[str]) -> list[str]:
        """The whole command line, keeper included."""


@dataclass(frozen=True)
class Level:
    sandbox: Sandbox | None
    # Why there is no better one.
    failures: tuple[str, ...] = ()

    def __str__(self) -> str:
        name = self.sandbox.description if self.sandbox else "none (code runs with your rights)"
        return "; ".join([name, *self.failures])


def find_level(home: Path) -> Level:
    if sys.platform != "linux":
        return Level(None, ("only Linux has a sandbox",))
    failures: list[str] = []
    for kind in (Bubblewrap, Landlock):
        try:
            sandbox = kind()
            _prove(sandbox, home)
        except (OSError, subprocess.TimeoutExpired) as error:
            if isinstance(error, OSError) and error.errno in _SHORTAGES:
                raise Refusal(
                    "runtime_unavailable",
                    f"The sandbox cannot be set up in {home}: {error.strerror}. "
                    "Mend that, then try again.",
                ) from error
            cause = str(error) if isinstance(error, OSError) else "its check did not end"
            failures.append(f"no {kind.__name__}, as {shorten(cause, 200)}")
        else:
            return Level(sandbox, tuple(failures))
    return Level(None, tuple(failures))


def _prove(sandbox: Sandbox, home: Path) -> None:
    interpreter = inspect(os.path.realpath(sys.executable))
    with ExitStack() as stack:
        run_folder = new_run_folder(home)
        stack.callback(shutil.rmtree, run_folder, ignore_errors=True)
        own, canary = run_folder / "own", run_folder / "canary"
        own.mkdir()
        canary.touch()
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        environment = {"HOME": str(own), "TMPDIR": str(own)}
        plan = Plan(run_folder, interpreter.executable, own, environment, _CHECK_SECONDS)
        plan.has_proxy = sandbox.has_proxy
        stack.callback(plan.close)
        view = View(interpreter, open_network=False)
        view.show([plan.scripts])
        view.show([own], "write")
        targets = map(str, (own / "file", canary, port, run_folder / LEASE))
        command = sandbox.command(plan, view, [*plan.script("self_check"), *targets])
        done = subprocess.run(
            command,
            cwd=own,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=plan.descriptors,
            timeout=_CHECK_SECONDS,
            check=False,
        )
    reached = done.stdout.splitlines()
    if complaint := done.stderr.strip().rpartition("\n")[2]:
        raise OSError(complaint)
    if reached != ["its own folder"]:
        raise OSError(f"code in it reached {', '.join(reached) or 'nothing at all'}")
