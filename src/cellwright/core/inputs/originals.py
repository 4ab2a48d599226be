"""Keeps a private workspace's inputs in step with their originals under the root.

Any call marks the readers of one that has changed as stale. Before code runs, the change is
imported. All of it happens in the daemon, so it is the same on a remote runtime.
"""

import asyncio
import os
import posixpath
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cellwright.core.access.caller import SYSTEM, Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.access.permissions import Permissions
from cellwright.core.access.project_root import Root
from cellwright.core.artifacts.consistent_copy import LOG, find_original, version_of
from cellwright.core.artifacts.inputs import Inputs, is_within
from cellwright.core.artifacts.registry import Artifacts
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.execution.dataflow import mark_stale
from cellwright.core.inputs.import_plan import ImportPlan, Transfer, plan_files
from cellwright.core.inputs.importer import InputImporter, described
from cellwright.core.jobs.jobs import Job
from cellwright.core.journal import Journal
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.core.project.authorship import TICK_SECONDS
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.guest.file_rules import FileRules
from cellwright.store.records import Input
from cellwright.text import shorten, some

_NAMED_IN_NEWS = 20


@dataclass
class _Drift:
    # By path in the workspace, the original as it is now.
    changed: dict[str, Entry] = field(default_factory=dict)
    gained: dict[str, Entry] = field(default_factory=dict)
    gone: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Originals:
    """Compares inputs with the project's files, and imports those that have changed."""

    journal: Journal
    root: Root
    notebook: StoredNotebook
    inputs: Inputs
    artifacts: Artifacts
    machine: MachineLifecycle
    importer: InputImporter
    permissions: Permissions

    def __post_init__(self) -> None:
        self.manifest = self.journal.manifest
        self._last_clean_state: object = None
        self._told: set[tuple[str, str]] = set()

    @property
    def _follows_anything(self) -> bool:
        has_any = self.manifest.followed or any(k.from_root for k in self.inputs.by_path.values())
        return bool(has_any) and self.manifest.status.is_open and not self.manifest.in_place

    async def look(self, caller: Caller, is_news: bool = True) -> None:
        """Marks the cells that read what has changed. It copies nothing, and never fails."""
        if not self._follows_anything or self.inputs.lock.locked():
            return
        with suppress(Refusal):
            before = dict(self.inputs.by_path)
            drift = await self._compare(caller)
            # A run may have imported it meanwhile, and its cells have read the new version.
            if self.inputs.by_path == before and not self.inputs.lock.locked():
                self._mark_readers(drift)
                if is_news:
                    self._record_outdated(drift)

    async def outdated(self, caller: Caller) -> set[str]:
        """The resources that would change if the inputs were imported again."""
        if not self._follows_anything:
            return set()
        return set(self._resources_touched(await self._compare(caller)))

    async def follow(self, job: Job) -> None:
        """Imports changes before a job's code. Failures are named, and their readers stay stale."""
        assert job.caller
        if not self._follows_anything:
            return
        async with self.inputs.lock:
            drift = await self._compare(job.caller)
            self._mark_readers(drift)
            await self._remove(drift.gone, job)
            if transfers := await self._wanted(drift, job):
                await self._import_changes(ImportPlan(transfers), job)

    async def _compare(self, caller: Caller) -> _Drift:
        """Finds the changed originals. Skips the full comparison if no time or name has changed."""
        manifest, known, rules = self.manifest, dict(self.inputs.by_path), file_rules(caller)
        basis = known, list(manifest.followed), rules, caller.subject, caller.only_workspace
        tops = [top for top in (manifest.root, manifest.team_root) if top]
        state = await asyncio.to_thread(_state_of, tops, known.values(), basis[1])
        if state is not None and (basis, state) == self._last_clean_state:
            return _Drift()
        drift = await self._compare_in_full(caller, known)
        self._last_clean_state = (basis, state) if drift == _Drift() else None
        return drift

    async def _compare_in_full(self, caller: Caller, known: dict[str, Input]) -> _Drift:
        now = await asyncio.to_thread(
            self._current_originals, caller.root, file_rules(caller), known
        )
        drift = _Drift(gone=[path for path, original in now.items() if original is None])
        for path, original in now.items():
            if original is None:
                continue
            if (record := known.get(path)) is None:
                drift.gained[path] = original
            elif not record.sha256 and self.manifest.inputs_missing:
                continue
            elif not (
                record.copy_signature and await self.inputs.matches_original(record, original)
            ):
                drift.changed[path] = original
            elif (version := version_of(original)) != record.source_signature and (
                self.inputs.by_path.get(path) is record
            ):
                self.inputs.save(replace(record, source_signature=version))
        return drift

    def _current_originals(
        self, visible: Folder, rules: FileRules, known: dict[str, Input]
    ) -> dict[str, Entry | None]:
        """Each input's original, by workspace path. Those that cannot be read now are left out."""
        manifest, found = self.manifest, dict[str, Entry | None]()
        left_out, links = set(manifest.unfollowed), {target for target, _ in manifest.followed}
        for target, source in list(manifest.followed):
            with suppress(Refusal):
                plan_files(plan := ImportPlan(), visible, rules, source, target)
                found |= {t.path: t.source for t in plan.transfers if isinstance(t.source, Entry)}
        for path, original in list(found.items()):
            record = known.get(path)
            assert original
            if record is None:
                # Notebooks are saved, and bundles published, all the time.
                is_work = path.endswith(".ipynb") or original.path.startswith("bundles/")
                is_followed = path not in left_out and not is_work
            else:
                is_followed = record.from_root and (record.source == original.path or path in links)
            if not is_followed:
                del found[path]
        for path, record in known.items():
            if record.source == manifest.notebook:
                found.pop(path, None)
            elif record.from_root and path not in found:
                with suppress(Refusal):
                    original = find_original(self.root, record.source)
                    found[path] = original if original and original.kind == "file" else None
        return found

    def _mark_readers(self, drift: _Drift) -> None:
        if not (resources := set(self._resources_touched(drift))):
            return
        overtaken = {}
        for cell in self.notebook.document:
            if (trace := cell.trace) and not trace.overtaken_by:
                # A file that a cell wrote is no longer the input.
                touched = resources & trace.reads.keys()
                read = (r for r in touched if not (trace.reads[r].by and r.startswith("file:")))
                if resource := min(read, default=None):
                    overtaken[cell.id] = resource
        if overtaken:
            with self.notebook.changing(SYSTEM, durable=False, reaches_file=False) as draft:
                mark_stale(draft, overtaken)

    def _resources_touched(self, drift: _Drift) -> Iterator[str]:
        """The resources that the drift changes, named as in guest/dataflow/file_hashes.py."""
        for path in (*drift.changed, *drift.gained, *drift.gone):
            yield from (f"file:{path}", f"entry:{path}")
            yield from (f"tree:{folder}" for folder in _folders_above(path))
        staying = self.inputs.by_path.keys() - set(drift.gone) if drift.gained or drift.gone else ()
        lasting = {".", *(folder for path in staying for folder in _folders_above(path))}
        for path in (*drift.gained, *drift.gone):
            for folder in _folders_above(path):
                yield f"folder:{folder}"
                if folder in lasting:
                    break
                yield f"file:{folder}"

    def _record_outdated(self, drift: _Drift) -> None:
        """Records an event. It names a new file's folder, as its reader may not list the root."""
        now = {(path, version_of(original)) for path, original in drift.changed.items()}
        now |= {(path, "") for path in (*drift.gone, *drift.gained)}
        new, self._told = now - self._told, now
        if names := sorted({self._name_of(path) for path, _ in new}):
            shown = {"paths": names[:_NAMED_IN_NEWS], "count": len(names)}
            self.journal.record(SYSTEM, "input.outdated", **shown)

    def _name_of(self, path: str) -> str:
        targets = (target for target, _ in self.manifest.followed if is_within(path, target))
        return path if path in self.inputs.by_path else next(targets, path)

    async def _remove(self, paths: list[str], job: Job) -> None:
        manifest, last = self.manifest, None
        for path in paths:
            known, files = self.inputs.by_path[path], self.machine.files
            if self.inputs.is_our_copy(await files.find(path)):
                if known.uri is None and not known.is_carried:
                    # Its bytes are in no registry, so this copy is the only one.
                    self.inputs.forget(path)
                    continue
                await files.remove(path)
                self.machine.after_removal(path)
            last = self.inputs.registered(known) or last
            with self.journal.transaction(durable=False):
                # Followed, so that it comes back with its original, as after a change of branch.
                if not any(is_within(path, target) for target, _ in manifest.followed):
                    manifest.followed.append((path, known.source))
                self.inputs.drop(path)
        if paths:
            advice = f' import_artifact(source="{last.uri}") has it as it was.' if last else ""
            job.run.notes.append(
                f"No longer under the root, and so no longer an input: {some(paths, 5)}."
                + (advice if len(paths) == 1 else "")
            )

    async def _wanted(self, drift: _Drift, job: Job) -> list[Transfer]:
        wanted, own = [], []
        for path, original in (drift.changed | drift.gained).items():
            transfer = Transfer(original, path)
            try:
                is_own = await self.importer.would_replace_work(transfer)
            except Refusal as refusal:
                if refusal.code not in ("outside_root", "denied", "invalid_input"):
                    raise
                is_own = True
            if is_own:
                own.append(path)
            else:
                wanted.append(transfer)
        if own:
            with self.journal.transaction(durable=False):
                self.manifest.unfollowed += own
                for path in own:
                    self.inputs.drop(path)
            job.run.notes.append(
                f"{some(own, 5)}: changed under the root, but code here sees the workspace's own. "
                "To take the other, call remove_file and then import_artifact."
            )
        return wanted

    async def _import_changes(self, plan: ImportPlan, job: Job) -> None:
        caller, inputs = job.caller, self.inputs
        assert caller
        taken, refusals = [], dict[str, Refusal]()
        try:
            await self.importer.admit(caller, plan.classify(caller, self.artifacts))
            self.permissions.require(caller, self.manifest, *plan.needs(in_place=False))
        except Refusal as refusal:
            refusals = {transfer.path: refusal for transfer in plan.transfers}
        async with self.importer.batch(job) as batch:
            for transfer in plan.transfers if not refusals else ():
                known = inputs.by_path.get(transfer.path)
                is_carried = known.is_carried if known else self.manifest.returns_to_project
                try:
                    taken.append(await self.importer.take(transfer, batch, is_carried))
                except Refusal as refusal:
                    if refusal.code in ("runtime_lost", "needs_sign_in"):
                        raise
                    refusals[transfer.path] = refusal
        if names := described([artifact for artifact in taken if artifact]):
            job.run.notes.append(f"Changed under the root, and imported again: {names}.")
        if refusals:
            names = some(sorted({self._name_of(path) for path in refusals}), 5)
            reason = shorten(next(iter(refusals.values())).message, 600)
            job.run.notes.append(
                f"Warning: {names} changed under the root, and this run does not see the change. "
                f"{reason} Each run tries again."
            )


def _state_of(
    tops: list[str], known: Iterable[Input], followed: list[tuple[str, str]]
) -> list[object] | None:
    """The originals' times and the followed folders' names. None if one is too new to trust."""
    state, settled = list[object](), time.time_ns() - TICK_SECONDS * 1e9
    sources = [*(one.source for one in known if one.from_root), *(name for _, name in followed)]
    for top in tops:
        for path in (f"{top}/{source}{ending}" for source in sources for ending in ("", LOG)):
            try:
                status = os.stat(path)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                if status.st_ctime_ns > settled:
                    return None
                state.append((path, status.st_ino, status.st_ctime_ns, status.st_mtime_ns))
        for _, source in followed:
            for folder, folders, names in os.walk(os.path.realpath(f"{top}/{source}")):
                folders[:] = [name for name in folders if not name.startswith(".")]
                state.append((folder, names))
    return state


def _folders_above(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path
    yield "."
