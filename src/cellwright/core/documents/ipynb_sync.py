"""Keeps the .ipynb in step with the store, in both directions."""

import asyncio
import os
import posixpath
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from cellwright.core.access.caller import FILE
from cellwright.core.documents import git_files
from cellwright.core.documents.file_merge import FileMerge, MergedFile
from cellwright.core.documents.ipynb_reading import FileReading, check_writable, read_notebook_file
from cellwright.core.documents.ipynb_writer import Layout, NotebookWriter
from cellwright.core.documents.outside_changes import moved_to, version_of
from cellwright.core.documents.pairs.paired_scripts import PairedScripts
from cellwright.core.documents.pairs.script_access import ScriptAccess
from cellwright.core.documents.save_pace import SavePace
from cellwright.core.documents.stored_notebook import PreparedChange, StoredNotebook
from cellwright.core.journal import Journal
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX, Entry, Folder
from cellwright.guest.syncing import sync_folder
from cellwright.notebook import ipynb
from cellwright.notebook.document import Draft
from cellwright.notebook.merging import older_results
from cellwright.notebook.merging.merge import MergeBase
from cellwright.notebook.outputs import OutputChanges
from cellwright.notebook.stale_marks import bounded
from cellwright.notebook.staleness import why_stale
from cellwright.redaction import Redactor
from cellwright.store.blobs import holding_blobs
from cellwright.store.notebooks import FileState

_RETRY_SECONDS = 2
_MOST_STEPS_DURING_A_RUN = 200


