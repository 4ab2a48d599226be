"""Merges a notebook's paired scripts into it, and writes them again when its cells change.

The store has each script's text as it was last read or written, which is the base of the merge.
Where there is none, as at first or after git has replaced the .ipynb, the newer file wins.
"""

import asyncio
import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cellwright.core.access.caller import FILE
from cellwright.core.documents import git_files
from cellwright.core.documents.ipynb_reading import check_writable
from cellwright.core.documents.pairs.jupytext_calls import JupytextFailure, UnsupportedFormat
from cellwright.core.documents.pairs.pairing import Pairing, find_pairing, has_header
from cellwright.core.documents.pairs.script_access import ScriptAccess
from cellwright.core.documents.pairs.script_files import ScriptFile, ScriptReading
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.journal import Journal
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX, Entry, Folder
from cellwright.guest.file_versions import state_of
from cellwright.notebook.cell import Cell
from cellwright.notebook.ipynb import FileNotebook
from cellwright.notebook.merging.scripts import (
    Rendition,
    fields_of_new_notebook,
    has_same_cells,
    left_out,
    merge_script,
)


@dataclass
class _Script:
    file: ScriptFile
    # As it was last seen, with its text. None while it is missing.
    entry: Entry | None = None
    text: str | None = None
    has_looked: bool = False
    # The cells that it is known to hold.
    in_step_with: list[tuple[str, str, dict[str, Any]]] | None = None
    # Why it cannot be read, which stops all changes, or why it is left alone.
    fault: str | None = None
    is_left_alone: bool = False

    def found(self) -> Entry | None:
        with suppress(Refusal):
            return self.file.root.find(self.file.path)
        return None

    @property
    def has_changed(self) -> bool:
        return not self.has_looked or self.found() != self.entry


