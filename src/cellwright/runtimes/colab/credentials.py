"""Access tokens for one account. Its file is only ever read, as other programs may own it.

Google's library is imported where it is used, as it takes 10 MB that local work has no use for.
"""

import asyncio
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx2

from cellwright.errors import Refusal
from cellwright.runtimes.colab.accounts import Account, sign_in_needed
from cellwright.runtimes.colab.refusals import Unanswered
from cellwright.runtimes.support.http import Network, explain

SCOPES = ("openid", "email", "https://www.googleapis.com/auth/colaboratory")


@dataclass(frozen=True)
class _Response:
    status: int
    headers: httpx2.Headers
    data: bytes


@dataclass(eq=False)
class Credentials:
    """Gives a valid access token, and renews it when needed."""

    account: Account
    network: Network
    # Where a later sign-in under this account's name would be.
    newer_files: list[str]
    # Once it is known, only a sign-in of that same person is accepted. Another person's list would
    # lack our machine, and we would take it for gone.
    identity: str | None = None

    def __post_init__(self) -> None:
        self.files = list(dict.fromkeys([*self.newer_files, self.account.file]))
        self._loaded: Any = None
        self._token: str | None = None
        self._lock = asyncio.Lock()

    def reset(self) -> None:
        """Forgets the token and identity. With no machine held, any sign-in in the file will do."""
        self._loaded = self._token = self.identity = None

    async def token(self, rejected: str | None = None) -> str:
        async with self._lock:
            if self._token is None or self._token == rejected or not self._loaded.valid:
                self._token = None
                await self._renew()
                self._token = str(self._loaded.token)
            return self._token

    async def _renew(self) -> None:
        if self._loaded and await self._refresh(self._loaded):
            return
        problem = "is no longer signed in to Google"
        for file in filter(Path.is_file, map(Path, self.files)):
            loaded = self._load(file)
            if loaded is None:
                problem = f"has a sign-in that cannot be read, in {file}"
            elif await self._refresh(loaded):
                identity = _identity_of(loaded)
                if not self.identity or identity in (None, self.identity):
                    self._loaded, self.identity = loaded, identity or self.identity
                    return
                problem = f"is now someone else's, but its machine belongs to {self.identity}"
        raise self.refusal(problem)

    def refusal(self, problem: str) -> Refusal:
        is_adc = self.account.source == "Application Default Credentials"
        return sign_in_needed(self.account.name, is_adc, problem)

    def _load(self, file: Path) -> Any:
        from google.oauth2 import credentials, service_account

        # Other kinds of file name programs to run and addresses to ask.
        kinds: dict[str, Any] = {
            "authorized_user": credentials.Credentials.from_authorized_user_info,
            "service_account": partial(
                service_account.Credentials.from_service_account_info, scopes=SCOPES
            ),
        }
        try:
            info = json.loads(file.read_bytes())
            return kinds[info.get("type", "authorized_user")](info)
        except (OSError, ValueError, KeyError, AttributeError, TypeError):
            return None

    async def _refresh(self, loaded: Any) -> bool:
        from google.auth import exceptions

        loop = asyncio.get_running_loop()

        def request(url: str, method: str, body: Any = None, headers: Any = None, **_: Any) -> Any:
            sending = self.network.send(method, url, content=body, headers=headers or {})
            response = asyncio.run_coroutine_threadsafe(sending, loop).result()
            if response.status_code >= 500 or response.status_code == 429:
                raise Unanswered(f"HTTP {response.status_code} from its sign-in service")
            return _Response(response.status_code, response.headers, response.content)

        try:
            await asyncio.to_thread(loaded.refresh, request)
        except httpx2.HTTPError as error:
            raise Unanswered(explain(error)) from None
        except exceptions.GoogleAuthError:
            return False
        return True


def _identity_of(loaded: Any) -> str | None:
    """The account's email or id. The token is not verified, as it came straight from Google."""
    from google.auth import jwt

    if token := getattr(loaded, "id_token", None):
        claims = jwt.decode(token, verify=False)  # type: ignore[no-untyped-call]
        return str(claims.get("email") or claims["sub"])
    return getattr(loaded, "service_account_email", None)
