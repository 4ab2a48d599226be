"""Imports the product once, and forks for each command that hook/sitecustomize.py hands over.

python parent.py LISTENING_DESCRIPTOR
"""

import gc
import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

MODULES = (
    *("cli.main", "service", "mcp.server", "web.server"),
    *("runtimes.local.provider", "core.publishing.bundle.report"),
)


def reap(*_):
    """Unlike ignoring the signal, this lets `time` count the children's seconds."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def next_connection(listener):
    """Returns only in a child."""
    signal.signal(signal.SIGCHLD, reap)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    shutil.rmtree(os.path.dirname(listener.getsockname()))
    os._exit(0)


def watch(pid, connection):
    def kill_with_the_sender():
        with suppress(OSError):
            connection.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_with_the_sender).start()
    with suppress(OSError):
        connection.sendall(b"%d\n" % pid)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def main():
    for name in MODULES:
        import_module(f"cellwright.{name}")
    import_module("google.oauth2.service_account")
    assert threading.active_count() == 1, "a fork would lose a thread that an import started"
    # Or each child's first collection would copy every page.
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        connection = next_connection(listener)
    with connection, connection.makefile() as lines:
        streams = socket.recv_fds(connection, 1, 3)[1]
        module, sys.argv, variables, folder = json.loads(lines.readline())
        if pid := os.fork():
            watch(pid, connection)
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    import_module(module).main()


main()
