"""Publishing: the gate and, if that passes, the outputs' registration and the bundle."""

import asyncio
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.files import files_of
from cellwright.core.actions.preflight import (
    execution_of,
    preflight,
    require_current,
    require_python_notebook,
)
from cellwright.core.actions.variants.results import variants_tried
from cellwright.core.actions.workspaces import closed_in_words
from cellwright.core.artifacts.file_group import in_groups
from cellwright.core.artifacts.registry import facts_for_a_reply
from cellwright.core.jobs.jobs import Job
from cellwright.core.publishing.bundle.layout import reason_to_leave_out
from cellwright.core.publishing.bundle.notes import notes_on_inputs
from cellwright.core.publishing.bundle.write import write_bundle
from cellwright.core.publishing.candidate import candidate_of
from cellwright.core.publishing.checks.state_and_outputs import last_of
from cellwright.core.publishing.gate import require_can_run, run_gate
from cellwright.core.publishing.result import GateFile, GateResult, describe
from cellwright.core.publishing.sources import with_sources
from cellwright.core.publishing.waivers import waivers_of
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.store.artifacts import Artifact, Lineage
from cellwright.store.contents import Content
from cellwright.store.records import Run, RunStatus
from cellwright.text import count, size, some

_REJECTED = "Nothing is published. After an edit, call run_cells(cache=false) before you try again."
_SPLIT_THE_SOURCE = (
    "No person is needed if source cells only fetch, and cells below them compute the results."
)
_LINKED_IMAGES = "cellwright.core.publishing.linked_images"
_FILES_IN_DETAIL = 8
_FINDINGS_IN_A_REPLY = 50


async def publish(
    core: WorkspaceManager,
    caller: Caller,
    workspace: Workspace,
    outputs: Sequence[str] | None,
    timeout: float | None,
    expected_revision: int | None,
    *,
    close: bool = False,
) -> Run:
    manifest, document = workspace.manifest, workspace.document
    workspace.require_open()
    require_python_notebook(workspace)
    paths = None if outputs is None else [await _output_path(workspace, path) for path in outputs]
    need = PermissionRequest("artifact.export", "a bundle")
    workspace.permissions.require_in_scope(caller, manifest, need)
    data_class = workspace.data_classes.output_class(caller)
    workspace.export_rules.require_class_may_leave(caller, manifest, data_class, "a bundle")
    await preflight(caller, workspace, "process")
    require_can_run(workspace)
    await workspace.notebook.catch_up()
    require_current(caller, workspace, [cell.id for cell in document], expected_revision)
    if not (cells := [cell for cell in document if cell.is_runnable]):
        raise Refusal("invalid_input", "The notebook has no code to prove. Call run_code first.")
    waivers_of(document)
    # The gate runs the cells, so it needs the same grants as running them.
    runner = workspace.permit(caller, execution_of(cells, timeout))
    revision, ahead = document.header.revision, list(workspace.queue.queued)

    async def work(job: Job) -> RunStatus:
        for earlier in ahead:
            job.set_phase(f"waiting for {earlier.run.id}")
            await job.unless_stopped(asyncio.wait(filter(None, [earlier.task])))
        if document.header.revision != revision:
            cause = f"The notebook moved on from revision {revision} before the gate could start"
            return job.refused(Refusal("stale_revision", f"{cause}. Publish again."))
        candidate = await candidate_of(workspace, job, paths, timeout)
        candidate = await with_sources(candidate, workspace, caller, None)
        async with run_gate(core, workspace, job, candidate) as result:
            status = await _conclude(caller, workspace, job, result)
        if close and status == "ok":
            await _close(core, caller, workspace, job, revision)
        return status

    run = workspace.jobs.record("gate", caller.actor, revision=revision)
    return workspace.jobs.start(run, work, runner).run


