"""What the providers of remote machines have in common."""

import asyncio
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from cellwright.errors import Refusal
from cellwright.runtimes.api.provider import MachineRequest
from cellwright.runtimes.remote.rpc import Rpc

# For a person to follow a link and give consent, as to mounting Drive.
CONSENT_SECONDS = 15 * 60
_STATUS_SECONDS = 8


class _Disk(BaseModel):
    total_bytes: int
    free_bytes: int


class Hardware(BaseModel):
    """A machine's hardware, as its worker reports it."""

    system: str
    cpus: int
    memory_bytes: int
    gpus: list[str]
    disk: _Disk


async def hardware_of(rpc: Rpc) -> dict[str, Any]:
    """The machine's hardware. Empty if it does not answer, since a status matters most then."""
    with suppress(Refusal, TimeoutError):
        async with asyncio.timeout(_STATUS_SECONDS):
            return (await rpc.call(Hardware, "disk.hardware")).model_dump()
    return {}


def refuse_in_place(request: MachineRequest) -> None:
    if request.in_place:
        raise Refusal(
            "invalid_input",
            "A remote machine cannot work in the root itself. Leave out in_place, and give inputs.",
        )
