"""The watcher's process.

python watcher_main.py OPTIONS_FILE OWN_FD COMMAND...  the command's supervisor sets the filter
python - SOCKET OPTIONS                                for a kernel that puts it on itself

The options are JSON. OWN_FD, unless it is 0, is the one descriptor that the command does not get.
Imports are late, so that the command starts before them.
"""

from __future__ import annotations

import _socket
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PASS_CREDENTIALS = 16


def _spawn(own: int, command: list[str]) -> tuple[int, int]:
    """Starts the command before anything else, so that the sandbox starts as the watcher loads."""
    ours, theirs = _socket.socketpair()
    ours.setsockopt(_socket.SOL_SOCKET, _PASS_CREDENTIALS, 1)
    if own:
        os.set_inheritable(own, False)
    if not (child := os.fork()):
        os.set_inheritable(theirs.fileno(), True)
        variables = {**os.environ, "CELLWRIGHT_WATCHER": str(theirs.fileno())}
        try:
            os.execve(command[0], command, variables)
        except OSError as error:
            print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)
    theirs.close()
    channel = ours.detach()
    # The sockets that were handed to the command have to close when it ends.
    kept = sorted({2, channel, own or 2, 65536})
    for below, above in zip(kept, kept[1:]):
        os.closerange(below + 1, above)
    return child, channel


def _receive(channel: Any) -> tuple[int, int] | None:
    """The listener, and the id of the process that sent it."""
    import struct

    ancillary = {kind: data for _, kind, data in channel.recvmsg(1, 256)[1]}
    if _socket.SCM_RIGHTS not in ancillary:
        return None
    given = ancillary[_socket.SCM_RIGHTS], ancillary[_socket.SCM_CREDENTIALS]
    return struct.unpack_from("i", given[0])[0], struct.unpack_from("i", given[1])[0]


def _watch(watcher: Any, descriptor: int, child: int) -> None:
    import select
    import signal
    import threading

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
    if shared := watcher.shared_memory:
        # A write cannot be made to fail, so the supervisor is asked to end the tree.
        end = (lambda: os.kill(child, signal.SIGUSR1),)
        threading.Thread(target=shared.keep_measuring, args=end, daemon=True).start()
    if child:
        os.waitpid(child, 0)
    else:
        alone = select.poll()
        alone.register(descriptor, 0)
        alone.poll()
    if shared:
        shared.remove_all()
    if watcher.guard:
        watcher.guard.close(watcher.record.take()["paths"])
    if watcher.gateway:
        watcher.gateway.close()


def main() -> None:
    is_inside_kernel = sys.argv[0] == "-"
    if is_inside_kernel:
        child, number = 0, int(sys.argv[1])
    else:
        child, number = _spawn(int(sys.argv[2]), sys.argv[3:])
    os.chdir("/")
    import json

    from cellwright.guest.watcher import dispatch

    channel = _socket.socket(fileno=number)
    if is_inside_kernel:
        options = json.loads(sys.argv[2])
        # Detaches, so that code which ends or waits for its own children leaves the watcher alone.
        if os.fork():
            os._exit(0)
        channel.send(b"R")
    else:
        with open(sys.argv[1], "rb") as file:
            options = json.load(file)
    if received := _receive(channel):
        descriptor, process = received
        _watch(dispatch.Watcher(descriptor, options, process), descriptor, child)
    elif child:
        os.waitpid(child, 0)
    os._exit(0)


if __name__ == "__main__":
    main()
