"""Has ../parent.py run this process's command, and passes signals and the exit code between."""

import os
import sys


def _entry_point():
    """The module whose `main` this command would call, and its arguments."""
    words = sys.orig_argv[1:]
    if words[:3] == ["-P", "-m", "cellwright.service"]:
        return "cellwright.service", words[2:]
    if words[1:2] == ["serve"] and os.path.basename(words[0]) == "cellwright":
        return "cellwright.cli.main", words
    return None


def _hand_over(module, arguments):
    import json
    import signal
    import socket

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["WARM_START_SOCKET"])
    socket.send_fds(connection, [b"."], [0, 1, 2])
    order = [module, arguments, dict(os.environ), os.getcwd()]
    connection.sendall(json.dumps(order).encode() + b"\n")
    answers = connection.makefile()
    pid = int(answers.readline())
    for sign in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(sign, lambda received, _: os.kill(pid, received))
    os._exit(int(answers.readline()) % 256)


if (
    os.environ.get("WARM_START_PREFIX") == sys.prefix
    and os.environ["PYTHONPATH"] == os.path.dirname(__file__)
    and (entry_point := _entry_point())
):
    _hand_over(*entry_point)