async def _close(
    core: WorkspaceManager, caller: Caller, workspace: Workspace, job: Job, revision: int
) -> None:
    """Closes the workspace as the gate's last step, unless that would end someone's work."""
    run = job.run
    await workspace.file.merge_edits()
    workspace.notebook.commit_typing()
    if job.stop.done():
        obstacle = f"{run.id} was stopped"
    elif workspace.manifest.taken_over:
        obstacle = "a person has taken it over"
    elif others := [one.run.id for one in workspace.jobs.active.values() if one is not job]:
        obstacle = f"closing would stop {some(others)}"
    elif workspace.document.header.revision != revision:
        obstacle = "the notebook has changed meanwhile"
    else:
        job.is_closing = True
        job.set_phase("closing the workspace")
        try:
            release = await core.close(caller, workspace)
        except Refusal as refusal:
            run.notes.append(f"Closing failed. {refusal} Call close_workspace to try again.")
            return
        if release:
            await workspace.jobs.finished(release)
            run.facts = {**release.facts, **run.facts}
        is_settled = release is None or release.status == "ok"
        run.notes.append(await closed_in_words(workspace, is_settled))
        run.notes += release.notes if release else []
        return
    run.notes.append(f"The workspace stays open, as {obstacle}. close_workspace closes it.")


async def _output_path(workspace: Workspace, path: str) -> str:
    if not path.strip() or "\0" in path:
        raise Refusal("invalid_input", "An output has no usable name. Name files or folders.")
    # A relative path is only normalised, as a cell that has not run yet may create the file.
    is_absolute = path.startswith("/")
    relative = await files_of(workspace).locate(path) if is_absolute else posixpath.normpath(path)
    if relative.partition("/")[0] in ("", ".."):
        raise Refusal(
            "outside_root",
            f"{some([path])} leads outside the workspace's folder. Use a path inside it.",
        )
    return relative


async def _conclude(
    caller: Caller, workspace: Workspace, job: Job, result: GateResult
) -> RunStatus:
    run, journal = job.run, workspace.journal
    facts = {"run": run.id, "revision": result.revision, "verdict": result.verdict}
    if result.waivers or result.sources:
        facts["waived"] = result.waived_in_words
    journal.record(run.actor, "gate.finished", **facts, failed=result.failed)
    is_undecided = result.needs_person and not result.failed
    if is_undecided:
        cause = "waivers leave" if result.waivers else "replay leaves"
        run.notes.append(f"The {cause} the verdict to a person. {result.waived_in_words}")
        run.notes += [_SPLIT_THE_SOURCE] if result.sources and not result.waivers else []
    else:
        run.facts["gate"] = result.meta(_FINDINGS_IN_A_REPLY)
        run.notes.append(describe(result))
    if result.failed:
        return job.refused(Refusal("gate_failed", _REJECTED))
    contents: list[Content] = []
    try:
        await job.unless_stopped(_permit_export(caller, workspace, job, result, contents))
        if is_undecided:
            run.notes.append(describe(result))
        await _register_inputs(workspace, result)
        await workspace.artifacts.sync(contents)
        await _register(workspace, run, result, contents)
    except Refusal as refusal:
        return job.refused(Refusal(refusal.code, f"Nothing is published. {refusal}"))
    finally:
        workspace.artifacts.discard_unrecorded(contents)
    run.facts["gate"] = result.meta()
    result.variants_tried = variants_tried(workspace)
    job.set_phase("writing the bundle")
    # Imported late and off the loop, as the libraries for Markdown and HTML are slow to load.
    finder = await asyncio.to_thread(import_module, _LINKED_IMAGES)
    result.linked_images = await finder.linked_images(caller, workspace, result)
    # Each `cellwright run` starts its revisions anew, so they would tell nothing.
    is_dated = workspace.manifest.one_shot
    bundle = await asyncio.to_thread(write_bundle, result, caller.root.own, is_dated)
    uris = [
        file.uri for file in (*result.inputs, *result.snapshot_files, *result.outputs) if file.uri
    ]
    workspace.artifacts.hold(workspace.manifest, caller.root.top / bundle.path, uris)
    where = {"path": bundle.path, "report": bundle.report, "digest": bundle.digest}
    run.facts["bundle"] = where
    journal.record(run.actor, "notebook.published", revision=result.revision, **where)
    run.notes.append(
        f"Published as {bundle.path}; a person can read its {posixpath.basename(bundle.report)}, "
        "and prove it again with `cellwright verify`."
    )
    run.notes += notes_on_inputs(result)
    if (now := workspace.document.header.revision) != result.revision:
        run.notes.append(f"The notebook has moved on to revision {now}, which is not proved.")
    return "ok"


