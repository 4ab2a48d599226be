"""Where an export is saved: under the root, or in an object store. Nothing there is ever lost."""

import os
import posixpath
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from cellwright.core.access.caller import Caller
from cellwright.core.artifacts import object_stores
from cellwright.core.artifacts.file_group import FileGroup
from cellwright.core.artifacts.object_stores import Gateway, StoredObject
from cellwright.core.inputs.import_batch import with_progress
from cellwright.core.jobs.jobs import Job
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import is_hidden, strictest
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.artifacts import Artifact
from cellwright.store.contents import Content
from cellwright.text import shorten

Destination = str | StoredObject


def name_of(destination: Destination) -> str:
    return destination if isinstance(destination, str) else destination.uri


class Saver:
    """Saves an export's files, and first keeps any different file that it replaces."""

    def __init__(self, core: WorkspaceManager, caller: Caller, workspace: Workspace) -> None:
        self._core = core
        self._manifest = workspace.manifest
        self._changes = workspace.changes
        self._caller = caller
        self._artifacts = core.artifacts
        self._root = caller.root
        self._gateway = Gateway()
        self._group = FileGroup(core.store, self._root.own)

    async def aclose(self) -> None:
        """Puts the last files in place."""
        try:
            await self._group.aclose()
        finally:
            await self._gateway.aclose()

    def destination(self, save_to: str, inner: str, is_of_a_folder: bool) -> Destination:
        """Resolves `save_to`. `inner` is the file's name, or its path in the exported folder."""
        is_folder = is_of_a_folder or save_to.endswith("/")
        if place := object_stores.locate(self._caller.settings, save_to):
            if place.is_read_only:
                raise Refusal("denied", f"The store {place.store} is read-only. Save elsewhere.")
            key = posixpath.join(place.key, inner) if is_folder or not place.key else place.key
            return replace(place, key=key)
        if save_to.startswith("~/"):
            raise Refusal(
                "outside_root",
                f"{shorten(save_to, 200)} is not under the root. Use a path inside it.",
            )
        if is_folder or ((present := self._root.find(save_to)) and present.kind == "folder"):
            save_to = posixpath.join(save_to, inner)
        return self._checked(save_to)

    def _checked(self, path: str) -> str:
        located, settings = self._root.locate(path), self._caller.settings
        target = self._root.top / located

        def is_target(other: str) -> bool:
            with suppress(OSError):
                return os.path.samefile(other, target)
            return other == str(target)

        notebooks = (
            os.path.join(manifest.root, manifest.notebook)
            for manifest in self._core.index.manifests.values()
            if manifest.status.is_open or manifest.unsaved
        )
        present = self._root.find(located)
        if is_hidden(located) or is_hidden(os.path.relpath(self._root.top / path, self._root.top)):
            problem = "is hidden, and such files configure other programs"
        elif os.path.isabs(settings.policy) and is_target(settings.policy):
            problem = "is the policy"
        elif self._caller.is_withheld(target):
            problem = "cannot be used"
        elif located.lower().endswith(".ipynb") and any(map(is_target, notebooks)):
            problem = "is the notebook of an open workspace"
        elif present and present.kind != "file":
            raise Refusal("invalid_input", f"{located} is not a regular file. Save elsewhere.")
        elif file := next(filter(os.path.isfile, target.parents), None):
            raise Refusal("invalid_input", f"{file.name} is a file, and no folder. Save elsewhere.")
        else:
            self._changes.require_changeable(self._caller, located)
            return located
        raise Refusal("denied", f"{shorten(path, 200)} {problem}. Save under another name.")

    async def save(
        self,
        artifact: Artifact,
        to: Destination,
        job: Job,
        when_saved: Callable[[Artifact | None], None],
    ) -> None:
        """Saves an artifact, by the time of closing.

        `when_saved` gets the registered copy of any different file that it has replaced.
        """
        if isinstance(to, str):
            await self._group.make_room_for(to)
            await self._save_under_root(artifact, self._checked(to), job, when_saved)
        else:
            old = await self._save_in_store(artifact, to, job)
            self._artifacts.mark_saved(self._caller, to.uri, artifact.data_class)
            when_saved(old)

    def hides_the_teams_file(self, to: Destination) -> bool:
        return isinstance(to, str) and bool(self._root.find(to)) and not self._root.own.find(to)

    async def _save_under_root(
        self, artifact: Artifact, path: str, job: Job, when_saved: Callable[[Artifact | None], None]
    ) -> None:
        group, old, kept = self._group, None, None
        if present := self._root.own.find(path):
            chunks = FolderFiles(self._root.own).read(path)
            old = await self._store_old(chunks, present.size, artifact, path, job)

        def prepare() -> None:
            nonlocal kept
            if present and old:
                old.private_mode = present.private_mode
                kept = self._record_old(old, path)
            self._artifacts.mark_saved(self._caller, path, artifact.data_class)

        group.before_placing(prepare)
        if old or not present:
            group.unsynced_contents += [old.sha256] if old else []
            await self._changes.keep(job, path)
            private = artifact.private_mode and artifact.private_mode | 0o200
            mode = strictest(private, present.mode if present else None)
            async with aclosing(self._artifacts.read(artifact)) as content:
                shown = with_progress(content, job, f"saving {path}", artifact.size)
                await group.stage(path, shown, mode, present)
        group.once_placed(path, lambda: when_saved(kept))

    async def _save_in_store(
        self, artifact: Artifact, to: StoredObject, job: Job
    ) -> Artifact | None:
        old = None
        try:
            found = await self._gateway.listing(to)
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
            found = []
        if found and found[0].key != to.key:
            raise Refusal("invalid_input", f"{to.uri} is a folder. End it with a slash.")
        if found:
            chunks = self._gateway.read(found[0])
            content = await self._store_old(chunks, found[0].size, artifact, to.uri, job)
            if content is None:
                return None
            await self._artifacts.sync([content])
            old = self._record_old(content, to.uri)
        job.set_phase(f"uploading {to.uri}")
        # The worker reads the file itself, so its hash is checked here.
        async for _ in self._artifacts.read(artifact):
            pass
        await self._gateway.write(to, self._artifacts.content(artifact), artifact.size)
        return old

    async def _store_old(
        self, chunks: AsyncGenerator[bytes, None], size: int, new: Artifact, name: str, job: Job
    ) -> Content | None:
        """Stores the file that will be replaced, unsynced. None if it equals the new one."""
        async with aclosing(chunks):
            content = await self._artifacts.store_unsynced(
                with_progress(chunks, job, f"keeping {name}", size)
            )
        return None if content.sha256 == new.sha256 else content

    def _record_old(self, content: Content, name: str) -> Artifact:
        caller, artifacts = self._caller, self._artifacts
        stated = artifacts.class_at(caller, name, caller.policy.data.class_of(name))
        data_class = artifacts.at_least(caller.subject, stated, content.sha256)
        # In the workspace's own collection, which is all that a token for it may know of.
        manifest, path = self._manifest, f"replaced/{name.removeprefix(object_stores.SCHEME)}"
        return artifacts.record(
            manifest, manifest.name, path, content, "replaced", data_class, name
        )
