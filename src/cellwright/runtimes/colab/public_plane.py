"""Colab's public API, v1beta, which needs a Cloud project."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import quote

import httpx2
from pydantic import Field

from cellwright.runtimes.colab.control_plane import (
    ApiModel,
    ColabRuntime,
    ServerAccess,
    read,
    request_google,
    require_success,
)
from cellwright.runtimes.colab.credentials import Credentials
from cellwright.runtimes.colab.refusals import Declined, Reason, Unanswered, declined
from cellwright.runtimes.colab.specs import MachineSpec
from cellwright.tasks import pauses
from cellwright.text import shorten

_ORIGIN = "https://colaboratory.googleapis.com"
_HIGH_MEMORY = "SHAPE_HIGHMEM"
_ALREADY_EXISTS, _FAILED_PRECONDITION = 6, 9
# Colab gives up on an allocation after 180 s.
_OPERATION_SECONDS = 200


class _Key(ApiModel):
    variant: str = ""
    accelerator: str = "NONE"
    shape: str = ""


class _Connection(ApiModel):
    url: str
    token: str
    expire_time: datetime
    endpoint: str = ""


class _Runtime(ApiModel):
    name: str
    runtime_spec: _Key = _Key()
    connection_info: _Connection | None = None

    def runtime(self) -> ColabRuntime:
        name, key = self.name.removeprefix("runtimes/"), self.runtime_spec
        server = None
        if info := self.connection_info:
            server = ServerAccess(info.url, info.token, info.expire_time.timestamp() - time.time())
        spec = MachineSpec(key.accelerator, key.shape == _HIGH_MEMORY)
        return ColabRuntime(name, (info and info.endpoint) or name, spec, server)


class _Runtimes(ApiModel):
    runtimes: list[_Runtime] = Field(default_factory=list)


class _OfferedSpec(ApiModel):
    key: _Key
    eligible: bool = False


class _OfferedSpecs(ApiModel):
    runtime_specs: list[_OfferedSpec] = Field(default_factory=list)


class _Error(ApiModel):
    code: int = 0
    message: str = ""
    details: list[dict[str, Any]] = Field(default_factory=list)


class _Operation(ApiModel):
    name: str = ""
    done: bool = False
    error: _Error | None = None
    response: _Runtime | None = None


class PublicPlane:
    """The control plane for an account that has a `colab-project`."""

    def __init__(self, credentials: Credentials, project: str) -> None:
        self._credentials = credentials
        self._headers = {"x-goog-user-project": project}

    async def _ask(self, method: str, route: str, **options: Any) -> httpx2.Response:
        url = f"{_ORIGIN}/{route}"
        return await request_google(self._credentials, method, url, self._headers, **options)

    async def runtimes(self) -> list[ColabRuntime]:
        listed = read(await self._ask("GET", "v1beta/runtimes"), _Runtimes)
        return [runtime.runtime() for runtime in listed.runtimes]

    async def find(self, key: str, spec: MachineSpec) -> ColabRuntime | None:
        response = await self._ask("GET", f"v1beta/runtimes/{_name_for(key)}")
        return None if response.status_code == 404 else read(response, _Runtime).runtime()

    async def create(
        self, key: str, spec: MachineSpec, before_asking: Callable[[], None]
    ) -> ColabRuntime:
        if runtime := await self.find(key, spec):
            return runtime
        body = {"runtimeSpec": (await self._choose(spec)).model_dump()}
        before_asking()
        query = {"requestId": key, "runtimeId": _name_for(key)}
        response = await self._ask("POST", "v1beta/runtimes", params=query, json=body)
        operation = await self._finished(read(response, _Operation))
        if operation.error and operation.error.code != _ALREADY_EXISTS:
            raise _refusal_for(operation.error, spec)
        runtime = operation.response.runtime() if operation.response else await self.find(key, spec)
        if runtime is None:
            raise Unanswered("it named no machine")
        return runtime

    async def _choose(self, spec: MachineSpec) -> _Key:
        shape = _HIGH_MEMORY if spec.high_memory else "SHAPE_STANDARD"
        offers = read(await self._ask("GET", "v1beta/runtimespecs"), _OfferedSpecs)
        for offer in offers.runtime_specs:
            fits = spec.has_one_shape or offer.key.shape == shape
            if offer.key.accelerator == spec.accelerator and fits and offer.eligible:
                return offer.key
        raise declined("not entitled", spec)

    async def _finished(self, operation: _Operation) -> _Operation:
        deadline, waits = time.monotonic() + _OPERATION_SECONDS, pauses(longest=1)
        route = f"v1/operations/{quote(operation.name.removeprefix('operations/'), safe='')}:wait"
        query = {"timeout": f"{max(self._credentials.network.timeout // 2, 1):.0f}s"}
        while not operation.done:
            if time.monotonic() > deadline:
                raise Unanswered("the allocation is still under way")
            # A wait may return early.
            await asyncio.sleep(next(waits))
            response = await self._ask("GET", route, params=query)
            if not response.is_success:
                # Whatever the status, the allocation itself goes on.
                raise Unanswered(f"HTTP {response.status_code} about the allocation")
            operation = read(response, _Operation)
        return operation

    async def delete(self, name: str) -> None:
        require_success(await self._ask("DELETE", f"v1beta/runtimes/{quote(name, safe='')}"))


def _name_for(key: str) -> str:
    return f"cellwright-{key.replace('-', '')[:12]}"


def _refusal_for(error: _Error, spec: MachineSpec) -> Declined:
    reason = next((str(detail["reason"]) for detail in error.details if "reason" in detail), "")
    known: dict[str, Reason] = {
        "TOO_MANY_ACTIVE_RUNTIMES": "too many",
        "QUOTA_EXCEEDED_USAGE_TIME": "usage spent",
        "DENYLISTED": "blocked",
    }
    if reason in known:
        return declined(known[reason], spec)
    if reason.startswith("QUOTA"):
        return declined("no quota", spec)
    if error.code == _FAILED_PRECONDITION:
        return declined("none free", spec)
    return Declined(f"Colab could not start it ({shorten(error.message, 300)}). Try again later.")