async def _permit_export(
    caller: Caller, workspace: Workspace, job: Job, result: GateResult, contents: list[Content]
) -> None:
    """Stores the outputs and checks their export. One approval covers them and the waivers."""
    artifacts, rules, manifest = workspace.artifacts, workspace.export_rules, workspace.manifest
    for file in result.outputs:
        job.set_phase(f"registering {file.path}")
        contents.append(await artifacts.store_staged(file.content, file.sha256))
        contents[-1].private_mode = file.private_mode
        workspace.data_classes.require_safe(caller, file.path, contents[-1])
    for file in result.snapshot_files:
        if not reason_to_leave_out(file):
            rules.require_safe(caller, manifest, f"the snapshot {file.path}", file.warning)
    rules.require_room(caller, manifest, contents, "a bundle")
    files = {file.path: file.sha256 for file in result.outputs}
    waived = [str(waiver) for waiver in result.waivers]
    what = f"publishing revision {result.revision} of {result.notebook}"
    details = {"revision": result.revision, "files": files, "waivers": waived}
    if waived:
        what = f"{what}, waiving {some(waived)}"
    if result.sources:
        what = f"{what}, replaying {some([source.cell for source in result.sources])}"
        details["sources"] = {source.cell: source.snapshot.hash for source in result.sources}
    if waived or result.sources:
        details["effect"] = result.waived_in_words
    needs_person = result.needs_person or (bool(waived) and caller.policy.is_strict)
    need = PermissionRequest(
        "artifact.export", what, details, tuple(files), needs_person=needs_person
    )
    held = workspace.data_classes.output_class(caller)
    data_class = artifacts.at_least(caller.subject, held, *files.values())
    policy = posixpath.basename(caller.policy.name)
    allowed_by = "person" if caller.is_operator else f"policy {policy}"
    approvals: list[str] = []
    await job.waits.until_approved(
        lambda: rules.require_export(caller, manifest, data_class, need, is_unproved=False),
        on_request=approvals.append,
    )
    allowed_by = f"person (approval {approvals[-1]})" if approvals else allowed_by
    workspace.data_classes.raise_to(data_class)
    result.replay_allowed_by = allowed_by
    result.waivers = [replace(waiver, allowed_by=allowed_by) for waiver in result.waivers]


async def _register_inputs(workspace: Workspace, result: GateResult) -> None:
    """Registers the inputs that the gate has taken from the project."""
    manifest, store = workspace.manifest, workspace.journal.store
    for file in result.inputs:
        file.url = None if file.is_secret else workspace.artifacts.url_of(manifest, file.sha256)
    if not (locked := [(file, file.locked) for file in result.inputs if file.locked]):
        return
    await asyncio.to_thread(store.contents.sync, {file.sha256 for file, _ in locked})
    with store.transaction():
        for file, content in locked:
            data_class = file.data_class or "internal"
            file.uri = workspace.artifacts.record(
                manifest, manifest.name, file.path, content, "input", data_class, file.path
            ).uri


async def _register(
    workspace: Workspace, run: Run, result: GateResult, contents: Sequence[Content]
) -> None:
    used = sorted(file.uri for file in (*result.inputs, *result.snapshot_files) if file.uri)
    varying = {waiver.cell for waiver in result.waivers if waiver.kind == "varies"}
    varying |= {source.cell for source in result.sources}

    def add(file: GateFile, content: Content) -> Artifact:
        cell = last_of(file.cells)
        lineage = Lineage(
            result.notebook, result.revision, cell, used, result.environment.hash, run.id
        )
        artifact = workspace.artifacts.add_output(
            workspace.manifest, file.path, content, lineage, proved=cell not in varying
        )
        file.uri, file.data_class, file.warning = artifact.uri, artifact.data_class, artifact.pickle
        return artifact

    pairs = list(zip(result.outputs, contents, strict=True))
    added = await in_groups(workspace.journal.store, pairs, lambda pair: add(*pair))
    run.facts["artifacts"] = facts_for_a_reply(added)
    for file in result.outputs[:_FILES_IN_DETAIL]:
        run.notes.append(f"Registered {file.uri} ({size(file.size)}), from {last_of(file.cells)}.")
    if len(result.outputs) > _FILES_IN_DETAIL:
        run.notes.append(f"{count(len(result.outputs), 'output')} in all.")
    if unsafe := [file for file in result.outputs if file.warning]:
        run.notes.append(f"Unsafe: {some([file.path for file in unsafe])}. {unsafe[0].warning}")
