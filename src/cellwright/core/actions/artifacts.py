"""The operator's commands on the artifact registry: add, save, trace, remove, collect garbage."""

import asyncio
import os
import posixpath
import secrets
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any

from cellwright.core.actions.command import Command
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX, Folder, remove_tree, sha256_of
from cellwright.policy.rules import DataClass
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.artifacts import Artifact
from cellwright.store.records import Status
from cellwright.text import some


class OperatorArtifacts:
    """The registry for whoever has the home folder, and so may act as any `owner`."""

    def __init__(self, command: Command, owner: str | None) -> None:
        self._owner = owner
        self._caller = replace(command.caller, subject=owner or command.caller.subject)
        self._manifests = command.core.index.manifests.values()
        self._registry = command.core.artifacts
        self._store, self._collector = command.core.store, command.core.collector

    def listed(self, collection: str | None) -> list[Artifact]:
        return [
            artifact
            for artifact in self._store.artifacts.everything()
            if collection in (None, artifact.collection) and self._owner in (None, artifact.owner)
        ]

    async def add(self, file: Path, name: str, data_class: DataClass | None) -> Artifact:
        return await self._registry.add(self._caller, name, file, data_class, origin=file)

    async def save(self, uri: str, to: str, force: bool) -> tuple[Artifact, Path]:
        artifact = self._registry.find(self._caller, uri)
        target = Path(to, posixpath.basename(artifact.path)) if to.endswith("/") else Path(to)
        folder = Folder(Path(target.anchor), "this machine")
        if not force and await asyncio.to_thread(_differs, folder, target, artifact.sha256):
            raise Refusal(
                "invalid_input", f"{target} is a different file. Name another, or add --force."
            )
        async with aclosing(self._registry.read(artifact)) as content:
            await FolderFiles(folder).write(str(target), content, artifact.private_mode)
        self._registry.mark(artifact.owner, str(target), artifact.data_class)
        return artifact, target

    def trace(self, uri: str) -> dict[str, Any]:
        """An artifact's record, with all that it was made from, and what uses it."""
        top, everything = self._registry.find(self._caller, uri), self._store.artifacts.everything()
        by_uri = {artifact.uri: artifact for artifact in everything if artifact.owner == top.owner}
        # Flat, and each once: a tree would double with every stage that shares an input.
        ancestors: dict[str, dict[str, Any]] = {}
        pending = list(top.lineage.inputs) if top.lineage else []
        while pending:
            if (wanted := pending.pop()) not in ancestors:
                found = by_uri.get(wanted)
                ancestors[wanted] = found.facts() if found else {"uri": wanted, "removed": True}
                pending += found.lineage.inputs if found and found.lineage else []
        users = self._users_of(everything)[top.owner, top.uri]
        return {**top.facts(), "made_from": [*ancestors.values()], "used_by": users}

    def remove(self, uri: str) -> Artifact:
        store, artifact = self._store, self._registry.find(self._caller, uri)
        if users := self._users_of(store.artifacts.everything())[artifact.owner, artifact.uri]:
            advice = f"{artifact.uri} is needed by {some(users, 5)}. Remove those first."
            raise Refusal("invalid_input", advice)
        with store.transaction():
            store.artifacts.remove(artifact)
            store.events.append(None, self._caller.actor, "artifact.removed", {"uri": artifact.uri})
        return artifact

    async def collect_garbage(self, dry_run: bool) -> tuple[list[str], int]:
        """Removes the inputs that nothing refers to, and gives their URIs and the bytes freed.

        Somebody asked for each artifact of another kind to be kept.
        """
        if not dry_run:
            await self._collector.collect()
        store = self._store
        artifacts = store.artifacts.everything()
        users = self._users_of(artifacts)
        # Unexpired workspaces keep all versions of their inputs, which a later export may need.
        alive = {(m.subject, m.root, m.name) for m in self._manifests if m.status != Status.EXPIRED}

        def is_kept(a: Artifact) -> bool:
            is_recent = (a.owner, a.root, a.collection) in alive
            return a.kind != "input" or is_recent or bool(users[a.owner, a.uri])

        unused = [artifact for artifact in artifacts if not is_kept(artifact)]
        wanted = {a.sha256 for a in artifacts if is_kept(a)}
        files = store.contents.unused(wanted | store.unclaimed.in_folder("artifacts"))
        freed = sum(file.stat().st_size for file in files)
        if (unused or files) and not dry_run:
            with store.transaction():
                for artifact in unused:
                    store.artifacts.remove(artifact)
                data = {"versions": len(unused), "freed_bytes": freed}
                store.events.append(None, self._caller.actor, "artifact.collected", data)
            # Rename before any await, as another task may be storing the same bytes.
            renamed = [f.rename(f.with_name(STAGED_PREFIX + secrets.token_hex(8))) for f in files]
            for file in renamed:
                await asyncio.to_thread(file.unlink)
        freed += store.downloads.remove_abandoned(store.contents, dry_run)
        return [artifact.uri for artifact in unused], freed

    async def remove_unclaimed(self, dry_run: bool) -> dict[str, int]:
        """Removes what another store left in the home, and gives each path with its bytes."""
        unclaimed = self._store.unclaimed
        sizes = await asyncio.to_thread(_sizes_of, unclaimed.paths())
        if not dry_run:
            # Asked again and removed with no await, as another task may store the same bytes.
            for path in unclaimed.paths():
                (remove_tree if path.is_dir() else Path.unlink)(path)
            unclaimed.forget()
        return sizes

    def clear_cache(self, dry_run: bool) -> int:
        """Removes every entry of the cell cache, and gives their bytes."""
        entries = self._store.cache.sizes()
        with self._store.transaction():
            for entry_id in () if dry_run else entries:
                self._store.cache.remove(entry_id)
        return sum(entries.values())

    async def clear_download_cache(self, dry_run: bool) -> int:
        return await asyncio.to_thread(self._store.download_cache.clear, dry_run)

    def _users_of(self, artifacts: list[Artifact]) -> dict[tuple[str, str], list[str]]:
        """By owner and URI: the workspaces, outputs and bundles that need it, in words."""
        users: dict[tuple[str, str], list[str]] = {(a.owner, a.uri): [] for a in artifacts}
        for manifest in self._manifests:
            for known in self._store.inputs(manifest.id):
                # After expiry, a workspace takes its files from the root afresh.
                if known.uri and not (manifest.status is Status.EXPIRED and known.from_root):
                    user = f"workspace {manifest.name}"
                    users.get((manifest.subject, known.uri), []).append(user)
        for artifact in artifacts:
            for uri in artifact.lineage.inputs if artifact.lineage else ():
                users.get((artifact.owner, uri), []).append(artifact.uri)
        for bundle in self._store.artifacts.bundles():
            for uri in bundle.uris if os.path.exists(bundle.folder) else ():
                users.get((bundle.subject, uri), []).append(f"bundle {bundle.folder}")
        return users


def _differs(folder: Folder, path: Path, sha256: str) -> bool:
    if not folder.find(str(path)):
        return False
    with folder.open(str(path)) as file:
        return sha256_of(file) != sha256


def _sizes_of(paths: list[Path]) -> dict[str, int]:
    return {str(top): sum(p.lstat().st_size for p in (top, *top.rglob("*"))) for top in paths}
