"""Runs `cellwright serve`, and talks to it through the official MCP client."""

import json
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support import warm_start
from support.harness import CELLWRIGHT, Agent

TOKEN = "a-token-that-is-long-enough"


class HttpAgent(Agent):
    def __init__(
        self, site, url, token=None, mode="auto", elicitation_callback=None, **http_options
    ):
        self.site = site
        self._stack = ExitStack()
        with ExitStack() as stack:
            self.portal = stack.enter_context(start_blocking_portal())

            def enter(manager):
                return stack.enter_context(self.portal.wrap_async_context_manager(manager))

            headers = {"Authorization": f"Bearer {token}"} if token else {}
            options = {"headers": headers, "timeout": 120, "trust_env": False, **http_options}
            http = enter(httpx2.AsyncClient(**options))
            transport = streamable_http_client(url, http_client=http)
            client = Client(transport, mode=mode, elicitation_callback=elicitation_callback)
            self.client = enter(client)
            self._stack = stack.pop_all()


class Server:
    """Use it in a `with`. It has to stop cleanly, and to have logged nothing but JSON."""

    def __init__(self, site, *flags, env=None, port=0, is_cold=False):
        self.site = site
        self._agents = []
        descriptor, name = tempfile.mkstemp(".log", "serve-", site.home.parent)
        self._log = Path(name)
        start = {} if is_cold else warm_start.variables()
        with open(descriptor, "wb") as log:
            self.process = subprocess.Popen(
                [CELLWRIGHT, "serve", *site.flags, "--port", str(port), *map(str, flags)],
                env={**start, **site.env, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        line = self.process.stdout.readline()
        assert line, self.log_text
        self.announced = json.loads(line)
        self.url = self.announced["local_url"]
        self.port = httpx2.URL(self.url).port
        self.base = f"http://127.0.0.1:{self.port}"
        self.http = httpx2.Client(base_url=self.base, trust_env=False, timeout=120)

    def agent(self, token=None, url=None, **options):
        self._agents.append(HttpAgent(self.site, url or self.url, token, **options))
        return self._agents[-1]

    def post(self, method="ping", token=None, url=None, headers=None, **params):
        """One JSON-RPC request, with no session before it."""
        with self.stream(method, token, url, headers, **params) as response:
            response.read()
        return response

    def stream(self, method, token, url=None, headers=None, **params):
        """The same in a `with`, whose end hangs up."""
        sent = {"Accept": "application/json, text/event-stream", **(headers or {})}
        sent |= {"Authorization": f"Bearer {token}"} if token else {}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.stream("POST", url or self.url, json=body, headers=sent)

    @property
    def log_text(self):
        return self._log.read_text()

    def logged(self, event):
        entries = map(json.loads, self.log_text.splitlines())
        return [entry for entry in entries if entry["event"] == event]

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0, self.log_text

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            for agent in self._agents:
                agent.leave()
            self.http.close()
        finally:
            if self.process.returncode is None:
                self.stop()
        assert not [entry for entry in self.logged("message") if "exception" in entry]


def result_of(response):
    """Of a JSON-RPC answer, whether it came as JSON or as a stream of events."""
    assert response.status_code == 200, response.text
    events = [line[5:] for line in response.text.splitlines() if line.startswith("data:")]
    return json.loads(events[-1] if events else response.text)["result"]
