"""Inputs: files under the root that are copied into the workspace's folder."""

import asyncio
import hashlib
import posixpath
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder, is_hidden
from cellwright.notebook.scan import named_paths
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.runtimes.seams import Files
from cellwright.store.records import Input
from cellwright.text import count, size, some
from cellwright.workspaces.jobs import Job
from cellwright.workspaces.journal import Journal
from cellwright.workspaces.permissions import Need

_READ_ONLY = 0o444


@dataclass(frozen=True)
class Transfer:
    source: Entry
    path: str
    automatic: bool = False


@dataclass(frozen=True)
class Plan:
    transfers: list[Transfer]
    skipped: list[str]

    @property
    def bytes(self) -> int:
        return sum(transfer.source.size for transfer in self.transfers)

    def needs(self, in_place: bool) -> list[Need]:
        sources = tuple(transfer.source.path for transfer in self.transfers)
        shown = {"files": sources, "to": [transfer.path for transfer in self.transfers]}
        needs = [Need("artifact.import", some(sources), shown, sources)] * bool(sources)
        # In place, a copy under another name is a new file in the project.
        copies = tuple(t.path for t in self.transfers if in_place and t.path != t.source.path)
        return needs + [Need("file.write", some(copies), shown, copies)] * bool(copies)


def plan_import(root: Folder, sources: Sequence[str], path: str | None = None) -> Plan:
    """Check every source before anything is copied."""
    plan = Plan([], [])
    for source in sources:
        if source.startswith("artifact://"):
            raise Refusal(
                "not_found",
                "This version has no artifact registry. Name a file or folder under the root.",
            )
        entry = root.find(source)
        if entry is None:
            raise Refusal(
                "not_found",
                f"There is no {source} under the root. list_files(project=true) shows what is.",
            )
        if entry.kind == "special":
            raise Refusal("invalid_input", f"{source} is not a regular file. Name one.")
        # A link keeps the name that the caller knows it by.
        named = posixpath.relpath(posixpath.join(root.top, source), root.top)
        target = path or (entry.path if named.startswith("..") else named)
        if entry.kind == "file" and posixpath.basename(target) in ("", "."):
            target = posixpath.join(target, posixpath.basename(named))
        for file in _files_in(root, entry, plan.skipped):
            inner = posixpath.relpath(file.path, entry.path)
            plan.transfers.append(Transfer(file, posixpath.normpath(posixpath.join(target, inner))))
    return plan


def _files_in(root: Folder, top: Entry, skipped: list[str]) -> Iterator[Entry]:
    pending = [top]
    while pending:
        entry = pending.pop()
        if entry.kind == "file":
            yield entry
            continue
        for child in reversed(root.entries(entry.path)):
            if child.kind in ("link", "special") or is_hidden(posixpath.basename(child.path)):
                skipped.append(child.path)
            else:
                pending.append(child)


