"""Requests to one Jupyter server, tried again through short outages."""

from collections.abc import Container
from typing import Any, Protocol

import httpx2

from cellwright.errors import Refusal
from cellwright.runtimes.support.http import Network, Retry, explain
from cellwright.text import shorten

# Colab's proxy answers an expired token and a dead machine alike, with 401 or 404.
_TRANSIENT = (302, 401, 403, 404, 424, 429, 502, 503, 504)


class Address(Protocol):
    """Where a server is now, and the credentials for it."""

    @property
    def name(self) -> str: ...

    @property
    def network(self) -> Network: ...

    async def current(self) -> tuple[str, dict[str, str]]:
        """The base URL, without a last slash, and the headers."""

    async def after_failure(self, status: int | None) -> None:
        """Fix what can be fixed before the next attempt, or refuse if none can succeed."""


class Server:
    """The REST API of one Jupyter server."""

    def __init__(self, address: Address) -> None:
        self.address = address

    @property
    def outage_seconds(self) -> float:
        return self.address.network.outage_seconds

    async def request(
        self,
        method: str,
        path: str,
        *,
        accept: Container[int] = (),
        outage_seconds: float | None = None,
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> httpx2.Response:
        """Sends a request, with retries. Only for requests that are safe to repeat."""
        retry = None
        while True:
            status = None
            url, credentials = await self.address.current()
            try:
                response = await self.address.network.send(
                    method, f"{url}/{path}", headers={**credentials, **(headers or {})}, **options
                )
            except httpx2.HTTPError as error:
                cause = explain(error)
            else:
                if response.is_success or response.status_code in accept:
                    return response
                await response.aclose()
                status, cause = response.status_code, f"HTTP {response.status_code}"
                if status not in _TRANSIENT:
                    raise self._rejected(response, credentials)
            await self.address.after_failure(status)
            # From the first failure on, as a Hub may take long to start the server in between.
            retry = retry or Retry(self.address.name, outage_seconds or self.outage_seconds)
            await retry.after(cause)

    def _rejected(self, response: httpx2.Response, credentials: dict[str, str]) -> Refusal:
        try:
            reason = str(response.json()["message"])
        except (ValueError, KeyError, TypeError, httpx2.ResponseNotRead):
            reason = response.reason_phrase
        for name, value in credentials.items():
            if name == "Authorization" or name.endswith("-Token"):
                reason = reason.replace(value.rpartition(" ")[2], "[hidden]")
        return Refusal(
            "runtime_unavailable",
            f"{self.address.name} answered HTTP {response.status_code} ({shorten(reason, 300)}). "
            "Fix that there, then try again.",
        )

    async def json(self, method: str, path: str, **options: Any) -> Any:
        try:
            return (await self.request(method, path, **options)).json()
        except ValueError:
            raise Refusal(
                "runtime_unavailable",
                f"{self.address.name} does not answer as a Jupyter server does. Check its address.",
            ) from None

    async def has_kernel(self, kernel_id: str) -> bool:
        """Whether the server lists the kernel. A 404 is no proof, as it may come from a proxy."""
        return any(kernel["id"] == kernel_id for kernel in await self.json("GET", "api/kernels"))
