"""Removes what nothing refers to, and says what refers to the rest."""

import asyncio
import os
import secrets
from dataclasses import dataclass

from cellwright.core.access.caller import Caller
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX
from cellwright.store.artifacts import Artifact
from cellwright.store.records import Status
from cellwright.text import some


@dataclass(frozen=True)
class Collected:
    versions: list[str]
    freed_bytes: int


def users_of(core: WorkspaceManager, artifacts: list[Artifact]) -> dict[tuple[str, str], list[str]]:
    """By owner and URI: the workspaces, outputs and bundles that need it, in words."""
    users: dict[tuple[str, str], list[str]] = {(a.owner, a.uri): [] for a in artifacts}
    for manifest in core.manifests.values():
        for known in core.store.inputs(manifest.id):
            # After expiry, a workspace takes its files from the root afresh.
            if known.uri and not (manifest.status is Status.EXPIRED and known.from_root):
                users.get((manifest.subject, known.uri), []).append(f"workspace {manifest.name}")
    for artifact in artifacts:
        for uri in artifact.lineage.inputs if artifact.lineage else ():
            users.get((artifact.owner, uri), []).append(artifact.uri)
    for bundle in core.store.artifacts.bundles():
        for uri in bundle.uris if os.path.exists(bundle.folder) else ():
            users.get((bundle.subject, uri), []).append(f"bundle {bundle.folder}")
    return users


def remove(core: WorkspaceManager, caller: Caller, artifact: Artifact) -> None:
    users = users_of(core, core.store.artifacts.everything())[artifact.owner, artifact.uri]
    if users:
        raise Refusal(
            "invalid_input", f"{artifact.uri} is needed by {some(users, 5)}. Remove those first."
        )
    with core.store.transaction():
        core.store.artifacts.remove(artifact)
        core.store.events.append(None, caller.actor, "artifact.removed", {"uri": artifact.uri})


async def collect(core: WorkspaceManager, caller: Caller, dry_run: bool) -> Collected:
    """Only inputs go by themselves: somebody asked for each of the others to be kept."""
    store = core.store
    artifacts = store.artifacts.everything()
    users = users_of(core, artifacts)
    # A file that such a workspace has yet to export may come from an earlier version of an input.
    alive = {
        (m.subject, m.root, m.name)
        for m in core.manifests.values()
        if m.status is not Status.EXPIRED
    }

    def is_kept(a: Artifact) -> bool:
        is_recent = (a.owner, a.root, a.collection) in alive
        return a.kind != "input" or is_recent or bool(users[a.owner, a.uri])

    unused = [artifact for artifact in artifacts if not is_kept(artifact)]
    files = store.contents.unused({artifact.sha256 for artifact in artifacts if is_kept(artifact)})
    collected = Collected([a.uri for a in unused], sum(file.stat().st_size for file in files))
    if dry_run or not (unused or files):
        return collected
    with store.transaction():
        for artifact in unused:
            store.artifacts.remove(artifact)
        data = {"versions": len(unused), "freed_bytes": collected.freed_bytes}
        store.events.append(None, caller.actor, "artifact.collected", data)
    # Out of the way before anything else can run, as the same bytes may be on their way in.
    doomed = [file.rename(file.with_name(STAGED_PREFIX + secrets.token_hex(8))) for file in files]
    for file in doomed:
        await asyncio.to_thread(file.unlink)
    return collected
