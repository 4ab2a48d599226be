"""Inputs: registered versions of files, copied into the workspace's folder."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.folder import Entry, is_hidden
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.runtimes.seams import Files
from cellwright.store.artifacts import Artifact
from cellwright.store.records import Input
from cellwright.text import count, size, some
from cellwright.workspaces.artifacts.custody import Custody
from cellwright.workspaces.artifacts.intake import Intake, with_progress
from cellwright.workspaces.artifacts.registry import Artifacts
from cellwright.workspaces.caller import Caller
from cellwright.workspaces.input_plan import Plan, Transfer
from cellwright.workspaces.jobs import Job
from cellwright.workspaces.journal import Journal
from cellwright.workspaces.permissions import is_granted
from cellwright.workspaces.roots import Root

_READ_ONLY = 0o444


class Inputs:
    def __init__(
        self,
        journal: Journal,
        root: Root,
        files: Callable[[], Files],
        artifacts: Artifacts,
        custody: Custody,
    ) -> None:
        self._journal = journal
        self._root = root
        self._files = files
        self._artifacts = artifacts
        self._custody = custody
        self._restoring = asyncio.Lock()
        self.by_path = {record.path: record for record in journal.store.inputs(journal.id)}

    def _version_of(self, known: Input) -> Artifact | None:
        rows = self._journal.store.artifacts
        return rows.get(self._journal.manifest.subject, known.uri) if known.uri else None

    async def versions(self) -> dict[str, Artifact]:
        """By path. One from before the registry is left out if its bytes are nowhere now."""
        for known in [known for known in self.by_path.values() if not known.uri]:
            await self._register_late(known)
        found = {path: self._version_of(known) for path, known in self.by_path.items()}
        return {path: artifact for path, artifact in found.items() if artifact}

    async def _register_late(self, known: Input) -> None:
        manifest = self._journal.manifest
        for files, path in ((FolderFiles(self._root), known.source), (self._files(), known.path)):
            with _unless_the_machine_fails():
                content = await self._artifacts.take_in(files.read(path))
                if content.sha256 == known.sha256:
                    data_class = manifest.data_class or "internal"
                    artifact = self._artifacts.record(
                        manifest,
                        manifest.name,
                        known.path,
                        content,
                        "input",
                        data_class,
                        known.source,
                    )
                    self._save(replace(known, uri=artifact.uri))
                    return
                self._artifacts.discard_unrecorded([content])

    def _save(self, record: Input) -> None:
        with self._journal.store.transaction(durable=False):
            self._journal.store.save_input(self._journal.id, record)
        self.by_path[record.path] = record

    async def check(self, plan: Plan) -> None:
        """Refuse a plan that would leave the folder or replace the workspace's own work."""
        for transfer in plan.transfers:
            if await self._would_replace_work(transfer):
                raise Refusal(
                    "invalid_input",
                    f"The workspace has its own {transfer.path}. Remove that first, or import "
                    "under another path.",
                )

    async def _would_replace_work(self, transfer: Transfer) -> bool:
        present = await self._files().find(transfer.path)
        return bool(present and not self.is_our_copy(present) and not self._is_in_place(transfer))

    def is_our_copy(self, present: Entry | None) -> bool:
        known = self.by_path.get(present.path) if present else None
        return bool(present and known and known.copy_signature == present.signature)

    def _is_in_place(self, transfer: Transfer) -> bool:
        # A team's file shows under the root too, but is not there for the kernel.
        present = self._journal.manifest.in_place and self._root.own.find(transfer.path)
        return bool(present and present.path == transfer.name)

    def _intake(self, job: Job) -> "aclosing[Intake]":
        return aclosing(Intake(self._journal, self._root, self._artifacts, self._custody, job))

    async def carry_out(self, plan: Plan, job: Job) -> None:
        # Again, as the folder may have changed while the job was queued.
        await self.check(plan)
        async with self._intake(job) as intake:
            taken = [await self._take(transfer, intake) for transfer in plan.transfers]
        if taken:
            job.run.notes.append(f"Inputs: {_listed(taken)}.")
        if plan.skipped:
            job.run.notes.append(
                f"Hidden files and links are taken in only by name, so not {some(plan.skipped, 4)}."
            )

    def _visible_file(self, path: str) -> Entry | None:
        if path.startswith(("/", "..")) or is_hidden(path):
            return None
        entry = self._root.find(path)
        return entry if entry and not is_hidden(entry.path) else None

    async def restore(self, job: Job) -> None:
        """Copy the inputs again if the folder is a new one, as after expiry."""
        manifest = self._journal.manifest
        async with self._restoring:
            if manifest.inputs_missing:
                async with self._intake(job) as intake:
                    await self._restore(job, intake)
                manifest.inputs_missing = False

    async def _restore(self, job: Job, intake: Intake) -> None:
        manifest = self._journal.manifest
        for known in list(self.by_path.values()):
            if not manifest.in_place and self.is_our_copy(await self._files().find(known.path)):
                continue
            source = self._source_now(known)
            if source is None:
                where = "under the root" if known.from_root else "in the registry"
                job.run.notes.append(f"The input {known.source} is no longer {where}.")
                self.forget(known.path)
                continue
            transfer = Transfer(source, known.path)
            if await self._would_replace_work(transfer):
                job.run.notes.append(f"{known.path} is left as it is, and is no longer an input.")
                self.forget(known.path)
            elif (await self._take(transfer, intake)).sha256 != known.sha256:
                job.run.notes.append(f"The input {known.source} has changed since it was used.")

    def _source_now(self, known: Input) -> Entry | Artifact | None:
        if not known.from_root:
            return self._version_of(known)
        with suppress(Refusal):
            source = self._root.find(known.source)
            return source if source and source.kind == "file" else None
        return None

    async def _take(self, transfer: Transfer, intake: Intake) -> Artifact:
        source, is_in_place = transfer.source, self._is_in_place(transfer)
        path = transfer.name if is_in_place else await self._files().locate(transfer.path)
        artifact, content = await intake.register(transfer, path)
        if is_in_place and isinstance(source, Entry):
            copy = source
        else:
            async with aclosing(content):
                chunks = with_progress(content, intake.job, f"copying {path}", artifact.size)
                # `cellwright run` brings an input that its cells change back into the project.
                mode = 0o644 if self._journal.manifest.one_shot else _READ_ONLY
                copy = await self._files().write(path, chunks, mode)
        record = Input(
            copy.path,
            transfer.name,
            source.signature if isinstance(source, Entry) else "",
            artifact.sha256,
            copy.size,
            copy.signature,
            artifact.uri,
            from_root=isinstance(source, Entry),
        )
        facts = {"uri": artifact.uri, "path": copy.path, "sha256": record.sha256, "size": copy.size}
        with self._journal.store.transaction(durable=False):
            self._save(record)
            self._journal.record(intake.job.run.actor, "input.added", **facts)
        listed = intake.job.run.facts.setdefault("artifacts", [])
        if len(listed) < limits.REPLY_ARTIFACTS:
            listed.append({**facts, "data_class": artifact.data_class})
        return replace(artifact, path=copy.path)

    def can_be_taken_again(self, present: Entry) -> bool:
        if not self.is_our_copy(present):
            return False
        known = self.by_path[present.path]
        source = self._source_now(known)
        if isinstance(source, Entry):
            return source.signature == known.source_signature
        return source is not None

    def note_move(self, copy: Entry) -> None:
        self._save(replace(self.by_path[copy.path], copy_signature=copy.signature))

    def require_changeable(self, path: str) -> None:
        if path in self.by_path and not self._journal.manifest.in_place:
            raise Refusal("denied", f"{path} is an input, and read-only. Write another file.")

    def forget(self, path: str) -> None:
        if self.by_path.pop(path, None):
            with self._journal.store.transaction():
                self._journal.store.remove_input(self._journal.id, path)

    async def explain_lookups(self, job: Job) -> None:
        """Says where the job's code would have found more in the project."""
        if hint := await self.import_hint(job.caller, *sorted(job.missed)):
            job.run.notes.append(hint)

    async def import_hint(self, caller: Caller | None, *paths: str) -> str | None:
        """How to get the first of these that is under the root but not in the workspace."""
        for path in paths:
            with suppress(Refusal):
                if path in self.by_path and self._journal.manifest.inputs_missing:
                    return f"{path} is an input, and is copied in again by the next run."
                known = self.by_path.get(path)
                if known and not known.from_root and not await self._files().find(path):
                    return (
                        f"The input {path} was removed. "
                        f'import_artifact(source="{known.uri}", path="{path}") brings it back.'
                    )
                if _may_take(caller, self._visible_file(path)) and not await self._files().find(
                    path
                ):
                    return (
                        f"{path} is under the root, but is not an input of this workspace. "
                        f'Call import_artifact(source="{path}"), then try again.'
                    )
        return None


def _may_take(caller: Caller | None, file: Entry | None) -> bool:
    """Anyone else would only learn from a hint that the file is there."""
    if not (caller and file and is_granted(caller.policy, "artifact.import")):
        return False
    return caller.root.find(file.path) is not None


@contextmanager
def _unless_the_machine_fails() -> Iterator[None]:
    """A file that has gone is no failure, but a machine that has is."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code in ("runtime_unavailable", "runtime_lost", "needs_sign_in"):
            raise


def _listed(inputs: Sequence[Artifact]) -> str:
    names = []
    for one in inputs:
        facts = [size(one.size), *[one.data_class] * (one.data_class != "internal")]
        facts += ["unsafe to load: a pickle can run any code"] * bool(one.pickle)
        names.append(f"{one.path} ({', '.join(facts)})")
    total = f"; {count(len(inputs), 'file')} in all" if len(inputs) > 5 else ""
    return some(names, 5) + total
