"""Gives a kernel variables from its very start, which a server takes only from a kernel spec."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from types import NoneType
from urllib.parse import quote

from cellwright.errors import Refusal
from cellwright.runtimes.jupyter.server import Server
from cellwright.runtimes.remote.rpc import Rpc


@asynccontextmanager
async def spec_with(
    server: Server, rpc: Rpc, original: str, name: str, variables: Mapping[str, str]
) -> AsyncIterator[str]:
    """A copy of the original spec, for one start. The original, if the server allows no copy."""
    chosen = original
    try:
        with suppress(Refusal, ValueError, KeyError, TypeError):
            spec = (await server.json("GET", f"api/kernelspecs/{quote(original)}"))["spec"]
            if "{resource_dir}" not in json.dumps(spec):
                copy = {**spec, "env": {**variables, **spec.get("env", {})}}
                await rpc.call(NoneType, "clean_room.add_spec", name, copy)
                if name in (await server.json("GET", "api/kernelspecs"))["kernelspecs"]:
                    chosen = name
        yield chosen
    finally:
        with suppress(Refusal):
            await rpc.call(NoneType, "clean_room.remove_spec", name)
