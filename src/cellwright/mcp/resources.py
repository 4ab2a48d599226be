"""The resources info://, notebook:// and artifact://."""

import asyncio
import json
import platform
import re
import time
from typing import Any
from urllib.parse import unquote

from mcp import MCPError, types

from cellwright import __version__
from cellwright.core.access.caller import Caller
from cellwright.core.actions.cells import permit_reading
from cellwright.core.artifacts.uris import ArtifactUri
from cellwright.core.machines.launcher import default_python
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.errors import Refusal
from cellwright.mcp.artifact_resource import read_artifact
from cellwright.replies.notebook import snapshot
from cellwright.runtimes.worker.hardware import host_hardware
from cellwright.settings import Settings
from cellwright.text import shorten, timestamp

_JSON = "application/json"
FIXED = [
    types.Resource(
        name=name,
        uri=f"info://{name}",
        description="The root, Python, GPUs and disk of this machine.",
        mime_type=_JSON,
    )
    for name in ("environment", "ambiente")
]
TEMPLATES = [
    types.ResourceTemplate(
        name="notebook",
        uri_template="notebook://{workspace}",
        description="A notebook's revision, its cells' versions and hashes, and its environment.",
        mime_type=_JSON,
    ),
    types.ResourceTemplate(
        name="artifact",
        uri_template="artifact://{collection}/{version}/{path*}",
        description="A registered file, if it is small, and then its record: hash, class and "
        "lineage.",
    ),
]
_NOTEBOOK = re.compile(r"notebook://([^/]+)")
_ARTIFACT = re.compile(r"artifact://([^/]+)/([^/]+)/(.+)")


async def read(core: WorkspaceManager, caller: Caller, uri: str) -> types.ReadResourceResult:
    try:
        if match := _ARTIFACT.fullmatch(uri):
            return await read_artifact(
                core, caller, uri, ArtifactUri(*map(unquote, match.groups()))
            )
        if match := _NOTEBOOK.fullmatch(uri):
            facts = await _notebook(core, caller, unquote(match[1]))
        elif any(uri == resource.uri for resource in FIXED):
            facts = await _environment(caller.settings)
        else:
            named = shorten(uri, 500)
            raise MCPError(types.INVALID_PARAMS, f"Resource not found: {named!r}", {"uri": named})
    except Refusal as refusal:
        raise MCPError(types.INTERNAL_ERROR, refusal.message) from None
    content = types.TextResourceContents(uri=uri, text=json.dumps(facts), mime_type=_JSON)
    return types.ReadResourceResult(contents=[content])


async def _environment(settings: Settings) -> dict[str, Any]:
    return {
        "version": __version__,
        "root": str(settings.root),
        "python": default_python(settings, ".") or f"base environment, {platform.python_version()}",
        "runtime": settings.runtime,
        **await asyncio.to_thread(host_hardware, settings.root),
    }


async def _notebook(core: WorkspaceManager, caller: Caller, name: str) -> dict[str, Any]:
    workspace = await core.look_at(caller, name)
    permit_reading(caller, workspace)
    return {
        "workspace": workspace.name,
        "notebook_id": workspace.manifest.notebook_id,
        "revision": workspace.document.header.revision,
        "cells": snapshot(workspace),
        "environment_hash": workspace.manifest.environment_hash,
        "environment": workspace.packages.record(),
        "time": timestamp(time.time()),
    }
