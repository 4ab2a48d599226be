"""Sets limits, starts the proxy forwarder, and becomes the supervisor, in one start of Python.

python entry.py FILE_BYTES PROCESSES FORWARDER_PORT SUPERVISOR_ARGUMENT...

A 0 stands for none. The proxy's socket lies beside this file.
"""

import os
import resource
import select
import socket
import sys

from cellwright.guest.launch import supervisor


def _limit(kind: int, most: int) -> None:
    if most:
        present = [limit for limit in resource.getrlimit(kind) if limit != resource.RLIM_INFINITY]
        lowest = min([most, *present])
        resource.setrlimit(kind, (lowest, lowest))


def _start_forwarder(port: int, proxy: str) -> None:
    # Listening before the command starts, so that its first request cannot be too early.
    with socket.create_server(("127.0.0.1", port), backlog=512) as listener:
        if os.fork():
            return
        try:
            os.closerange(3, listener.fileno())
            os.closerange(listener.fileno() + 1, 65536)
            # Most commands never connect, and the import would slow their start.
            select.select([listener], [], [])
            from cellwright.guest.launch import proxy_forwarder

            proxy_forwarder.serve(listener, proxy)
        finally:
            os._exit(1)


def main() -> None:
    file_bytes, processes, port = map(int, sys.argv[1:4])
    del sys.argv[1:4]
    _limit(resource.RLIMIT_FSIZE, file_bytes)
    _limit(resource.RLIMIT_NPROC, processes)
    if port:
        _start_forwarder(port, os.path.join(os.path.dirname(sys.argv[0]), "proxy"))
    supervisor.main()


if __name__ == "__main__":
    main()
