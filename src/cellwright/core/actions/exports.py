"""Exporting: a workspace's files are registered with their lineage, and saved where asked."""

import asyncio
import posixpath
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.export_destinations import Destination, Saver, name_of
from cellwright.core.actions.files import files_of, require_entry
from cellwright.core.artifacts.file_group import in_groups
from cellwright.core.artifacts.registry import facts_for_a_reply
from cellwright.core.artifacts.uris import LATEST, ArtifactUri
from cellwright.core.inputs.import_batch import with_progress
from cellwright.core.inputs.secret_files import ONLY_BY_NAME
from cellwright.core.jobs.jobs import Job
from cellwright.core.project.file_walk import FileWalk
from cellwright.core.project.guarded_files import GuardedFiles
from cellwright.core.workspaces.lineage import Lineages
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.preparation import require_runtime_allowed
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.policy.rules import highest
from cellwright.store.artifacts import Artifact, Lineage
from cellwright.store.contents import Content
from cellwright.store.records import Run, RunStatus
from cellwright.text import count, size, some

_FILES_IN_DETAIL = 8


@dataclass(frozen=True)
class _FileCopy:
    path: str
    to: Destination | None
    content: Content
    lineage: Lineage
    # The version that the gate has reproduced, if it has these bytes.
    proved: Artifact | None
    secret_source: str | None


async def export(
    core: WorkspaceManager, caller: Caller, workspace: Workspace, path: str, save_to: str | None
) -> Run:
    files, manifest = files_of(workspace), workspace.manifest
    require_runtime_allowed(caller, workspace)
    # The notebook may be among the files.
    await workspace.save()
    located = await files.locate(path)
    top = await files.find(located)
    is_folder = top is not None and top.kind == "folder"
    scope = f"{located}/" if is_folder else located
    need = PermissionRequest("artifact.export", located, paths=(scope,))
    workspace.permissions.require_in_scope(caller, manifest, need)
    data_class = workspace.data_classes.output_class(caller)
    core.export_rules.require_class_may_leave(caller, manifest, data_class, located)
    workspace.data_classes.raise_to(data_class)
    entries = [entry async for entry in FileWalk(files).below(await require_entry(files, path))]
    secret = []
    if manifest.in_place and is_folder:
        is_secret = file_rules(caller).is_secret
        secret = [entry.path for entry in entries if is_secret(entry.path)]
        entries = [entry for entry in entries if not is_secret(entry.path)]
    elif manifest.in_place:
        workspace.secret_files.require_allowed(caller, entries)
    if not entries:
        raise Refusal("invalid_input", f"{located} is no file, and holds none. Name a file.")
    saver = Saver(core, caller, workspace)
    base = located if is_folder else posixpath.dirname(located) or "."
    wanted: dict[str, Destination | None] = {}
    for entry in entries:
        inner = entry.path.removeprefix(f"{base}/")
        wanted[entry.path] = saver.destination(save_to, inner, is_folder) if save_to else None
        await asyncio.sleep(0)
    copies: list[_FileCopy] = []

    async def deliver(job: Job) -> RunStatus:
        if secret:
            job.run.notes.append(f"{ONLY_BY_NAME} {some(secret, 4)}.")
        try:
            return await copy_and_save(job)
        finally:
            core.artifacts.discard_unrecorded(copy.content for copy in copies)

    async def copy_and_save(job: Job) -> RunStatus:
        try:
            reader = _Reader(caller, workspace, job, await workspace.importer.versions())
            for file, to in wanted.items():
                copies.append(copy := await reader.copy(file, to))
                workspace.data_classes.require_safe(caller, file, copy.content)
            contents = [copy.content for copy in copies]
            core.export_rules.require_room(caller, manifest, contents, f"exporting {located}")
            await _permit(caller, workspace, copies, job)
        except Refusal as refusal:
            return job.refused(refusal)
        first_note, replaced = len(job.run.notes), list[Artifact]()
        await core.artifacts.sync(contents)
        try:
            async with aclosing(saver):
                registered = await _register(workspace, copies, job.run)
                await _save(workspace, saver, copies, registered, job, replaced)
        finally:
            # Put this note first, even after a failure, so that truncation cannot drop it.
            if replaced and len(copies) > _FILES_IN_DETAIL:
                job.run.notes.insert(
                    first_note,
                    f"It replaced {count(len(replaced), 'different file')}, kept below "
                    f"{ArtifactUri(manifest.name, LATEST, 'replaced')}.",
                )
        if len(copies) > _FILES_IN_DETAIL:
            job.run.notes.append(
                f"{count(len(copies), 'file')} in all; `cellwright artifacts` lists them."
            )
        return "ok"

    run = workspace.jobs.record("export", caller.actor, path=located)
    return workspace.jobs.start(run, lambda job: job.unless_stopped(deliver(job)), caller).run


