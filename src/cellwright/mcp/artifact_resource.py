"""The resource artifact://COLLECTION/VERSION/PATH."""

import base64
import json
from contextlib import suppress

from mcp.types import BlobResourceContents, ReadResourceResult, TextResourceContents

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import is_granted
from cellwright.core.artifacts.uris import ArtifactUri
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.errors import Refusal
from cellwright.replies.links import link_for
from cellwright.text import size

Contents = TextResourceContents | BlobResourceContents


async def read_artifact(
    core: WorkspaceManager, caller: Caller, uri: str, address: ArtifactUri
) -> ReadResourceResult:
    """Its bytes if they fit and may leave, and then always its record."""
    if not is_granted(caller.policy, "artifact.export"):
        core.permissions.require_granted(caller, "artifact.import")
    artifact = core.artifacts.find(caller, str(address))
    record = artifact.facts()
    parts: list[Contents] = []
    try:
        if artifact.size > limits.RESOURCE_BYTES and caller.links:
            core.export_rules.require_release(caller, artifact)
            record["link"] = link_for(caller, "artifact", artifact.uri, artifact.path)
            raise Refusal("too_large", f"It is over {size(limits.RESOURCE_BYTES)}. Use the link.")
        if artifact.size > limits.RESOURCE_BYTES:
            raise Refusal(
                "too_large",
                f"It is over {size(limits.RESOURCE_BYTES)}. Use import_artifact, or have a person "
                "run `cellwright artifacts get`.",
            )
        core.export_rules.require_release(caller, artifact)
        content = b"".join([chunk async for chunk in core.artifacts.read(artifact)])
        parts.append(_as_contents(uri, content, artifact.media_type))
    except Refusal as refusal:
        record["content_left_out"] = refusal.message
    parts.append(
        TextResourceContents(uri=uri, text=json.dumps(record), mime_type="application/json")
    )
    return ReadResourceResult(contents=parts)


def _as_contents(uri: str, content: bytes, media_type: str) -> Contents:
    with suppress(UnicodeDecodeError):
        # JSON spells a control character in six bytes, where base64 grows by a third.
        if len(json.dumps(text := content.decode())) < limits.RESOURCE_BYTES * 4 / 3:
            return TextResourceContents(uri=uri, text=text, mime_type=media_type)
    blob = base64.b64encode(content).decode()
    return BlobResourceContents(uri=uri, blob=blob, mime_type=media_type)
