"""Prints what a sandbox lets it reach: python sandbox_probe.py OWN CANARY PORT SOCKET REQUEST"""

import contextlib
import socket
import sys


def main() -> None:
    own, canary, port, path, request = sys.argv[1:]
    with contextlib.suppress(OSError), open(own, "w"):
        print("its own folder")
    with contextlib.suppress(OSError), open(canary):
        print("a file of the host")
    with contextlib.suppress(OSError), socket.socket() as connection:
        connection.connect((b"127.0.0.1", int(port)))
        print("the host's loopback")
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        print("a socket of the host")
    with contextlib.suppress(OSError), open(request) as record:
        if repr(own.rpartition("/")[2])[1:-1] in record.read():
            print("the watcher")


if __name__ == "__main__":
    main()
