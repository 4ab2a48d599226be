"""The server's memory while clients are slow to read a cell with images."""

import json
import socket
import sys
import time
from pathlib import Path

import psutil
from measuring import peak_memory, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.harness import BareClient, Site, eventually
from support.serving import TOKEN, Server

READERS = 100
FOUR_IMAGES = """import io, os, PIL.Image, IPython.display
for _ in range(4):
    PIL.Image.frombytes('RGB', (700, 500), os.urandom(1_050_000)).save(file := io.BytesIO(), 'PNG')
    display(IPython.display.Image(file.getvalue()))"""


def ask_without_reading(port, arguments):
    call = {"name": "read_notebook", "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    reader = socket.socket()
    # A small window and segments, as on a slow link. Otherwise Linux would take the whole reply.
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    reader.connect(("127.0.0.1", port))
    reader.sendall(
        f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}\r\n"
        "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return reader


def over_http(work):
    site = Site(work.parent / "served", work)
    with Server(site, "--auth-token", TOKEN, is_cold=True) as server:
        agent = server.agent(TOKEN)
        name = agent.run(FOUR_IMAGES).meta["workspace"]
        before = psutil.Process(server.process.pid).memory_info().rss / 1e6
        asked = {"workspace": name, "cell": "c1"}
        readers = [ask_without_reading(server.port, asked) for _ in range(READERS)]
        while len(server.logged("call")) <= READERS:
            time.sleep(0.2)
        assert len(agent.ok("read_notebook", **asked).images) == 4
        peak = peak_memory(server.process.pid)
        for reader in readers:
            with reader, reader.makefile("rb") as reply:
                assert len(reply.read()) > 500_000
        agent.ok("close_workspace", workspace=name)
    return before, peak


def over_stdio(work):
    """One client asks many times before it reads."""
    site = Site(work.parent / "relayed", work)
    with BareClient(site) as client:
        client.call(0, "run_code", code=FOUR_IMAGES)
        client.receive()
        before = psutil.Process(site.daemon_pid).memory_info().rss / 1e6
        for number in range(READERS):
            client.call(number, "read_notebook", cell="c1")
        client.call("last", "write_file", path="asked", content="")
        eventually((work / "asked").exists)
        eventually(lambda: psutil.Process(site.daemon_pid).cpu_percent(1) < 10, 120)
        peak = peak_memory(site.daemon_pid)
        assert sum(len(client.receive_line()) > 500_000 for _ in range(READERS + 1)) == READERS
    site.command("shutdown")
    return before, peak


def measure_slow_readers(work):
    table = [["The server's memory", "Before, MB", "Peak, MB", "Ratio", "Target"]]
    for name, measure in (("HTTP", over_http), ("stdio", over_stdio)):
        before, peak = measure(work)
        row = f"{before:.0f}", f"{peak:.0f}", f"{peak / before:.1f}", verdict(peak / before, 2)
        table.append([f"{READERS} unread replies with four images, over {name}", *row])
    return table
