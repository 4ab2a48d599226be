"""The watcher's process.

    python watcher_main.py TERMS_FILE COMMAND...   runs the command, whose keeper sends the listener
    python watcher_main.py -  SOCKET               for a kernel that puts the filter on itself

The terms are JSON, and hold the sources of the modules that the watcher needs.
"""

from __future__ import annotations

import _socket
import os
import sys
from typing import Any

_PASS_CREDENTIALS = 16


def _spawn(command: list[str]) -> tuple[int, int]:
    """First of all, so that the sandbox starts while the watcher loads."""
    ours, theirs = _socket.socketpair()
    ours.setsockopt(_socket.SOL_SOCKET, _PASS_CREDENTIALS, 1)
    if not (child := os.fork()):
        os.set_inheritable(theirs.fileno(), True)
        try:
            os.execve(
                command[0], command, {**os.environ, "CELLWRIGHT_WATCHER": str(theirs.fileno())}
            )
        except OSError as error:
            print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)
    theirs.close()
    channel = ours.detach()
    # The sockets that were handed to the command have to close when it ends.
    os.closerange(3, channel)
    os.closerange(channel + 1, 65536)
    return child, channel


def _load(place: str) -> dict[str, Any]:
    import json

    with open(0 if place == "-" else place, "rb") as file:
        terms: dict[str, Any] = json.load(file)
    for name, source in terms.pop("sources").items():
        module = sys.modules[name] = type(sys)(name)
        exec(compile(source, f"<{name}>", "exec"), vars(module))
    return terms


def _receive(channel: Any) -> tuple[int, int] | None:
    """The listener, and the id of the process that sent it."""
    import struct

    ancillary = {kind: data for _, kind, data in channel.recvmsg(1, 256)[1]}
    if _socket.SCM_RIGHTS not in ancillary:
        return None
    given = ancillary[_socket.SCM_RIGHTS], ancillary[_socket.SCM_CREDENTIALS]
    return struct.unpack_from("i", given[0])[0], struct.unpack_from("i", given[1])[0]


def _watch(terms: dict[str, Any], descriptor: int, process: int, child: int) -> None:
    import select
    import threading

    listener = sys.modules["_cellwright_syscalls"].Listener(descriptor)
    watcher = sys.modules["_cellwright_watcher"].Watcher(listener, terms, process)
    # With no events asked for, it tells only that the last watched process has gone.
    ending = select.poll()
    ending.register(descriptor, 0)

    def answer() -> None:
        try:
            while watcher.answer_one() or not ending.poll(0):
                pass
        except BaseException:
            sys.excepthook(*sys.exc_info())
            # Watched calls then fail, so no file changes unseen.
            os._exit(1)

    threading.Thread(target=answer, daemon=True).start()
    if child:
        os.waitpid(child, 0)
    else:
        alone = select.poll()
        alone.register(descriptor, 0)
        alone.poll()
    if watcher.guard:
        watcher.guard.close(watcher.record.take()["paths"])


def main() -> None:
    place, *command = sys.argv[1:]
    if place == "-":
        child, number = 0, int(command[0])
    else:
        child, number = _spawn(command)
    os.chdir("/")
    terms = _load(place)
    channel = _socket.socket(fileno=number)
    if place == "-":
        # Code that ends or waits for its own children must not meet us.
        if os.fork():
            os._exit(0)
        channel.send(b"R")
    if received := _receive(channel):
        _watch(terms, *received, child)
    elif child:
        os.waitpid(child, 0)
    os._exit(0)


if __name__ == "__main__":
    main()
