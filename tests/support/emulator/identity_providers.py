"""Stands in for Google's and GitHub's sign-in, at their real addresses behind a proxy."""

import asyncio
import base64
import hashlib
import secrets
from contextlib import contextmanager

from aiohttp import BasicAuth, web
from anyio.from_thread import start_blocking_portal
from yarl import URL

from support.emulator.network import Network, cut

CLIENT_ID, CLIENT_SECRET = "our-application", "the-secret-of-our-application"
_AUTHORIZE = ("accounts.google.com/o/oauth2/v2/auth", "github.com/login/oauth/authorize")
_TOKEN = ("oauth2.googleapis.com/token", "github.com/login/oauth/access_token")
_USER = ("openidconnect.googleapis.com/v1/userinfo", "api.github.com/user")
_ADDRESSES = "api.github.com/user/emails"


class IdentityProviders:
    """`users` has what the user endpoint says of each, and under `emails` GitHub's list."""

    def __init__(self, folder, users):
        self.is_down = self.users_are_down = False
        self._users, self._codes, self._tokens = users, {}, {}
        hosts = {place.partition("/")[0] for place in (*_AUTHORIZE, *_TOKEN, *_USER)}
        self._network = Network(folder, sorted(hosts))
        self.env = self._network.env

    @contextmanager
    def running(self):
        with start_blocking_portal() as portal:
            serving = portal.start_task_soon(self._serve)
            yield self
            serving.cancel()

    async def _serve(self):
        server = web.Server(self._handle, access_log=None)
        try:
            await self._network.serve(server)
        finally:
            for connection in server.connections:
                cut(connection.transport)
            await asyncio.sleep(0)

    def approve(self, url, who):
        """Where the provider sends the browser once `who` has signed in at `url`."""
        url = URL(url)
        assert url.host + url.path in _AUTHORIZE
        assert url.query["client_id"] == CLIENT_ID
        self._codes[code := secrets.token_hex()] = who, url.query
        return str(URL(url.query["redirect_uri"]).with_query(code=code, state=url.query["state"]))

    async def _handle(self, request):
        place = request.host + request.path
        if self.is_down or (self.users_are_down and place in _USER):
            return web.Response(status=503)
        if place in _TOKEN:
            return self._exchange(request, await request.post())
        user = self._tokens.get(request.headers["Authorization"].removeprefix("Bearer "))
        if user is None or place not in (*_USER, _ADDRESSES):
            return web.Response(status=401)
        return web.json_response(user["emails"] if place == _ADDRESSES else user)

    def _exchange(self, request, form):
        who, asked = self._codes.pop(form["code"])
        header = request.headers.get("Authorization")
        secret = BasicAuth.decode(header).password if header else form["client_secret"]
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if (secret, challenge) != (CLIENT_SECRET, asked["code_challenge"]):
            return web.json_response({"error": "invalid_grant"}, status=400)
        self._tokens[token := secrets.token_hex()] = self._users[who]
        granted = {"access_token": token, "token_type": "bearer", "scope": asked["scope"]}
        if request.host != "github.com":
            return web.json_response({**granted, "expires_in": 3599})
        # GitHub's tokens never expire, and it answers with a form unless asked for JSON.
        if "json" in request.headers.get("Accept", ""):
            return web.json_response(granted)
        return web.Response(text=URL().with_query(granted).query_string)
