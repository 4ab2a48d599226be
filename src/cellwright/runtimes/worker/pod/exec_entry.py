"""What an exec runs. It hands its streams to the steward, and waits until that lets go of them."""

import socket
import sys
import time

if __name__ == "__main__":
    # The daemon sends nothing more until the steward has answered.
    greeting = sys.stdin.buffer.readline()
    with socket.socket(socket.AF_UNIX) as steward:
        while steward.connect_ex("\0cellwright"):
            time.sleep(0.02)
        socket.send_fds(steward, [b"."], [0, 1])
        steward.sendall(greeting)
        steward.recv(1)
