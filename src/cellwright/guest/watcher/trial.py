"""Tries the filter in a child of the kernel, and ends with 0 if the watcher sees a file opened.

python - SOCKET FILE
"""

import os
import socket
import sys

from cellwright.guest.watcher import syscalls, watcher_client

_UNREADABLE = (
    "this machine does not let it read which paths a program opens (process_vm_readv is refused, "
    "as by a container's seccomp profile)"
)

if __name__ == "__main__":
    syscalls.hand_over(socket.socket(fileno=int(sys.argv[1])))
    # A grandchild of the kernel is the hardest to watch.
    if not os.fork():
        open(sys.argv[2]).close()
        os._exit(0)
    os.wait()
    try:
        seen = watcher_client.ask("end")["paths"]
    except FileNotFoundError:
        # A request is a path too, and one that the watcher cannot read goes to the file system.
        sys.exit(_UNREADABLE)
    sys.exit(0 if sys.argv[2] in seen else "it did not see a file being opened")