class Inputs:
    def __init__(self, journal: Journal, root: Folder, files: Callable[[], Files]) -> None:
        self._journal = journal
        self._root = root
        self._files = files
        self._restoring = asyncio.Lock()
        self.by_path = {record.path: record for record in journal.store.inputs(journal.id)}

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
        in_place = self._journal.manifest.in_place
        return in_place and self._root.locate(transfer.path) == transfer.source.path

    async def carry_out(self, plan: Plan, job: Job) -> None:
        # Again, as the folder may have changed while the job was queued.
        await self.check(plan)
        taken = [await self._take(transfer, job) for transfer in plan.transfers]
        if taken:
            job.run.notes.append(f"Inputs: {_listed(taken)}.")
        if plan.skipped:
            job.run.notes.append(
                f"Hidden files and links are taken in only by name, so not {some(plan.skipped, 4)}."
            )

    async def take_named(
        self, sources: Iterable[str], job: Job, may_take: Callable[[Entry], bool]
    ) -> None:
        """Take in the files under the root that these cells name, and keep those current."""
        manifest = self._journal.manifest
        if manifest.in_place:
            return
        literals = dict.fromkeys(path for source in sources for path in named_paths(source))
        taken = []
        for literal in literals:
            path = posixpath.normpath(posixpath.join(manifest.start_folder, literal))
            with _unless_the_machine_fails():
                known = self.by_path.get(path)
                source = self._root.find(known.source) if known else self._visible_file(path)
                if source is None or source.kind != "file" or not (known or may_take(source)):
                    continue
                present = await self._files().find(path)
                changed = known is not None and known.source_signature != source.signature
                if known and changed and not known.automatic:
                    job.run.notes.append(
                        f"{known.source} has changed under the root, and the workspace has the "
                        "earlier copy. import_artifact takes the new one."
                    )
                elif (present is None or (changed and self.is_our_copy(present))) and (
                    not changed or may_take(source)
                ):
                    automatic = known is None or known.automatic
                    taken.append(await self._take(Transfer(source, path, automatic), job))
        if taken:
            job.run.notes.append(f"Taken in from the root, as the code names it: {_listed(taken)}.")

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
                await self._restore(job)
                manifest.inputs_missing = False

    async def _restore(self, job: Job) -> None:
        manifest = self._journal.manifest
        for known in list(self.by_path.values()):
            if not manifest.in_place and self.is_our_copy(await self._files().find(known.path)):
                continue
            source = None
            with suppress(Refusal):
                source = self._root.find(known.source)
            if source is None or source.kind != "file":
                job.run.notes.append(f"The input {known.source} is no longer under the root.")
                self.forget(known.path)
                continue
            transfer = Transfer(source, known.path, known.automatic)
            if await self._would_replace_work(transfer):
                job.run.notes.append(f"{known.path} is left as it is, and is no longer an input.")
                self.forget(known.path)
            elif (await self._take(transfer, job)).sha256 != known.sha256:
                job.run.notes.append(f"The input {known.source} has changed since it was used.")

    async def _take(self, transfer: Transfer, job: Job) -> Input:
        source, digest = transfer.source, hashlib.sha256()

        async def content() -> AsyncIterator[bytes]:
            done = 0
            async for chunk in FolderFiles(self._root).read(source.path):
                await asyncio.to_thread(digest.update, chunk)
                done += len(chunk)
                job.set_phase(f"copying {source.path}: {size(done)} of {size(source.size)}")
                yield chunk

        if self._is_in_place(transfer):
            copy = source
            async for _ in content():
                pass
        else:
            path = await self._files().locate(transfer.path)
            mode = 0o644 if transfer.automatic else _READ_ONLY
            copy = await self._files().write(path, content(), mode)
        record = Input(
            copy.path,
            source.path,
            source.signature,
            digest.hexdigest(),
            copy.size,
            transfer.automatic,
            copy.signature,
        )
        with self._journal.store.transaction(durable=False):
            self._journal.store.save_input(self._journal.id, record)
            self._journal.record(
                job.run.actor, "input.added", path=copy.path, sha256=record.sha256, size=copy.size
            )
        self.by_path[record.path] = record
        return record

    def can_be_taken_again(self, present: Entry) -> bool:
        if not self.is_our_copy(present):
            return False
        known = self.by_path[present.path]
        with suppress(Refusal):
            source = self._root.find(known.source)
            return source is not None and source.signature == known.source_signature
        return False

    def note_move(self, copy: Entry) -> None:
        record = replace(self.by_path[copy.path], copy_signature=copy.signature)
        with self._journal.store.transaction(durable=False):
            self._journal.store.save_input(self._journal.id, record)
        self.by_path[copy.path] = record

    def require_changeable(self, path: str) -> None:
        known = self.by_path.get(path)
        if known and not known.automatic:
            raise Refusal("denied", f"{path} is an input, and read-only. Write another file.")

    def forget(self, path: str) -> None:
        if self.by_path.pop(path, None):
            with self._journal.store.transaction():
                self._journal.store.remove_input(self._journal.id, path)

    async def import_hint(self, *paths: str) -> str | None:
        """How to get the first of these that is under the root but not in the workspace."""
        for path in paths:
            with suppress(Refusal):
                if path in self.by_path and self._journal.manifest.inputs_missing:
                    return f"{path} is an input, and is copied in again by the next run."
                if self._visible_file(path) and not await self._files().find(path):
                    return (
                        f"{path} is under the root, but is not an input of this workspace. "
                        f'Call import_artifact(source="{path}"), then try again.'
                    )
        return None


@contextmanager
def _unless_the_machine_fails() -> Iterator[None]:
    """Most literals are no paths at all, and none may fail the cell."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code in ("runtime_unavailable", "runtime_lost", "needs_sign_in"):
            raise


def _listed(inputs: Sequence[Input]) -> str:
    names = [f"{record.path} ({size(record.size)})" for record in inputs]
    total = f"; {count(len(inputs), 'file')} in all" if len(inputs) > 5 else ""
    return some(names, 5) + total
