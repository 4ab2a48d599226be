"""The daemon's process, with its front ends.

`cellwright serve` runs it in the foreground. A client that finds none starts it as
python -m cellwright.service HOME IDLE_EXIT
"""

# ruff: noqa: E402
import gc

# Before the imports, since at the usual 700 collections take up to a sixth of their time.
gc.set_threshold(20_000)

import asyncio
import logging
import os
import socket
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from cellwright.control.commands import serve_command
from cellwright.core.access.caller import Caller
from cellwright.core.actions.workspaces import start_spare_kernel
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.daemon.garbage import collect_garbage
from cellwright.daemon.link import READY, displace_daemon, start_lock
from cellwright.daemon.listener import Daemon, FrontEnd, take_lock
from cellwright.daemon.ui_port import UiPort
from cellwright.errors import Refusal
from cellwright.redaction import Redactor
from cellwright.settings import Settings
from cellwright.store.damage import naming_damage
from cellwright.tasks import in_background
from cellwright.web.options import Options

# Beside a busy thread, the event loop waits this long after each system call. The usual is 5 ms.
_SWITCH_SECONDS = 0.0001


def _defer_wire_models() -> None:
    """Has the SDK build a validator when it is first used. Most are for calls that never come."""
    with suppress(ImportError, AttributeError):
        import_module("mcp_types._wire_base").WireModel.model_config["defer_build"] = True


def _import_mcp() -> None:
    """Imports with still quicker thread switches, as a first kernel is being started."""
    sys.setswitchinterval(0.00002)
    try:
        _defer_wire_models()
        import_module("cellwright.mcp.server")
    finally:
        sys.setswitchinterval(_SWITCH_SECONDS)


async def _serve_mcp(
    daemon: Daemon, caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    start_spare_kernel(daemon.core, caller)
    # The import takes a second, which a daemon started by a command can skip. It is in a thread,
    # so that the kernel starts meanwhile.
    await asyncio.to_thread(_import_mcp)
    from cellwright.mcp.server import serve

    await serve(daemon.core, caller, reader, writer)


async def _serve_pages(daemon: Daemon, listener: socket.socket) -> None:
    from cellwright.ui.loopback import serve

    await serve(daemon, listener)


_FRONT_ENDS: dict[str, FrontEnd] = {"mcp": _serve_mcp, "control": serve_command}


def _tune_interpreter() -> None:
    # JupyterLab installs this, and jsonschema would spend over a second building its grammar,
    # for a format that nothing here checks.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    sys.setswitchinterval(_SWITCH_SECONDS)
    # A full collection stops every thread, and need not go through what the imports have made.
    gc.freeze()


class _Redacting(logging.Formatter):
    def __init__(self, inner: logging.Formatter, redactor: Redactor) -> None:
        super().__init__()
        self._inner, self._redactor = inner, redactor

    def format(self, record: logging.LogRecord) -> str:
        return str(self._redactor.redact_output(self._inner.format(record)))


def _keep_out_of_the_log(redactor: Redactor) -> None:
    for handler in logging.root.handlers:
        handler.setFormatter(_Redacting(handler.formatter or logging.Formatter(), redactor))


def _exit_at_once(core: WorkspaceManager) -> NoReturn:
    core.store.close()
    # Cancelling the remaining tasks would end runs that the next daemon can still follow.
    os._exit(0)


def run_server(settings: Settings, options: Options) -> NoReturn:
    _tune_interpreter()
    from cellwright.web.logs import log_as_json
    from cellwright.web.server import WebServer

    async def run() -> NoReturn:
        log_as_json(options.secrets)
        server = await WebServer.prepare(settings, options)
        with start_lock(settings.home) as starting, naming_damage():
            displace_daemon(settings)
            take_lock(settings.home)
            core = WorkspaceManager(settings.home)
            core.redactor.add(*options.secrets)
            _keep_out_of_the_log(core.secrets.for_logs)
            daemon = Daemon(core, settings.idle_exit, _FRONT_ENDS, server)
            server.attach(daemon)
            in_background(collect_garbage(core))
            await daemon.run(starting.close)
        _exit_at_once(core)

    asyncio.run(run())


async def _run(home: Path, idle_exit: float) -> None:
    def announce() -> None:
        os.write(1, READY)
        # Our starter waits for this pipe to close.
        os.dup2(2, 1)

    try:
        with naming_damage():
            take_lock(home)
            core = WorkspaceManager(home)
            _keep_out_of_the_log(core.secrets.for_logs)
            daemon = Daemon(core, idle_exit, _FRONT_ENDS)
            UiPort(core, partial(_serve_pages, daemon)).start()
            in_background(collect_garbage(core))
            await daemon.run(announce)
    except Refusal as refusal:
        print(refusal.message, flush=True)
        os._exit(1)
    _exit_at_once(core)


def main() -> None:
    # Leave the client's process tree, which some clients kill whole.
    if os.fork():
        os._exit(0)
    _tune_interpreter()
    # On a full disk, each line that is kept out would later be a page of traceback in the log.
    logging.raiseExceptions = False
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    asyncio.run(_run(Path(sys.argv[1]), float(sys.argv[2])))


if __name__ == "__main__":
    main()
