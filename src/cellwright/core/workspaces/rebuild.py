"""Rebuilds the variables of a kernel that was stopped as idle, before any other code runs."""

from dataclasses import replace

from cellwright.core.access.caller import SYSTEM, Caller
from cellwright.core.execution.executor import RunSpec
from cellwright.core.execution.rebuild_plan import repeatable_cells
from cellwright.core.execution.stale_runs import StaleRun
from cellwright.core.jobs.jobs import Job
from cellwright.core.workspaces import preparation
from cellwright.core.workspaces.idle import may_rebuild
from cellwright.core.workspaces.workspace import Workspace
from cellwright.notebook.trace import is_file
from cellwright.store.records import RunStatus


def queue_rebuild(caller: Caller, workspace: Workspace, replaced: str | None = None) -> Job | None:
    """Queues the rebuild as a run of its own, if one is due. `replaced` is to get new code."""
    manifest, by_id = workspace.manifest, workspace.document.by_id
    versions = {i: v for i, v in (manifest.cells_to_rebuild or {}).items() if i in by_id}
    versions.pop(replaced or "", None)
    if not versions:
        manifest.cells_to_rebuild = None
        return None
    with workspace.journal.transaction():
        run = workspace.jobs.record("cells", SYSTEM, list(versions), rebuilds=True)
        manifest.cells_to_rebuild = None
    time_limit = caller.policy.cell_time_limit(None)
    spec = RunSpec(caller, time_limit=time_limit, allow_input=False, uses_cache=True)
    workspace.queue.submit(run, spec, lambda job: _rebuild(workspace, job, spec, versions))
    return workspace.queue.queued[-1]


async def _rebuild(
    workspace: Workspace, job: Job, spec: RunSpec, versions: dict[str, int]
) -> RunStatus:
    document, dataflow, queue = workspace.document, workspace.dataflow, workspace.queue
    await job.unless_stopped(preparation.prepare_machine(workspace, job))
    await job.unless_stopped(workspace.originals.follow(job))
    client = await queue.await_kernel(job, spec.caller, tells=False)
    # The cells were safe to repeat when the kernel stopped. Their files may have changed since.
    traces = [cell.trace for cell in document if cell.trace]
    files = dataflow.files_read() | {r for trace in traces for r in trace.writes if is_file(r)}
    await job.unless_stopped(dataflow.look(client, False, files))
    unchanged = (cell for cell in document if versions.get(cell.id) == cell.version)
    allowed = {cell.id for cell in unchanged if may_rebuild(workspace, spec.caller, cell)}
    job.cells = repeatable_cells(document.flow_to(None), dataflow.held, allowed)
    planned = {cell.id for cell in job.cells}
    if left_out := [cell_id for cell_id in versions if cell_id not in planned]:
        workspace.journal.record(SYSTEM, "kernel.not_rebuilt", cells=left_out)
    refresh = StaleRun(document, dataflow, replays=True)
    refresh.keep_to(job.cells)
    return await queue.execute(job, replace(spec, cells=job.cells, refresh=refresh))
