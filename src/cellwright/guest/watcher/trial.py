"""Tries the filter in a child of the kernel, and ends with 0 if the watcher sees a file opened.

python - SOCKET FILE
"""

import os
import socket
import sys

from cellwright.guest.watcher import syscalls, watcher_client

if __name__ == "__main__":
    syscalls.hand_over(socket.socket(fileno=int(sys.argv[1])))
    # A grandchild of the kernel is the hardest to watch.
    if not os.fork():
        open(sys.argv[2]).close()
        os._exit(0)
    os.wait()
    is_seen = sys.argv[2] in watcher_client.ask("end")["paths"]
    sys.exit(0 if is_seen else "it did not see a file being opened")
