"""The /tun/m routes, which Google's own clients use. Only these give units, pings and Drive."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import httpx2
from pydantic import Field

from cellwright.runtimes.colab import refusals
from cellwright.runtimes.colab.credentials import Credentials
from cellwright.runtimes.colab.planes import (
    Runtime,
    ServerAccess,
    Wire,
    ask_google,
    read,
    require_success,
)
from cellwright.runtimes.colab.refusals import Unanswered
from cellwright.runtimes.colab.specs import Spec

_ORIGIN = "https://colab.research.google.com"
_PING_SECONDS = 5


class _Proxy(Wire):
    url: str = ""
    token: str = ""
    token_expires_in_seconds: float = 3600


class _Assignment(Wire):
    """Also the answer before one exists, which has only `token`, and a refusal's `outcome`."""

    endpoint: str = ""
    accelerator: str = "NONE"
    machine_shape: int | str = 0
    runtime_proxy_info: _Proxy | None = None
    outcome: int = 0
    token: str = ""

    def runtime(self) -> Runtime:
        proxy, door = self.runtime_proxy_info, None
        if proxy and proxy.url:
            door = ServerAccess(proxy.url, proxy.token, proxy.token_expires_in_seconds)
        spec = Spec(self.accelerator, self.machine_shape == 1)
        return Runtime(self.endpoint, self.endpoint, spec, door)


class _Assignments(Wire):
    assignments: list[_Assignment] = Field(default_factory=list)


class _Permit(Wire):
    token: str


class Units(Wire):
    current_balance: float
    consumption_rate_hourly: float
    assignments_count: int = 1

    def __str__(self) -> str:
        rate = f"{self.consumption_rate_hourly:.2f} an hour"
        return f"{self.current_balance:,.2f} left; the account's machines use {rate}"


class Propagation(Wire):
    success: bool = False
    unauthorized_redirect_uri: str | None = Field(None, alias="unauthorized_redirect_uri")


def browser_link(endpoint: str) -> str:
    path = f"/tun/m/{endpoint}"
    query = f"dbu={quote(path, safe='')}#datalabBackendUrl={_ORIGIN}{quote(path)}"
    return f"{_ORIGIN}/notebooks/empty.ipynb?{query}"


class TunnelPlane:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    async def _ask(
        self,
        method: str,
        route: str,
        query: dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> httpx2.Response:
        url, query = f"{_ORIGIN}/tun/m/{route}", {**(query or {}), "authuser": "0"}
        return await ask_google(
            self._credentials, method, url, headers or {}, params=query, **options
        )

    async def _change(self, route: str, query: dict[str, str] | None = None) -> httpx2.Response:
        permit = read(await self._ask("GET", route, query), _Permit)
        return await self._ask("POST", route, query, {"X-Goog-Colab-Token": permit.token})

    async def runtimes(self) -> list[Runtime]:
        listed = read(await self._ask("GET", "assignments"), _Assignments)
        return [assignment.runtime() for assignment in listed.assignments]

    async def find(self, key: str, spec: Spec) -> Runtime | None:
        known = read(await self._ask("GET", "assign", _query(key, spec)), _Assignment)
        return known.runtime() if known.endpoint else None

    async def create(self, key: str, spec: Spec, before_asking: Callable[[], None]) -> Runtime:
        query = _query(key, spec)
        assignment = _assignment_in(await self._ask("GET", "assign", query), spec)
        if assignment.endpoint:
            return assignment.runtime()
        before_asking()
        response = await self._ask(
            "POST", "assign", query, {"X-Goog-Colab-Token": assignment.token}
        )
        if response.status_code == 503:
            # A front end that lost the real answer would say the same.
            if runtime := await self.find(key, spec):
                return runtime
            raise refusals.none_free(spec)
        assignment = _assignment_in(response, spec)
        if not assignment.endpoint:
            raise Unanswered(f"it named no machine, with outcome {assignment.outcome}")
        return assignment.runtime()

    async def delete(self, name: str) -> None:
        require_success(await self._change(f"unassign/{quote(name, safe='')}"))

    async def units(self) -> Units:
        return read(await self._ask("GET", "ccu-info"), Units)

    async def keep_alive(self, endpoint: str) -> int:
        """The HTTP status. Colab often takes the ping and never answers, which counts as 200."""
        route, timeout = (
            f"{quote(endpoint, safe='')}/keep-alive/",
            httpx2.Timeout(15, read=_PING_SECONDS),
        )
        try:
            response = await self._ask(
                "GET", route, None, {"X-Colab-Tunnel": "Google"}, timeout=timeout
            )
        except Unanswered as silence:
            if isinstance(silence.__cause__, httpx2.ReadTimeout):
                return 200
            raise
        return response.status_code

    async def propagate_drive(self, endpoint: str, dry_run: bool) -> Propagation:
        query = {
            "authtype": "dfs_ephemeral",
            "version": "2",
            "dryrun": str(dry_run).lower(),
            "propagate": "true",
            "record": "false",
        }
        route = f"credentials-propagation/{quote(endpoint, safe='')}"
        return read(await self._change(route, query), Propagation)


def _query(key: str, spec: Spec) -> dict[str, str]:
    return {
        "nbh": key.replace("-", "_").ljust(44, "."),
        "variant": "DEFAULT" if spec.kind == "CPU" else spec.kind,
        "accelerator": spec.accelerator,
        **({"shape": "hm"} if spec.high_memory else {}),
    }


def _assignment_in(response: httpx2.Response, spec: Spec) -> _Assignment:
    if response.status_code == 412:
        raise refusals.too_many()
    if response.status_code == 400 and spec != Spec():
        raise refusals.not_entitled(spec)
    assignment = read(response, _Assignment)
    denials = {1: refusals.no_quota_for(spec), 2: refusals.usage_spent(), 5: refusals.blocked()}
    if assignment.outcome in denials:
        raise denials[assignment.outcome]
    return assignment
