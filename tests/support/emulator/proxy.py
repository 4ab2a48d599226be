"""Plays a tunnel: a reverse proxy on loopback that passes the public Host on, as ngrok does."""

import asyncio
import socket
from contextlib import ExitStack

import aiohttp
from aiohttp import web
from anyio.from_thread import start_blocking_portal

_HOP_BY_HOP = ("connection", "content-length", "transfer-encoding")


def _end_to_end(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _HOP_BY_HOP}


class Proxy:
    """What reaches `url` goes to the loopback port `target`, as a request for `host`."""

    def __init__(self):
        self.host = self.target = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def way_to(self, public_url):
        return f"{self.url}/{public_url.split('/', 3)[3]}"

    async def _forward(self, request):
        headers = _end_to_end(request.headers) | {
            "Host": self.host,
            "X-Forwarded-For": "203.0.113.7",
            "X-Forwarded-Proto": "https",
        }
        url, body = (
            f"http://127.0.0.1:{self.target}{request.raw_path}",
            await request.content.read(),
        )
        async with aiohttp.request(request.method, url, headers=headers, data=body) as answer:
            response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
            await response.prepare(request)
            async for piece in answer.content.iter_any():
                await response.write(piece)
        return response

    async def _run(self, task_status):
        runner = web.ServerRunner(web.Server(self._forward), shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, self._listener).start()
        task_status.started()
        try:
            await asyncio.Future()
        finally:
            await asyncio.shield(runner.cleanup())

    def __enter__(self):
        self._stack = ExitStack()
        portal = self._stack.enter_context(start_blocking_portal())
        self._stack.callback(portal.start_task(self._run)[0].cancel)
        return self

    def __exit__(self, *_):
        self._stack.close()
