"""What an exec runs. It hands its streams to the worker, and waits until that lets go of them.

With the argument `stop`, it ends the worker instead. Kubernetes then restarts the container.
"""

import os
import signal
import socket
import struct
import sys
import time

if __name__ == "__main__":
    is_stopping = sys.argv[1:] == ["stop"]
    # The daemon sends nothing more until the worker has answered.
    greeting = b"" if is_stopping else sys.stdin.buffer.readline()
    with socket.socket(socket.AF_UNIX) as worker:
        while worker.connect_ex("\0cellwright"):
            time.sleep(0.02)
        if is_stopping:
            peer = worker.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            os.kill(struct.unpack("3i", peer)[0], signal.SIGTERM)
        else:
            socket.send_fds(worker, [b"."], [0, 1])
            worker.sendall(greeting)
            worker.recv(1)