@dataclass(eq=False)
class NotebookFile:
    """Writes the .ipynb soon after each change, and merges in what others have saved to it."""

    journal: Journal
    notebook: StoredNotebook
    redactor: Redactor
    folder: Folder
    path: str
    # Records another path for the notebook, unless that one is taken.
    claim: Callable[[str], bool]
    script_access: Callable[[], ScriptAccess | None]
    # A machine's browser tab is another place where the notebook is edited.
    merge_tab: Callable[[], Awaitable[None]]

    def __post_init__(self) -> None:
        self._store = self.journal.store
        self._staged_prefix = f"{STAGED_PREFIX}{self.journal.id[:8]}-"
        self._lock = asyncio.Lock()
        self._state = self._recover_state()
        self._layout: Layout = {}
        self._changed_keys: set[str] = set()
        # The outputs that the file has. Which ones an earlier daemon left unwritten is not known.
        self._written_keys = set() if self.journal.manifest.unsaved else self._present_keys()
        self._changes = 0
        self._pace = SavePace(lambda: self._changes, lambda: bool(self.notebook.running_keys))
        # The file's stale marks may be out of date, even if nothing is unsaved.
        self._must_check_marks = False
        self._has_written = False
        self._is_detached = False
        # The revision at which git replaced or removed the file. Only new work writes it again.
        self._left_to_git: int | None = None
        self._writing: asyncio.Task[None] | None = None
        self._unreadable: Refusal | None = None
        self._unreadable_signature: str | None = None
        self._write_failure: str | None = None
        self._scripts = PairedScripts(
            self.journal, self.notebook, self.script_access, self._leave_to_git
        )
        self.notebook.on_unsaved.add(self.fell_behind)
        self.notebook.on_state_changed.add(self._check_marks_soon)

    @property
    def place(self) -> tuple[Folder, str]:
        return self.folder, self.path

    @property
    def problem(self) -> str | None:
        if self._unreadable and not self._unreadable_signature:
            return f"{self.path} was changed outside, and is not read in yet. {self._unreadable}"
        if self._unreadable:
            return (
                f"{self._unreadable.message} Saving is paused until it is fixed; if it is "
                "deleted, it is written again from the store."
            )
        if fault := self._scripts.problem:
            return f"{fault} Saving is paused until it is fixed or deleted."
        return self._write_failure

    def _present_keys(self) -> set[str | None]:
        return {cell.outputs_key for cell in self.notebook.document}

    def _recover_state(self) -> FileState:
        """Clear up after a write that a crash cut short."""
        leftovers = {}
        if self.journal.manifest.unsaved:
            with suppress(Refusal):
                beside = self.folder.entries(posixpath.dirname(self.path))
                names = {posixpath.basename(entry.path): entry for entry in beside}
                leftovers = {n: e for n, e in names.items() if n.startswith(self._staged_prefix)}
        states = self._store.notebooks.file_states(self.journal.id)
        # Just after the move, the earlier file has that name.
        if states and any(one.signature == states[0].signature for one in leftovers.values()):
            try:
                with self._store.transaction():
                    self._store.notebooks.remove_file_state(self.journal.id, states[0])
            except Refusal:
                # The file has to stay for as long as the store counts it as written.
                leftovers.pop(states[0].staged_name or "", None)
            del states[0]
        for leftover in leftovers.values():
            with suppress(Refusal):
                self.folder.remove(leftover.path)
        return states[0] if states else FileState("", MergeBase())

    def require_saveable(self) -> None:
        if self._unreadable and not self._unreadable_signature:
            raise Refusal(self._unreadable.code, self._unreadable.message)
        if self._unreadable:
            raise Refusal("invalid_input", f"Nothing was changed, as {self.path} is unreadable.")
        if fault := self._scripts.problem:
            raise Refusal("invalid_input", f"Nothing was changed. {fault} Fix it, or delete it.")
        check_writable(self.folder, self.path)
        self._left_to_git = None

    async def merge_edits(self) -> None:
        self.notebook.commit_typing()
        await self.look_at_disk()
        await self.merge_tab()

    async def look_at_disk(self) -> None:
        """Merges any outside edit of the files. If there is none, it costs a few stats."""
        has_changed = self._signature() != self._state.signature
        if has_changed or self._unreadable or self._scripts.have_news:
            async with self._lock:
                await self._read_pair()
        if self.journal.manifest.unsaved or self._scripts.are_behind:
            self._write_soon()

    def detach(self) -> None:
        """Ends all reading and writing for good. What is unsaved is left for a successor."""
        self._is_detached = True

    async def _read_pair(self) -> None:
        if self._is_detached:
            return
        await self._read_changes()
        if not self._unreadable:
            await self._scripts.read_changes()

    def _signature(self) -> str:
        try:
            return Entry.of(self.path, os.lstat(self.folder.top / self.path)).signature
        except OSError:
            return ""

    async def _read_changes(self) -> None:
        signature = self._signature()
        if signature == self._unreadable_signature:
            return
        self._unreadable = self._unreadable_signature = None
        if signature == self._state.signature:
            return
        self._layout = {}
        if not signature:
            await self._note_missing()
            return
        # The file has changed already, so a browser that is slow cannot have this refused.
        with suppress(Refusal):
            await self.notebook.catch_up()
        try:
            reading = await asyncio.to_thread(read_notebook_file, self.folder, self.path)
            with holding_blobs(self._store.database.path.parent):
                self.absorb(reading, await self.notebook.prepare(lambda: self._merge_of(reading)))
        except Refusal as refusal:
            self._unreadable = refusal
            # If the store is what failed, the same file is worth another try.
            self._unreadable_signature = (
                None if refusal.code == "runtime_unavailable" else signature
            )

    async def _note_missing(self) -> None:
        journal, manifest, last = self.journal, self.journal.manifest, self._state.signature
        beside, name = (self.folder.top / self.path).parent, posixpath.basename(self.path)
        # If the whole project has moved, the file has gone with it.
        if not ((manifest.status.is_open or manifest.unsaved) and self.folder.top.is_dir()):
            return None
        written_ns = int(last.rpartition(":")[2])
        by_git = await asyncio.to_thread(git_files.has_git_removed, beside, name, written_ns)
        if self._signature():
            # git had removed it only to write another.
            return await self._read_changes()
        can_move = not (manifest.one_shot or posixpath.isabs(manifest.notebook))
        moved = await asyncio.to_thread(moved_to, self.folder, last) if can_move else None
        with suppress(Refusal), journal.transaction():
            if moved and self.claim(moved):
                journal.record(FILE, "notebook.renamed", path=moved, was=self.path)
                self.path = moved
                return None
            self._state = FileState("", self._state.base)
            if by_git:
                self._leave_to_git()
            manifest.unsaved = not by_git
            journal.record(FILE, "notebook.missing", path=self.path, by_git=by_git)
        return None

    def _leave_to_git(self) -> None:
        self._left_to_git = self.notebook.document.header.revision
        self._has_written = False

    def _merge_of(self, reading: FileReading) -> FileMerge:
        live = self._changed_keys | self.notebook.running_keys
        ours = self._store.outputs, self._state.base, live, self._written_keys - live
        terms = FileMerge(reading.notebook, *ours)
        return terms if reading.is_from_git else terms.as_edit(self.journal, self.notebook.document)

    def absorb(
        self, reading: FileReading, prepared: PreparedChange[MergedFile], loading: bool = False
    ) -> None:
        journal, terms, merged = self.journal, prepared.result.terms, prepared.result.result
        file, is_whole = terms.file, terms.is_whole
        with self.notebook.changing(FILE, reaches_file=False, prepared=prepared) as draft:
            for key, outputs in merged.outputs.items():
                written = OutputChanges(written=dict(enumerate(outputs)))
                self._store.outputs.apply(journal.id, key, written)
            if terms.loaded is None and (is_whole or file.version):
                journal.manifest.file_origin = file.version, draft.header.revision
            if merged.replaced_outputs:
                journal.record(FILE, "notebook.outputs_changed", cells=merged.replaced_outputs)
            if merged.conflicts:
                journal.record(FILE, "notebook.conflict", cells=merged.conflicts)
            # The file lacks what its editor had not seen.
            is_behind = bool(terms.unseen or merged.outdated)
            journal.manifest.unsaved |= is_behind
            self._scripts.note_outside_save(file, is_whole)
            state = FileState(reading.signature, merged.base)
            self._store.notebooks.add_file_state(journal.id, state)
        self._state = state
        self._written_keys = (
            self._present_keys() if is_whole else {*self._written_keys, *merged.outputs}
        )
        if is_behind:
            self._written_keys = set()
            self.fell_behind(set())
        if is_whole and not loading:
            self._leave_to_git()

    def fell_behind(self, changed_keys: set[str]) -> None:
        self._changed_keys |= changed_keys
        self._changes += 1
        self._write_soon()

    def _check_marks_soon(self, draft: Draft) -> None:
        self._must_check_marks = True
        self._write_soon()

    def _marks_in_file(self) -> dict[str, str]:
        return {
            cell_id: cell.stale for cell_id, cell in self._state.base.cells.items() if cell.stale
        }

    def _due_marks(self) -> dict[str, str]:
        """The reason for each cell whose saved result is stale."""
        document = self.notebook.document
        is_far_behind = document.steps_behind > _MOST_STEPS_DURING_A_RUN
        if is_far_behind and self.notebook.running_keys and self._layout:
            # Or a long run would have the rest of the notebook simulated again at every write.
            self._must_check_marks = True
            return {
                cell_id: reason
                for cell_id, reason in self._marks_in_file().items()
                if (cell := document.by_id.get(cell_id))
                and cell.outputs_key == self._layout[cell_id].cell.outputs_key
            }
        reasons = {
            cell.id: why_stale(document, cell.id)
            for cell in map(document.cell, document.stale_ids())
            if cell.is_runnable and (cell.outputs_key or cell.execution_count is not None)
        }
        return {cell_id: bounded(why) for cell_id, why in self.redactor.redact(reasons).items()}

    def _check_marks(self) -> None:
        """Counts the notebook as unsaved if the file has other marks than it should."""
        is_due, self._must_check_marks = self._must_check_marks, False
        manifest = self.journal.manifest
        if is_due and not manifest.unsaved and self._due_marks() != self._marks_in_file():
            with suppress(Refusal), self.journal.transaction(durable=False):
                manifest.unsaved = True

    def _write_soon(self) -> None:
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._keep_writing())

    async def _keep_writing(self) -> None:
        while self.journal.manifest.unsaved or self._must_check_marks or self._scripts.are_behind:
            await asyncio.sleep(_RETRY_SECONDS if self.problem else 0)
            await self._pace.wait(self._state.size)
            await self.save()
            if self._is_detached or (self.problem and not self.journal.manifest.status.is_open):
                return

    async def save(self) -> None:
        async with self._lock:
            await self._read_pair()
            if self._is_detached:
                return
            if not self.notebook.running_keys:
                await self.notebook.simulate()
            self._check_marks()
            manifest, scripts = self.journal.manifest, self._scripts
            if self._unreadable or scripts.problem or not (manifest.unsaved or scripts.are_behind):
                return
            if self._left_to_git == self.notebook.document.header.revision:
                with suppress(Refusal), self.journal.transaction(durable=False):
                    manifest.unsaved = scripts.are_behind = False
                return
            await scripts.write()
            if not manifest.unsaved:
                return
            changed_keys, self._changed_keys = self._changed_keys, set()
            try:
                await self._write(changed_keys)
                self._write_failure = None
                scripts.mark_as_current()
            except Refusal as refusal:
                self._layout = {}
                self._changed_keys |= changed_keys
                self._write_failure = (
                    f"The notebook's file is behind, though the store has everything. {refusal}"
                )
            self._pace.note_write()

    def check_marks_at_close(self) -> None:
        """Has the next save bring the marks up to date, unless we have only read the file."""
        self._must_check_marks |= self._has_written
        self._has_written = False

    async def rename(self, path: str) -> None:
        """Renames the file within its folder, replacing any file of that name."""
        async with self._lock:
            with self.folder.parent_of(self.path) as (folder, name):
                os.replace(name, posixpath.basename(path), src_dir_fd=folder, dst_dir_fd=folder)
                sync_folder(folder)
            self.path = path

    async def _write(self, changed_keys: set[str]) -> None:
        check_writable(self.folder, self.path)
        changes, document = self._changes, self.notebook.document
        cells, fields, marks = list(document), document.header.fields, self._due_marks()
        is_one_shot = self.journal.manifest.one_shot
        version = None if is_one_shot else await asyncio.to_thread(version_of, cells)
        labelled = ipynb.with_version(fields, version)
        with ExitStack() as stack:
            previous = stack.enter_context(self.folder.open(self.path)) if self._layout else None
            staged = stack.enter_context(self.folder.staging(self.path, prefix=self._staged_prefix))
            outputs = stack.enter_context(self._store.output_snapshot())
            writer = NotebookWriter(staged.file, outputs, previous, self._layout)
            layout = await asyncio.to_thread(writer.write, cells, labelled, changed_keys, marks)
            written = await asyncio.to_thread(staged.seal)
            # After a power cut too, its presence has to tell that it was not moved.
            await asyncio.to_thread(staged.sync_name)
            fingerprints = {cell_id: placed.fingerprint for cell_id, placed in layout.items()}
            base = self._state.base
            older = older_results.after_write(base.older_results, base.cells, fingerprints)
            base = MergeBase(ipynb.digest(fields), fingerprints, older)
            state = FileState(written.signature, base, staged.name)
            with self._store.transaction():
                self._store.notebooks.add_file_state(self.journal.id, state)
            published = False
            try:
                # Last of all, so that an edit made while we wrote is merged and not replaced.
                published = staged.publish_over(self._state.signature or None)
            finally:
                if not published:
                    self._changed_keys |= changed_keys
                    self._layout = {}
                    with self._store.transaction():
                        self._store.notebooks.remove_file_state(self.journal.id, state)
        if published:
            self._state, self._layout = state, layout
            self._written_keys = {cell.outputs_key for cell in cells}
            self._has_written = self.journal.manifest.status.is_open
            with self.journal.transaction(durable=False):
                self.journal.manifest.unsaved = self._changes != changes
