"""What a workspace has made, and what has changed since, for someone who comes back to it."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import Folder, is_hidden
from cellwright.guest.constants import SECRET
from cellwright.notebook.document import Document
from cellwright.notebook.trace import in_words, is_input
from cellwright.store.records import Manifest
from cellwright.store.store import Store

Change = Literal["changed", "new", "gone"]
_JOURNALS = ("-wal", "-journal")
# A larger result is not read. Its time of writing decides.
_MOST_HASHED_BYTES = 50_000 * limits.KB


@dataclass
class Recap:
    """A workspace's work so far. It has only `last_used` if the caller may not read the cells."""

    manifest: Manifest
    last_used: float
    title: str | None = None
    # The files that its cells wrote, in the notebook's order.
    results: list[str] = field(default_factory=list)
    # Its latest bundle, if that is still there, and whether the notebook has changed since.
    bundle: str | None = None
    is_bundle_behind: bool = False
    # What its cells read or wrote in the project, and is now different. None if that is not known.
    changes: dict[str, Change] | None = None


async def of_workspaces(
    core: WorkspaceManager, caller: Caller, most: int
) -> tuple[list[Recap], list[Manifest]]:
    """Recaps of the caller's open and latest workspaces, and the rest. It loads no workspace."""
    store, need = core.store, PermissionRequest("notebook.read", "")
    ordered = sorted(core.index.owned(caller), key=lambda m: (not m.status.is_open, -m.expires))
    in_memory = {workspace.manifest.id: workspace.document for workspace in core.open_in_memory()}
    recaps = []
    for manifest in ordered[:most]:
        last_used = store.events.last_work(manifest.id, math.inf) or manifest.created
        recaps.append(recap := Recap(manifest, last_used))
        if core.permissions.allows_unasked(caller, manifest, need):
            document = in_memory.get(manifest.id) or store.notebooks.load(manifest.id)
            _add_results(recap, document, store, caller.root.own)
            # A long notebook takes a while to load, and other calls should not wait for all.
            await asyncio.sleep(0)
    recaps.sort(key=lambda recap: (not recap.manifest.status.is_open, -recap.last_used))
    return recaps, ordered[most:]


async def on_resuming(caller: Caller, workspace: Workspace, began: float) -> Recap | None:
    """The recap for a call that `began` then. None if no cell had run in the workspace before."""
    store, manifest, document = workspace.journal.store, workspace.manifest, workspace.document
    last_used = store.events.last_work(manifest.id, began)
    if last_used is None or not any(cell.trace for cell in document):
        return None
    recap = Recap(manifest, last_used)
    _add_results(recap, document, store, caller.root.own)
    # A private workspace's inputs are compared as they are imported again.
    if manifest.in_place and not workspace.queue.current:
        await workspace.queue.look()
        if (inputs := _changed_inputs(workspace)) is not None:
            written = _written(document)
            results = await asyncio.to_thread(_changed_results, caller.root.own, written, last_used)
            recap.changes = inputs | results
    return recap


def _add_results(recap: Recap, document: Document, store: Store, root: Folder) -> None:
    recap.title = document.title
    recap.results = [path for path in _written(document) if not path.endswith(_JOURNALS)]
    for event in store.events.page([recap.manifest.id], "notebook.published", None, 1):
        with suppress(Refusal):
            if root.find(event.data["path"]):
                recap.bundle = event.data["path"]
                recap.is_bundle_behind = event.data["revision"] != document.header.revision


def _written(document: Document) -> dict[str, str]:
    """The hash of each visible file that the cells leave in the working folder."""
    hashes = {
        resource.removeprefix("file:"): write.hash
        for cell in document
        for resource, write in (cell.trace.writes.items() if cell.trace else ())
        if resource.startswith("file:") and not resource.startswith("file:/")
    }
    return {
        path: digest
        for path, digest in hashes.items()
        if digest and digest not in ("folder", "special") and not is_hidden(path)
    }


def _changed_inputs(workspace: Workspace) -> dict[str, Change] | None:
    """Compares what cells read with what the kernel finds now. None if it has not looked at all."""
    traces = [cell.trace for cell in workspace.document if cell.trace]
    written = {resource for trace in traces for resource in trace.writes}
    held, changes = workspace.dataflow.held, dict[str, Change]()
    for trace in traces:
        for resource, had in trace.reads.items():
            if not is_input(resource) or resource.startswith(SECRET):
                continue
            if (now := held.get(resource)) is None:
                return None
            if now.hash != had.hash and not _is_written(resource, written):
                change: Change = "gone" if not now.hash else "changed" if had.hash else "new"
                changes[in_words(resource)] = change
    return changes


def _is_written(resource: str, written: set[str]) -> bool:
    """Whether the cells themselves may have changed a file, or the listing of a folder."""
    kind, _, place = resource.partition(":")
    if kind in ("folder", "tree"):
        below = "file:" + f"{place}/".removeprefix("./")
        return any(one.startswith(below) for one in written)
    return f"file:{place}" in written


def _changed_results(root: Folder, written: dict[str, str], since: float) -> dict[str, Change]:
    changes = dict[str, Change]()
    for path, digest in written.items():
        # A database takes in its journal as the kernel ends, which changes nothing in it.
        if path.endswith(_JOURNALS) or any(path + ending in written for ending in _JOURNALS):
            continue
        with suppress(Refusal):
            if (entry := root.find(path)) is None:
                changes[path] = "gone"
            elif entry.modified_ns / 1e9 > since and (
                entry.size > _MOST_HASHED_BYTES or not root.sha256(path).startswith(digest)
            ):
                changes[path] = "changed"
    return changes
