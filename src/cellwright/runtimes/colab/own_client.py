"""Signing in with the user's own OAuth client: a loopback redirect, with PKCE."""

import asyncio
import base64
import hashlib
import json
import secrets
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx2

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.colab.credentials import SCOPES
from cellwright.runtimes.colab.refusals import Unanswered
from cellwright.runtimes.support.http import Network, explain
from cellwright.settings import Settings

_CONSENT = "https://accounts.google.com/o/oauth2/auth"
_TOKENS = "https://oauth2.googleapis.com/token"


class OwnClientSignIn:
    """Listens for the redirect, and exchanges its code for a refresh token."""

    instruction = (
        "A browser on this machine then finishes by itself; any other ends on an address that "
        "does not load, and that address is the code"
    )

    def __init__(self, settings: Settings) -> None:
        self._client = _read_client(Path(str(settings.colab_oauth_config)))
        self._network = Network(settings.variables, settings.remote_timeout)
        self._state, self._verifier = secrets.token_urlsafe(16), secrets.token_urlsafe(48)
        self._listener: asyncio.Server | None = None
        self._redirect = ""
        # It comes with the redirect, unless someone pastes it first.
        self.code: asyncio.Future[str] = asyncio.Future()

    async def link(self, progress: Progress) -> str:
        self._listener = await asyncio.start_server(self._answer_redirect, "127.0.0.1", 0)
        self._redirect = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}/"
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self._verifier.encode()).digest())
        query = {
            "response_type": "code",
            "client_id": self._client["client_id"],
            "redirect_uri": self._redirect,
            "scope": " ".join(SCOPES),
            "state": self._state,
            "code_challenge": challenge.rstrip(b"=").decode(),
            "code_challenge_method": "S256",
            "access_type": "offline",
            "prompt": "consent",
        }
        return f"{_CONSENT}?{urlencode(query)}"

    async def _answer_redirect(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, EOFError, ValueError, IndexError, asyncio.LimitOverrunError):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            page = b"404 Not Found\r\n\r\n"
            if parse_qs(urlsplit(target).query).get("state") == [self._state]:
                page = b"200 OK\r\nContent-Type: text/plain\r\n\r\nYou can close this tab."
                if not self.code.done():
                    self.code.set_result(target)
            writer.write(b"HTTP/1.0 " + page)
        writer.close()

    async def redeem(self, code: str) -> bytes:
        query = parse_qs(code.partition("?")[2])
        if "error" in query:
            raise Refusal("needs_sign_in", "The sign-in failed: it was declined on Google's page.")
        form = {
            **self._client,
            "grant_type": "authorization_code",
            "code": query.get("code", [code])[0],
            "code_verifier": self._verifier,
            "redirect_uri": self._redirect,
        }
        try:
            tokens = (await self._network.send("POST", _TOKENS, data=form)).json()
        except (httpx2.HTTPError, ValueError) as error:
            raise Unanswered(explain(error)) from None
        if "refresh_token" not in tokens:
            cause = "the code is wrong or used"
            if tokens.get("error") == "invalid_client":
                cause = "Google does not know that client"
            raise Refusal("needs_sign_in", f"The sign-in failed: {cause}.")
        if SCOPES[-1] not in tokens.get("scope", SCOPES[-1]):
            raise Refusal("needs_sign_in", "The sign-in failed: the box for Colab was not ticked.")
        return json.dumps({**self._client, "refresh_token": tokens["refresh_token"]}).encode()

    def close(self) -> None:
        if self._listener:
            self._listener.close()


def _read_client(file: Path) -> dict[str, str]:
    try:
        client = json.loads(file.read_bytes())["installed"]
        return {key: str(client[key]) for key in ("client_id", "client_secret")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it describes no such client"
        raise Refusal(
            "invalid_input",
            f"colab-oauth-config ({file}) cannot be used: {cause}. Download the JSON of an OAuth "
            "client of the type Desktop app from Google Cloud's console.",
        ) from None
