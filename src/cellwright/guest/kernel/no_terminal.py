"""Makes `!command` work where no terminal can be opened.

Landlock could allow one only together with all of the user's own terminals.
"""

import codecs
import os
import sys
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import Any


def install(shell: Any) -> None:
    try:
        for descriptor in os.openpty():
            os.close(descriptor)
    except OSError:
        vars(sys.modules["ipykernel.zmqshell"])["system"] = _through_a_pipe


def _through_a_pipe(command: str) -> int:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    streams: Any = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
    # Python would hold its output back from a pipe.
    variables = {"PYTHONUNBUFFERED": "1", **os.environ}
    with Popen(command, shell=True, env=variables, **streams) as process:
        assert process.stdout
        try:
            while data := os.read(process.stdout.fileno(), 65536):
                print(decoder.decode(data), end="", flush=True)
        except KeyboardInterrupt:
            process.kill()
            raise
    return process.returncode