@dataclass(eq=False)
class PairedScripts:
    """One notebook's scripts. Its NotebookFile calls all of this under that one's lock."""

    journal: Journal
    notebook: StoredNotebook
    # None until the workspace has had a caller.
    access: Callable[[], ScriptAccess | None]
    # Has nothing written until someone changes or runs a cell.
    hold_writes: Callable[[], None]

    def __post_init__(self) -> None:
        self._rows = self.journal.store.notebooks
        self._pairing = Pairing()
        self._paired_for: tuple[str, dict[str, Any]] | None = None
        self._scripts: dict[str, _Script] = {}
        self._told: set[str] = set()
        # The cells of another program's latest save of the .ipynb.
        self._saved: list[Cell] | None = None
        # The scripts may lack cells, although the .ipynb does not.
        self.are_behind = False

    @property
    def problem(self) -> str | None:
        return next((one.fault for one in self._scripts.values() if one.fault), None)

    @property
    def _subject(self) -> tuple[str, dict[str, Any]]:
        return self.journal.manifest.notebook, self.notebook.document.header.fields["metadata"]

    @property
    def _may_be_paired_anew(self) -> bool:
        manifest = self.journal.manifest
        if manifest.is_a_copy or posixpath.isabs(manifest.notebook):
            return False
        return self._paired_for != self._subject or self._pairing.may_have_changed

    @property
    def have_news(self) -> bool:
        return self._may_be_paired_anew or any(one.has_changed for one in self._scripts.values())

    def note_outside_save(self, file: FileNotebook, is_whole: bool) -> None:
        """Called within the transaction that merges the .ipynb."""
        if is_whole:
            self._rows.forget_scripts(self.journal.id)
            self._scripts = {path: _Script(one.file) for path, one in self._scripts.items()}
        self._saved = None if is_whole else [item.cell for item in file.cells]
        self.are_behind = (
            bool(self._scripts) and self.journal.manifest.status.is_open and not is_whole
        )

    async def read_changes(self) -> None:
        if not (self.have_news and (access := self.access())):
            return
        if self._may_be_paired_anew:
            await self._find_scripts(access)
        changed = [(one.found(), one) for one in self._scripts.values() if one.has_changed]
        # The newest last, so that it wins.
        changed.sort(key=lambda pair: pair[0].modified_ns if pair[0] else 0)
        for entry, script in changed:
            path, before = script.file.path, script.entry
            script.fault, script.is_left_alone = None, False
            try:
                if objection := access.against_touching(path):
                    self._leave_alone(script, objection)
                elif entry:
                    entry = await self._read(script, access)
                else:
                    await self._note_missing(script, before)
            except UnsupportedFormat as failure:
                self._leave_alone(script, f"{failure}. Use `jupytext --sync`")
            except JupytextFailure as failure:
                script.fault = script.file.unreadable(failure)
            except Refusal as refusal:
                script.fault = f"{path}, the notebook's script, is not read in. {refusal}"
                if refusal.code == "runtime_unavailable":
                    continue
            script.entry, script.has_looked = entry, True

    async def _find_scripts(self, access: ScriptAccess) -> None:
        subject, hint = self._subject, self.journal.manifest.script
        pairing = await asyncio.to_thread(find_pairing, access, *subject, hint)
        self._pairing, self._paired_for, known = pairing, subject, self._scripts
        self._scripts = {}
        for path, fmt in pairing.scripts.items():
            file, old = ScriptFile(access.caller.root, path, fmt, pairing.config), known.get(path)
            is_same = old and (old.file.fmt, old.file.config) == (fmt, pairing.config)
            self._scripts[path] = old if old and is_same else _Script(file)
        if pairing.obstacle:
            self._tell("The notebook's jupytext script", pairing.obstacle)

    async def _note_missing(self, script: _Script, before: Entry | None) -> None:
        script.text = script.in_step_with = None
        place = script.file.root.top / script.file.path
        if before is None:
            return
        facts = place.parent, place.name, before.modified_ns
        if await asyncio.to_thread(git_files.has_git_removed, *facts):
            self.hold_writes()

    async def _read(self, script: _Script, access: ScriptAccess) -> Entry:
        file, document = script.file, self.notebook.document
        reading = await asyncio.to_thread(file.read)
        text, bases = reading.text, self._rows.script_texts(self.journal.id, file.path)
        if objection := access.against_reading(file.path, has_header(text)):
            self._leave_alone(script, objection)
            return reading.entry
        if text not in bases:
            reading.require_merged(bases[0] if bases else "\n".join(c.source for c in document))
            with suppress(Refusal):
                await self.notebook.catch_up()
            await self._merge(script, reading, bases[0] if bases else None)
            script.in_step_with = None
        script.text = text
        return reading.entry

    async def _merge(self, script: _Script, reading: ScriptReading, base: str | None) -> None:
        file, document, text = script.file, self.notebook.document, reading.text
        fields, manifest = document.header.fields, self.journal.manifest
        theirs = await asyncio.to_thread(file.parse, text)
        if self._saved is not None:
            # Jupyter saves both files, and only the .ipynb tells which version it had loaded.
            saved = await asyncio.to_thread(file.render, self._saved, fields, text)
            if has_same_cells(saved.parsed, theirs):
                self._remember(script, text)
                self.are_behind = manifest.status.is_open
                return
        ours = await asyncio.to_thread(file.render, list(document), fields, text)
        ipynb = file.root.find(manifest.notebook)
        if base is None and ipynb and reading.is_older_than(ipynb.modified_ns):
            self._set_aside(script, text, ours, theirs)
            return
        is_whole = base is None or reading.is_from_git
        old = ours.parsed if base is None or is_whole else await asyncio.to_thread(file.parse, base)
        is_first = not (ipynb or document.order or document.header.revision)
        is_only_read = is_whole or not manifest.status.is_open
        with self.notebook.changing(FILE, reaches_file=not is_only_read, loading=is_first) as draft:
            conflicts = merge_script(draft, ours, old, theirs)
            if is_first:
                draft.header = replace(draft.header, fields=fields_of_new_notebook(theirs))
                manifest.unsaved = False
            for _, data in draft.events:
                data["script"] = file.path
            self.journal.store.output_history.follow(manifest, FILE, document, draft)
            if conflicts:
                self.journal.record(FILE, "notebook.conflict", cells=conflicts)
            self._remember(script, text)
        if is_only_read and draft.events and (reading.is_from_git or not manifest.unsaved):
            self.hold_writes()

    def _set_aside(self, script: _Script, text: str, ours: Rendition, theirs: FileNotebook) -> None:
        """The .ipynb is newer, so what only the script has goes into the cells' histories."""
        cells, path = ours.restored(theirs), script.file.path
        lacking = left_out(ours.cells, cells)
        if cells and len(lacking) == len(cells) and not has_header(text):
            cause = "with no jupytext header and none of these cells, it may be another file"
            self._leave_alone(script, f"{cause}. Remove it, or use `jupytext --sync`")
            return
        with self.notebook.changing(FILE, reaches_file=False) as draft:
            for cell_id, source in lacking:
                facts = {"cell": cell_id or draft.new_id(), "source": source, "script": path}
                self.journal.record(FILE, "cell.set_aside", **facts)
            self._remember(script, text)
        if not self.journal.manifest.unsaved:
            self.hold_writes()

    def _remember(self, script: _Script, *texts: str) -> None:
        with self.journal.transaction():
            self._rows.save_script_texts(self.journal.id, script.file.path, texts)

    def _leave_alone(self, script: _Script, cause: str) -> None:
        script.is_left_alone = True
        self._tell(f"The script {script.file.path}", cause)

    def _tell(self, what: str, cause: str) -> None:
        if what + cause not in self._told:
            with suppress(Refusal):
                self.journal.record(FILE, "notebook.unpaired", what=what, cause=cause)
                self._told.add(what + cause)

    async def write(self) -> None:
        """Writes each script whose cells differ from the notebook's."""
        self.are_behind = False
        for script in self._scripts.values():
            cells = list(self.notebook.document)
            state = [(cell.kind, cell.source, cell.metadata) for cell in cells]
            if script.is_left_alone or script.in_step_with == state or not (cells or script.entry):
                continue
            script.in_step_with = None
            try:
                if await self._write(script, cells):
                    script.in_step_with = state
            except (JupytextFailure, Refusal) as failure:
                self._tell(f"The script {script.file.path}", str(failure).rstrip("."))
        self._saved = None

    async def _write(self, script: _Script, cells: list[Cell]) -> bool:
        file, like, access = script.file, script.text, self.access()
        if access is None:
            return False
        fields = self.notebook.document.header.fields
        ours = await asyncio.to_thread(file.render, cells, fields, like)
        if like is not None and ours.is_like(await asyncio.to_thread(file.parse, like)):
            return True
        if objection := access.against_writing(file.path):
            raise Refusal("denied", objection)
        own, ipynb = access.caller.root.own, file.root.find(self.journal.manifest.notebook)
        check_writable(own, file.path)
        mode = ipynb.private_mode if ipynb and like is None else None
        prefix = f"{STAGED_PREFIX}{self.journal.id[:8]}s-"
        await asyncio.to_thread(file.remove_leftovers, prefix)
        with own.staging(file.path, mode, prefix) as staged:
            staged.file.write(ours.text.encode("utf-8", "backslashreplace"))
            written = await asyncio.to_thread(staged.seal)
            # Both, as a crash may leave either in the file.
            self._remember(script, *filter(None, (like, ours.text)))
            seen = script.entry.signature if script.entry else None
            may_write = script.has_looked and not access.against_touching(file.path)
            if not (may_write and staged.publish_over(seen)):
                self.are_behind = True
                return False
        script.entry, script.text = written, ours.text
        self._remember(script, ours.text)
        return True

    def mark_as_current(self) -> None:
        """Makes each script the newer file, as jupytext does after a save, since that one wins."""
        for script in self._scripts.values():
            if script.in_step_with is None or script.has_changed:
                continue
            access, path = self.access(), script.file.path
            if access and not access.against_writing(path):
                with suppress(Refusal):
                    self._touch(access.caller.root.own, path)

    def _touch(self, root: Folder, path: str) -> None:
        before = state_of(str(root.top), path)
        with root.parent_of(path) as (folder, name):
            os.utime(name, dir_fd=folder, follow_symlinks=False)
        # Or undo would take the new time for a later change.
        rows, now = self.journal.store.file_changes, state_of(str(root.top), path)
        for _, _, change in rows.history_of(str(root.top), path):
            if before and change.after and change.after.get("modified") == before.get("modified"):
                with self.journal.transaction(durable=False):
                    rows.update(replace(change, after=now))