class _Reader:
    """Copies files into the store, so the kernel cannot change what is checked and approved."""

    def __init__(
        self, caller: Caller, workspace: Workspace, job: Job, inputs: Mapping[str, Artifact]
    ) -> None:
        self._caller, self._workspace, self._job = caller, workspace, job
        self._lineages = Lineages(workspace, inputs)
        access = workspace.grants.for_launch(caller, workspace.manifest)
        self._is_secret = access.rules.is_secret
        self._project = GuardedFiles(workspace.root.own, access)

    async def copy(self, path: str, to: Destination | None) -> _FileCopy:
        workspace, artifacts = self._workspace, self._workspace.artifacts
        files, source = files_of(workspace), None
        entry = await require_entry(files, path)
        if workspace.manifest.in_place:
            files, source = self._project, path
        elif known := workspace.inputs.by_path.get(path):
            original = workspace.inputs.registered(known)
            source = original.source if original else known.source
        # A copy of a secret file stays one.
        source = source if source and self._is_secret(source) else None
        async with aclosing(files.read(path)) as chunks:
            content = await artifacts.store_unsynced(
                with_progress(chunks, self._job, f"reading {path}", entry.size)
            )
        if await files.find(path) != entry:
            artifacts.discard_unrecorded([content])
            raise Refusal(
                "invalid_input", f"{path} is still being written. Wait for the run, then try again."
            )
        content.private_mode = entry.private_mode
        proved = artifacts.proved_version(self._caller, workspace.manifest, path, content.sha256)
        return _FileCopy(path, to, content, self._lineages.of(entry), proved, source)


async def _permit(caller: Caller, workspace: Workspace, copies: list[_FileCopy], job: Job) -> None:
    paths = [copy.path for copy in copies]
    targets = [name_of(copy.to) for copy in copies if copy.to]
    what = f"{some(paths)} to {some(targets)}" if targets else some(paths)
    details = {"files": {p.path: p.content.sha256 for p in copies}, "save_to": targets}
    is_unproved = not all(copy.proved for copy in copies)
    hashes = (copy.content.sha256 for copy in copies)
    known = workspace.artifacts.at_least(caller.subject, "public", *hashes)
    await job.waits.until_approved(
        lambda: workspace.data_classes.require_export(
            caller, what, details, (*paths, *targets), is_unproved, known
        )
    )


async def _register(workspace: Workspace, copies: list[_FileCopy], run: Run) -> list[Artifact]:
    registered = await in_groups(workspace.journal.store, copies, partial(_add, workspace, run))
    run.facts["artifacts"] = facts_for_a_reply(registered)
    for number, (artifact, copy) in enumerate(zip(registered, copies, strict=True)):
        if number < _FILES_IN_DETAIL:
            lineage = artifact.lineage or copy.lineage
            run.notes.append(
                f"Registered {artifact.uri} ({size(artifact.size)}, {artifact.data_class}), "
                f"written by {lineage.written_by or lineage.cell}."
            )
        if artifact.pickle:
            run.notes.append(f"Unsafe: {copy.path}. {artifact.pickle}")
    return registered


def _add(workspace: Workspace, run: Run, copy: _FileCopy) -> Artifact:
    manifest, artifact = workspace.manifest, copy.proved
    if artifact is None or artifact.data_class != highest(artifact.data_class, manifest.data_class):
        artifact = workspace.artifacts.add_output(
            manifest, copy.path, copy.content, copy.lineage, source=copy.secret_source
        )
    workspace.journal.record(run.actor, "artifact.exported", uri=artifact.uri, path=copy.path)
    return artifact


async def _save(
    workspace: Workspace,
    saver: Saver,
    copies: list[_FileCopy],
    registered: list[Artifact],
    job: Job,
    replaced: list[Artifact],
) -> None:
    """Saves the files that have a destination, and adds what they replace to `replaced`."""
    run = job.run

    def note(number: int, name: str, is_hiding: bool, old: Artifact | None) -> None:
        saved = {"saved_to": name, "replaced": old and old.uri}
        if number < limits.REPLY_ARTIFACTS:
            run.facts["artifacts"][number].update(saved)
        workspace.journal.record(run.actor, "artifact.saved", uri=registered[number].uri, **saved)
        remark = f". It replaced a different file, kept as {old.uri}." if old else "."
        if is_hiding and not old:
            remark = ", in your own folder. You now see it in place of the team's file, which is "
            remark += "unchanged."
        if number < _FILES_IN_DETAIL:
            run.notes.append(f"Saved as {name}{remark}")
        replaced.extend([old] if old else [])

    for number, copy in enumerate(copies):
        if copy.to is not None:
            is_hiding = number < _FILES_IN_DETAIL and saver.hides_the_teams_file(copy.to)
            when_saved = partial(note, number, name_of(copy.to), is_hiding)
            await saver.save(registered[number], copy.to, job, when_saved)
