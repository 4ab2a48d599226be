"""A stdio client that asks many times before it reads."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.harness import BareClient, eventually

CALLS = 12
NOISE = """import io, os, PIL.Image
PIL.Image.frombytes('RGB', (400, 400), os.urandom(480_000)).save(file := io.BytesIO(), 'PNG')
display({'image/png': file.getvalue()}, raw=True)"""


def _has_a_spool(daemon, home):
    """Whether it has a file of the home open that has no name."""
    for link in list(Path(f"/proc/{daemon.pid}/fd").iterdir()):
        with suppress(FileNotFoundError):
            if link.readlink().parent == home and not link.stat().st_nlink:
                return True
    return False


@pytest.mark.parametrize("room", [psutil.RLIM_INFINITY, 1_500_000], ids=["room", "full disk"])
def test_its_replies_wait_in_a_file_and_arrive_whole(own_site, room):
    with BareClient(own_site) as client:
        client.call(0, "run_code", code=NOISE, wait=50)
        (image,) = client.receive()["result"]["content"][1:]
        daemon = psutil.Process(own_site.daemon_pid)
        daemon.rlimit(psutil.RLIMIT_FSIZE, (room, psutil.RLIM_INFINITY))
        for number in range(CALLS):
            client.call(number, "read_notebook", cell="c1")
        eventually(lambda: _has_a_spool(daemon, own_site.home))
        replies = [client.receive() for _ in range(CALLS)]
        assert sorted(reply["id"] for reply in replies) == list(range(CALLS))
        assert all(reply["result"]["content"][1:] == [image] for reply in replies)
        eventually(lambda: not _has_a_spool(daemon, own_site.home))
