"""Registers and places the inputs of one run. No byte reaches a machine before its class fits."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from dataclasses import dataclass

from cellwright.core.access.caller import OPERATOR
from cellwright.core.access.project_root import Root
from cellwright.core.artifacts import shared_copies
from cellwright.core.artifacts.consistent_copy import copy_whole
from cellwright.core.artifacts.file_group import FileGroup
from cellwright.core.artifacts.object_stores import Gateway, StoredObject
from cellwright.core.artifacts.registry import Artifacts, place_of
from cellwright.core.artifacts.web_addresses import WebFile
from cellwright.core.inputs.data_classes import DataClassGuard
from cellwright.core.inputs.import_plan import Transfer
from cellwright.core.inputs.secret_files import SecretFiles, Source
from cellwright.core.jobs.jobs import Job
from cellwright.core.journal import Journal
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.core.project.changes import ProjectChanges
from cellwright.core.project.guarded_files import GuardedFiles
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.policy.rules import DataClass
from cellwright.store.artifacts import Artifact
from cellwright.store.contents import Content
from cellwright.text import size

READ_ONLY = 0o444


async def with_progress(
    chunks: AsyncIterable[bytes], job: Job, what: str, total: int
) -> AsyncGenerator[bytes, None]:
    done = 0
    async for chunk in chunks:
        done += len(chunk)
        job.set_phase(f"{what}: {size(done)} of {size(total)}")
        yield chunk


@dataclass(eq=False)
class ImportBatch:
    """The copying of one run's inputs. Closing it places the last, and syncs them all."""

    job: Job
    journal: Journal
    root: Root
    artifacts: Artifacts
    machine: MachineLifecycle
    changes: ProjectChanges
    data_classes: DataClassGuard
    secret_files: SecretFiles

    def __post_init__(self) -> None:
        assert self.job.caller
        self.caller = self.job.caller
        self.manifest, self._store = self.journal.manifest, self.journal.store
        allowed = self.secret_files.grants.for_launch(self.caller, self.manifest)
        self._originals = GuardedFiles(self.root, allowed)
        self._gateway = Gateway()
        self._syncing: list[asyncio.Task[None]] = []
        is_here = self.machine.location == str(self.machine.folder.top)
        self._is_local = is_here and not self.machine.remote
        self.group = FileGroup(self._store, self.machine.folder)

    async def aclose(self) -> None:
        try:
            await self.group.aclose()
        finally:
            self.secret_files.mask()
            await self._gateway.aclose()
            await asyncio.gather(*self._syncing)

    def _sync_soon(self, content: Content) -> None:
        """Syncs a large file while it is being placed, and a small one with the next group."""
        if content.size > len(content.head) and all(task.done() for task in self._syncing[-1:]):
            work = asyncio.to_thread(self._store.contents.sync, [content.sha256])
            self._syncing.append(asyncio.create_task(work))
        else:
            self.group.unsynced_contents.append(content.sha256)

    async def accept(self, data_class: DataClass) -> None:
        await self.data_classes.require_fit(self.caller, data_class)
        self.data_classes.raise_to(data_class)

    async def bring(self, transfer: Transfer) -> tuple[Artifact, Source, Entry]:
        """Registers a file, and places it with its group.

        Returns the version, the source as read, and the copy.
        """
        path = await self.machine.files.locate(transfer.path)
        await self.group.make_room_for(path)
        source, data_class = transfer.source, transfer.data_class(self.caller, self.artifacts)
        if isinstance(source, Artifact):
            await self.accept(data_class)
            content = Content(source.sha256, source.size)
            return source, source, await self._place(source, content, path, source)
        await self.data_classes.require_fit(self.caller, data_class)
        if isinstance(source, WebFile):
            assert source.content
            content = source.content
        else:
            content, source = await self._copy(source, transfer.name)
        artifact = await self._record(transfer, content, path, data_class)
        return artifact, source, await self._place(artifact, content, path, source)

    async def _copy(
        self, source: Entry | StoredObject, name: str
    ) -> tuple[Content, Entry | StoredObject]:
        async def read() -> AsyncGenerator[bytes, None]:
            what = f"registering {name}"
            if isinstance(source, Entry):
                chunks = self._originals.read(name)
            else:
                chunks = self._gateway.read(source)
            async with aclosing(chunks):
                async for chunk in with_progress(chunks, self.job, what, source.size):
                    yield chunk

        if isinstance(source, Entry):
            return await copy_whole(self._store, self.root, name, read)
        async with aclosing(read()) as chunks:
            content = await self._store.contents.put(chunks)
        if source.sha256 not in (None, content.sha256):
            raise Refusal(
                "invalid_input",
                f"{source.uri} has the SHA-256 {content.sha256}, and not the one given. "
                "Check the key, or leave the hash out.",
            )
        return content, source

    async def _record(
        self, transfer: Transfer, content: Content, path: str, data_class: DataClass
    ) -> Artifact:
        manifest, artifacts, name = self.manifest, self.artifacts, transfer.name
        self._sync_soon(content)
        data_class = artifacts.at_least(manifest.subject, data_class, content.sha256)
        is_file = isinstance(transfer.source, Entry)
        if is_file and manifest.team_root and not self.root.own.find(name):
            # The team's files are the operator's, who may know these bytes by another name.
            data_class = artifacts.at_least(OPERATOR, data_class, content.sha256)
        await self.accept(data_class)
        with self._store.transaction(durable=False):
            artifacts.mark(manifest.subject, place_of(self.caller, name), data_class)
            return artifacts.record(
                manifest, manifest.name, path, content, "input", data_class, name
            )

    async def _place(
        self, artifact: Artifact, content: Content, path: str, source: object
    ) -> Entry:
        manifest, mode = self.manifest, READ_ONLY
        if manifest.in_place or manifest.returns_to_project or manifest.one_shot:
            # The copy stands for one of the project's files, which code may change.
            mode = 0o644 | (source.mode & 0o111 if isinstance(source, Entry) else 0)
        if manifest.in_place:
            await self.changes.keep(self.job, path)
        is_read_only, mode = mode == READ_ONLY, mode & ((artifact.private_mode or 0o777) | 0o200)
        if is_read_only and (shared := await self._share(artifact, content, path, mode)):
            return shared
        async with aclosing(self._store.contents.read_again(content, artifact.uri)) as chunks:
            shown = with_progress(chunks, self.job, f"copying {path}", artifact.size)
            if not self._is_local:
                return await self.machine.files.write(path, shown, mode)
            return await self.group.stage(path, shown, mode, self.machine.folder.find(path))

    async def _share(
        self, artifact: Artifact, content: Content, path: str, mode: int
    ) -> Entry | None:
        if artifact.size < shared_copies.LEAST_BYTES or not self._is_local:
            return None
        if not content.is_new:
            self.job.set_phase(f"checking {path}")
            async for _ in self.artifacts.read(artifact):
                pass
        # A link has the mode of the registry's one file, which lets everyone read.
        may_link = mode == READ_ONLY and await self.changes.is_watched(self.caller)
        stored = self.artifacts.content(artifact)
        return await asyncio.to_thread(
            shared_copies.share, stored, self.machine.folder, path, mode, may_link
        )
