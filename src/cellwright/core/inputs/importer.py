"""Imports inputs: checks a plan, copies its files in, and puts them back in a new folder."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import Permissions
from cellwright.core.access.project_root import Root
from cellwright.core.artifacts.consistent_copy import copy_whole, find_original, version_of
from cellwright.core.artifacts.file_group import in_groups
from cellwright.core.artifacts.inputs import Inputs
from cellwright.core.artifacts.registry import Artifacts
from cellwright.core.artifacts.web_addresses import WebFile
from cellwright.core.budgets.enforcer import BudgetEnforcer
from cellwright.core.inputs.data_classes import DataClassGuard
from cellwright.core.inputs.downloads import Downloads
from cellwright.core.inputs.import_batch import READ_ONLY, ImportBatch
from cellwright.core.inputs.import_plan import ImportPlan, Transfer
from cellwright.core.inputs.secret_files import ONLY_BY_NAME, SecretFiles
from cellwright.core.jobs.jobs import Job
from cellwright.core.journal import Journal
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.core.project.changes import ProjectChanges
from cellwright.core.project.guarded_files import GuardedFiles
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.guest.file_signatures import SHARED_MODE
from cellwright.runtimes.api.launch import FilePolicy
from cellwright.runtimes.api.machine import Machine
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.artifacts import Artifact
from cellwright.store.contents import Content
from cellwright.store.records import Input
from cellwright.text import count, size, some

_ABOUT_THE_MACHINE = ("runtime_unavailable", "runtime_lost", "needs_sign_in")


@dataclass(eq=False)
class InputImporter:
    """Brings files from the project, the registry, an object store or the web into a workspace."""

    journal: Journal
    root: Root
    inputs: Inputs
    artifacts: Artifacts
    machine: MachineLifecycle
    permissions: Permissions
    budget: BudgetEnforcer
    data_classes: DataClassGuard
    secret_files: SecretFiles
    changes: ProjectChanges
    downloads: Downloads

    def __post_init__(self) -> None:
        self.manifest = self.journal.manifest
        self._may_have_shared = True
        # In the project: for each path, the version of the file that was last registered.
        self._present: dict[str, tuple[str, Artifact]] = {}

    async def versions(self) -> dict[str, Artifact]:
        """Each input's current version, by path. One whose bytes are nowhere is left out."""
        found: dict[str, Artifact] = {}
        copied: list[tuple[str, Content, Entry]] = []
        for known in list(self.inputs.by_path.values()):
            try:
                if self.manifest.in_place:
                    artifact = await self._present_version(known, copied)
                elif known.uri:
                    artifact = self.inputs.registered(known)
                else:
                    artifact = await self._register(known)
            except Refusal as refusal:
                if refusal.code in _ABOUT_THE_MACHINE:
                    raise
            else:
                found |= {known.path: artifact} if artifact else {}
        if copied:
            await self.artifacts.sync(content for _, content, _ in copied)
            made = await in_groups(self.journal.store, copied, lambda one: self._record(*one))
            for (path, _, entry), artifact in zip(copied, made, strict=True):
                found[path], self._present[path] = artifact, (version_of(entry), artifact)
        return found

    async def _present_version(
        self, known: Input, copied: list[tuple[str, Content, Entry]]
    ) -> Artifact | None:
        """The version of a project's file. One that has none yet is stored, and joins `copied`."""
        manifest, path = self.manifest, known.path
        if (entry := find_original(self.root, path)) is None:
            return None
        if self.inputs.is_our_copy(entry) and (imported := self.inputs.registered(known)):
            return imported
        if path in self._present and self._present[path][0] == version_of(entry):
            return self._present[path][1]
        granted = self.secret_files.grants.granted(manifest.subject, manifest.root, manifest.id)
        files = GuardedFiles(self.root, FilePolicy(secrets=frozenset(granted.get("secret", ()))))
        copy = await copy_whole(self.journal.store, self.root, path, lambda: files.read(path))
        copied.append((path, *copy))
        return None

    def _record(self, path: str, content: Content, original: Entry) -> Artifact:
        manifest, artifacts = self.manifest, self.artifacts
        stated = manifest.data_class or "internal"
        data_class = artifacts.at_least(manifest.subject, stated, content.sha256)
        return artifacts.record(
            manifest, manifest.name, path, content, "input", data_class, original.path
        )

    async def _register(self, known: Input) -> Artifact | None:
        """Registers an input that has a hash and no version, from wherever its bytes still are."""
        manifest, project = self.manifest, FolderFiles(self.root)
        for files, path in ((project, known.source), (self.machine.files, known.path)):
            if not await files.find(path):
                continue
            content = await self.artifacts.store_content(files.read(path))
            if content.sha256 == known.sha256:
                data_class = manifest.data_class or "internal"
                artifact = self.artifacts.record(
                    manifest, manifest.name, known.path, content, "input", data_class, known.source
                )
                self.inputs.save(replace(known, uri=artifact.uri))
                return artifact
            self.artifacts.discard_unrecorded([content])
        return None

    async def admit(
        self, caller: Caller, plan: ImportPlan, moving_to: tuple[Machine, str] | None = None
    ) -> None:
        """Runs all checks but the grant's, which is counted with the call's other needs."""
        in_place = self.manifest.in_place and not moving_to
        copies = [t for t in plan.transfers if not (in_place and self._is_in_place(t))]
        if plan.data_class or moving_to:
            await self.data_classes.require_fit(caller, plan.data_class, moving_to)
        await self.budget.require_disk(caller, sum(t.source.size for t in copies))
        for need in plan.needs(in_place):
            self.permissions.require_in_scope(caller, self.manifest, need)
        for transfer in copies if in_place else ():
            self.changes.require_changeable(caller, self.root.locate(transfer.path))
        self.secret_files.require_allowed(caller, (t.source for t in plan.transfers))

    async def download(
        self, plan: ImportPlan, job: Job, moving_to: tuple[Machine, str] | None = None
    ) -> None:
        """Downloads the plan's URLs. It needs no machine, so none is paid for meanwhile."""
        assert job.caller
        if not plan.has_downloads:
            return
        machine = moving_to[0] if moving_to else self.machine.current
        async with self.downloads.of(plan, job, is_local=not machine.remote) as download:
            if plan.repositories:
                await download.list_repositories()
                await self.admit(job.caller, plan.classify(job.caller, self.artifacts), moving_to)
            if not moving_to:
                await self.check(plan)
            await download.fetch()
        await self.admit(job.caller, plan, moving_to)

    async def check(self, plan: ImportPlan) -> None:
        """Refuse a plan that would leave the folder or replace the workspace's own work.

        A source whose bytes the project has at that path becomes that file, and is only marked.
        """
        owner = "The project has" if self.manifest.in_place else "The workspace has its own"
        for number, transfer in enumerate(plan.transfers):
            if same := await self._same_in_project(transfer):
                plan.transfers[number] = Transfer(same, same.path)
            elif await self.would_replace_work(transfer) and not self._may_be_same(transfer):
                raise Refusal(
                    "invalid_input",
                    f"{owner} {transfer.path}. Remove that first, or import under another path.",
                )

    async def _same_in_project(self, transfer: Transfer) -> Entry | None:
        source = (
            transfer.source.content if isinstance(transfer.source, WebFile) else transfer.source
        )
        if not (self.manifest.in_place and isinstance(source, Artifact | Content)):
            return None
        present = self.root.own.find(transfer.path)
        if not (present and present.kind == "file" and present.size == source.size):
            return None
        found = await asyncio.to_thread(self.root.sha256, present.path)
        return present if found == source.sha256 else None

    def _may_be_same(self, transfer: Transfer) -> bool:
        """Whether only its download can tell if the project has these very bytes."""
        source = transfer.source
        return self.manifest.in_place and isinstance(source, WebFile) and not source.content

    async def would_replace_work(self, transfer: Transfer) -> bool:
        present = await self.machine.files.find(transfer.path)
        return bool(
            present and not self.inputs.is_our_copy(present) and not self._is_in_place(transfer)
        )

    def _is_in_place(self, transfer: Transfer) -> bool:
        # A team's file shows under the root too, but is not there for the kernel.
        present = self.manifest.in_place and self.root.own.find(transfer.path)
        return bool(present and present.path == transfer.name)

    def batch(self, job: Job) -> "aclosing[ImportBatch]":
        parts = self.journal, self.root, self.artifacts, self.machine, self.changes
        return aclosing(ImportBatch(job, *parts, self.data_classes, self.secret_files))

    async def carry_out(self, plan: ImportPlan, job: Job) -> None:
        if not (plan.transfers or plan.followed):
            return
        # Again, as the folder may have changed while the job was queued.
        await self.check(plan)
        async with self.inputs.lock:
            async with self.batch(job) as batch:
                taken = [await self.take(transfer, batch) for transfer in plan.transfers]
            self._follow(plan)
        notes = {
            "Inputs:": described([artifact for artifact in taken if artifact]),
            "In the project already, so only marked as inputs:": some(
                [t.path for t, artifact in zip(plan.transfers, taken, strict=True) if not artifact]
            ),
        }
        if not self.manifest.in_place:
            notes["Hidden files and links are imported only by name, so not"] = some(
                plan.skipped, 4
            )
        notes[ONLY_BY_NAME] = some(plan.secret, 4)
        job.run.notes += [f"{words} {names}." for words, names in notes.items() if names]

    def _follow(self, plan: ImportPlan) -> None:
        manifest, paths = self.manifest, {transfer.path for transfer in plan.transfers}
        earlier = [(target, source) for target, source in manifest.followed if target not in paths]
        with self.journal.transaction(durable=False):
            manifest.followed = list(dict.fromkeys([*earlier, *plan.followed]))
            manifest.unfollowed = [path for path in manifest.unfollowed if path not in paths]

    async def restore(self, job: Job) -> None:
        """Copy the inputs again if the folder is a new one, as after expiry."""
        async with self.inputs.lock:
            if self.manifest.inputs_missing:
                async with self.batch(job) as batch:
                    for known in list(self.inputs.by_path.values()):
                        await self._restore(known, batch)
                self.manifest.inputs_missing = False
            await self._stop_sharing_unless_watched(job)

    async def _restore(self, known: Input, batch: ImportBatch) -> None:
        notes, in_place = batch.job.run.notes, self.manifest.in_place
        present = await self.machine.files.find(known.path)
        if self.inputs.is_our_copy(present) or (in_place and known.source == known.path):
            return
        if present:
            if not known.is_carried:
                notes.append(f"{known.path} is left as it is, and is no longer an input.")
            self.inputs.forget(known.path)
            return
        source = self.inputs.source_now(known)
        if source is None and (in_place or not known.from_root):
            where = "under the root" if known.from_root else "in the registry"
            notes.append(f"The input {known.source} is no longer {where}.")
            self.inputs.forget(known.path)
            return
        is_current = not isinstance(source, Entry) or (
            in_place or not known.sha256 or await self.inputs.matches_original(known, source)
        )
        if source and is_current and self.secret_files.is_allowed(batch.caller, source):
            try:
                await self.take(Transfer(source, known.path), batch, known.is_carried)
            except Refusal as refusal:
                # A protected path would otherwise fail every later run.
                if not (in_place and refusal.code == "denied"):
                    raise
                notes.append(f"The input {known.source} is left out. {refusal.message}")
                self.inputs.forget(known.path)
        else:
            # Another version is a new import, which originals.py makes under the caller's grant.
            self.inputs.save(replace(known, copy_signature=""))

    async def _stop_sharing_unless_watched(self, job: Job) -> None:
        """Copies hard-linked inputs if there is no watcher to keep code from writing to them."""
        assert job.caller
        if not self.inputs.by_path or self.manifest.in_place or self.machine.remote:
            return
        is_watched, files = await self.changes.is_watched(job.caller), self.machine.files
        for path in list(self.inputs.by_path) if self._may_have_shared and not is_watched else ():
            with suppress(Refusal):
                if (copy := await files.find(path)) and copy.mode == SHARED_MODE:
                    async with aclosing(files.read(path)) as content:
                        self.inputs.note_move(await files.write(path, content, READ_ONLY))
        self._may_have_shared = is_watched

    async def take(
        self, transfer: Transfer, batch: ImportBatch, is_carried: bool = False
    ) -> Artifact | None:
        """Imports one file, and records it. Returns None if a project's file is only marked."""
        source, run = transfer.source, batch.job.run
        if isinstance(source, Entry) and self._is_in_place(transfer):
            await batch.accept(transfer.data_class(batch.caller, self.artifacts))
            artifact, source = None, self.root.find(source.path) or source
            copy, sha256 = source, await asyncio.to_thread(self.root.sha256, source.path)
        else:
            artifact, source, copy = await batch.bring(transfer)
            sha256 = artifact.sha256
        record = Input(
            copy.path,
            transfer.name,
            version_of(source) if isinstance(source, Entry) else "",
            sha256,
            copy.size,
            copy.signature,
            artifact.uri if artifact else None,
            from_root=isinstance(source, Entry),
            is_carried=is_carried,
        )
        facts = {"uri": record.uri, "path": copy.path, "sha256": record.sha256, "size": copy.size}
        facts |= {"source": source.uri} if isinstance(source, WebFile) else {}

        def record_input() -> None:
            self.inputs.save(record)
            self.journal.record(run.actor, "input.added", **facts)
            listed = run.facts.setdefault("artifacts", []) if artifact else []
            if artifact and len(listed) < limits.REPLY_ARTIFACTS:
                listed.append({**facts, "data_class": artifact.data_class})

        batch.group.once_placed(copy.path, record_input)
        return artifact and replace(artifact, path=copy.path)


def described(inputs: Sequence[Artifact]) -> str:
    names = []
    for one in inputs:
        facts = [size(one.size)] + ([] if one.data_class == "internal" else [one.data_class])
        facts += ["unsafe to load: a pickle can run any code"] if one.pickle else []
        names.append(f"{one.path} ({', '.join(facts)})")
    total = f"; {count(len(inputs), 'file')} in all" if len(inputs) > 5 else ""
    return some(names, 5) + total
