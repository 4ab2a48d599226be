"""Running, editing and reading a notebook's cells, and controlling its kernel."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.preflight import (
    execution_of,
    preflight,
    require_current,
    require_python_notebook,
)
from cellwright.core.budgets.own_folders import TEMPORARY, find_own
from cellwright.core.execution.executor import RunSpec
from cellwright.core.execution.stale_runs import StaleRun
from cellwright.core.inputs.import_plan import ImportPlan
from cellwright.core.jobs.jobs import Job
from cellwright.core.workspaces import preparation
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.rebuild import queue_rebuild
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.notebook.cell import Cell
from cellwright.notebook.document import Draft, check_cell_id, check_source_size
from cellwright.notebook.edits import Edit, apply_edit, apply_edits, markdown_id, put_markdown_above
from cellwright.notebook.heuristics import CellType
from cellwright.policy.rules import Capability
from cellwright.store.outputs import OutputReader
from cellwright.store.records import Run, RunStatus
from cellwright.text import count, shorten, some

T = TypeVar("T")
_REBUILD_WAIT_SECONDS = 30
_FEW_EDITS = 200


@dataclass(frozen=True)
class Code:
    """What run_code is to run: a new cell, one to replace, or scratch code."""

    source: str
    cell: str | None = None
    type: CellType | None = None
    scratch: bool = False
    markdown: str | None = None


def check_code(core: WorkspaceManager, caller: Caller, code: Code, timeout: float | None) -> None:
    """Checks run_code's arguments and grants, before a workspace is created for it."""
    core.permissions.require_granted(caller, "cell.execute")
    if not code.scratch:
        core.permissions.require_granted(caller, "notebook.edit")
    check_source_size(code.source)
    check_source_size(code.markdown or "")
    core.permissions.require_time(caller, None, timeout)
    if not code.source.strip():
        raise Refusal("invalid_input", "The code is empty. Give some Python to run.")
    if code.scratch and code.cell:
        raise Refusal("invalid_input", "Scratch code is no cell. Leave out cell or scratch.")
    if code.scratch and code.markdown:
        raise Refusal(
            "invalid_input", "Scratch code is not in the notebook. Leave out markdown or scratch."
        )
    if code.cell is not None:
        check_cell_id(code.cell)


async def run_code(
    caller: Caller,
    workspace: Workspace,
    code: Code,
    plan: ImportPlan,
    timeout: float | None,
    expected_revision: int | None,
) -> Run:
    """Checks, records the run with its cell, and queues it. `_run_in_kernel` is what follows."""
    require_python_notebook(workspace)
    await workspace.importer.check(plan)
    needs = [execution_of([Cell(code.cell or "", "code", code.source)], timeout)]
    needs += plan.needs(workspace.manifest.in_place)
    if not code.scratch:
        shown = {"cell": code.cell, "code": code.source}
        shown |= {"markdown": code.markdown} if code.markdown else {}
        needs.append(PermissionRequest("notebook.edit", code.cell or "a new cell", shown))
    replaced = [code.cell] if code.cell else []
    replaced += [markdown_id(code.cell)] if code.cell and code.markdown else []
    caller = await preflight(
        caller,
        workspace,
        "kernel",
        *needs,
        inputs=plan if plan.transfers else None,
        cell_ids=replaced,
        expected_revision=expected_revision,
    )
    if not code.scratch:
        workspace.file.require_saveable()
    old = workspace.document.by_id.get(code.cell or "")
    queue_rebuild(caller, workspace, old.id if old and old.source != code.source else None)
    cell, run = _record_code(caller, workspace, code)
    queue_run(workspace, run, RunSpec(caller, [cell], caller.policy.cell_time_limit(timeout)), plan)
    return run


def _record_code(caller: Caller, workspace: Workspace, code: Code) -> tuple[Cell, Run]:
    """Commits the cell and its run together. Scratch code records only the run."""
    if code.scratch:
        run = workspace.jobs.record("scratch", caller.actor, code=code.source)
        return Cell("scratch", "code", code.source), run
    with workspace.notebook.changing(caller.actor) as draft:
        old = draft.cell(code.cell) if code.cell is not None and code.cell in draft else None
        if old and not old.is_code:
            advice = f"{old.id} is {old.kind}, not code. Use a new id, or edit_cells."
            raise Refusal("invalid_input", advice)
        cell_id = code.cell or draft.new_id()
        if code.markdown:
            put_markdown_above(draft, cell_id, code.markdown)
        edit = Edit(
            op="update" if old else "insert", cell=cell_id, source=code.source, type=code.type
        )
        cell = draft.cell(apply_edit(draft, edit))
        return cell, workspace.jobs.record("cells", caller.actor, [cell.id])


def queue_run(
    workspace: Workspace, run: Run, spec: RunSpec, plan: ImportPlan | None = None
) -> None:
    workspace.queue.submit(run, spec, lambda job: _run_in_kernel(workspace, job, spec, plan))


async def _run_in_kernel(
    workspace: Workspace, job: Job, spec: RunSpec, plan: ImportPlan | None
) -> RunStatus:
    """The job of a run of cells, once it is first in the kernel's queue."""
    await job.unless_stopped(_prepare(workspace, job, plan))
    return await workspace.queue.execute(job, spec)


async def _prepare(workspace: Workspace, job: Job, plan: ImportPlan | None) -> None:
    await preparation.prepare_machine(workspace, job)
    if plan:
        await workspace.importer.carry_out(plan, job)
    await workspace.originals.follow(job)


async def run_cells(
    caller: Caller,
    workspace: Workspace,
    ids: Sequence[str] | None,
    *,
    restart: bool = False,
    timeout: float | None = None,
    expected_revision: int | None = None,
    allow_input: bool = True,
    uses_cache: bool = True,
) -> Run | None:
    """Queues these cells, or else the stale ones. Returns None if every result is current."""
    _require_in_scope(caller, workspace, "cell.execute")
    require_python_notebook(workspace)
    if restart:
        _require_own_kernel(workspace)
        await preflight(caller, workspace, "machine")
    else:
        await preflight(caller, workspace, "kernel")
    if not caller.is_person:
        await workspace.notebook.catch_up()
    if not ids and not restart:
        await workspace.originals.look(caller, is_news=False)
        await workspace.queue.look()
    if not ids:
        await workspace.notebook.simulate(len(workspace.document))
    workspace.notebook.commit_typing()
    document, refresh = workspace.document, None
    if ids:
        require_current(caller, workspace, ids, expected_revision)
        chosen = [document.cell(cell_id) for cell_id in dict.fromkeys(ids)]
    else:
        refresh = StaleRun(document, workspace.dataflow, replays=uses_cache)
        on_the_way = workspace.queue.pending_cells()
        planned = refresh.plan(lambda cell: (cell.id, cell.version) in on_the_way)
        chosen = [cell for cell in document if cell.is_runnable] if restart else planned
        refresh.may_add = lambda cell: workspace.permissions.allows_unasked(
            caller, workspace.manifest, execution_of([cell], timeout)
        )
        require_current(caller, workspace, [cell.id for cell in chosen], expected_revision)
    cells = [cell for cell in chosen if cell.is_runnable]
    if ids and not cells:
        raise Refusal(
            "invalid_input",
            f"{some(ids)}: not code, empty, or tagged skip-execution. Name a code cell.",
        )
    if not cells and restart:
        return await restart_kernel(caller, workspace)
    # A package may have to go, which can make cells stale.
    if not cells and not workspace.layer_upkeep.is_behind:
        assert refresh
        await workspace.queue.end_without_cells(refresh)
        return next((j.run for j in reversed(workspace.queue.queued) if j.cells), None)
    shown = cells or [Cell("", "code", "# The cells that a change of packages makes stale")]
    caller = workspace.permit(caller, execution_of(shown, timeout, restart))
    time_limit = caller.policy.cell_time_limit(timeout)
    workspace.file.require_saveable()
    if restart:
        await _stop_kernel(caller, workspace)
    elif ids:
        queue_rebuild(caller, workspace)
    else:
        # A refresh is a rebuild too.
        workspace.manifest.cells_to_rebuild = None
    run = workspace.jobs.record("cells", caller.actor, [cell.id for cell in cells])
    considered = chosen if ids else document
    if skipped := [cell.id for cell in considered if cell.has_tag("skip-execution")]:
        run.notes.append(f"Skipped, as tagged skip-execution: {some(skipped)}.")
    if unknown := [cell.id for cell in considered if cell.is_of_unknown_kind]:
        run.notes.append(
            f"Skipped, as the cell_type is not code, markdown or raw: {some(unknown)}."
        )
    queue_run(workspace, run, RunSpec(caller, cells, time_limit, allow_input, uses_cache, refresh))
    return run


async def edit_cells(
    caller: Caller, workspace: Workspace, edits: Sequence[Edit], expected_revision: int | None
) -> list[str]:
    await check_edits(caller, workspace, edits, expected_revision)
    if len(edits) <= _FEW_EDITS:
        with workspace.notebook.changing(caller.actor) as draft:
            return apply_edits(draft, edits)

    def plan() -> Callable[[Draft], list[str]]:
        require_current(caller, workspace, [e.cell for e in edits if e.cell], expected_revision)
        return lambda draft: apply_edits(draft, edits)

    prepared = await workspace.notebook.prepare(plan)
    workspace.require_open()
    workspace.journal.require_turn(caller.actor)
    with workspace.notebook.changing(caller.actor, prepared=prepared):
        return prepared.result


async def check_edits(
    caller: Caller, workspace: Workspace, edits: Sequence[Edit], expected_revision: int | None
) -> None:
    _require_in_scope(caller, workspace, "notebook.edit")
    if expected_revision is not None or any(edit.op != "insert" for edit in edits):
        await workspace.notebook.catch_up()
    require_current(caller, workspace, [e.cell for e in edits if e.cell], expected_revision)
    workspace.file.require_saveable()
    if caller.policy.capabilities is not None:
        shown = [edit.model_dump(exclude_none=True) for edit in edits]
        need = PermissionRequest("notebook.edit", count(len(edits), "edit"), {"edits": shown})
        workspace.permit(caller, need)


async def restart_kernel(caller: Caller, workspace: Workspace) -> Run:
    workspace.require_open()
    _require_own_kernel(workspace)
    need = PermissionRequest("cell.execute", "a restart", {"action": "restart"})
    await preflight(caller, workspace, "machine", need)
    await _stop_kernel(caller, workspace)
    # Only then, as a file may have been put there in order to outlast the restart.
    must_free = workspace.budget.lacks_disk(caller) and not workspace.machine.remote
    if own := must_free and find_own(workspace.state_folder, TEMPORARY):
        await workspace.budget.disk.free(*own)
    run = workspace.jobs.record("open", caller.actor)
    if must_free:
        run.notes.append(f"{TEMPORARY} was emptied, as the budget for disk was used up.")
    queue_run(workspace, run, RunSpec(caller))
    return run


def _require_own_kernel(workspace: Workspace) -> None:
    if workspace.kernel.is_shared:
        raise Refusal(
            "denied",
            "This kernel belongs to a person's notebook, and only they restart it. Run the cells "
            f"again by their ids, or ask the person. {workspace.tab.by_hand('restart')}".strip(),
        )


async def _stop_kernel(caller: Caller, workspace: Workspace) -> None:
    workspace.require_open()
    await workspace.queue.stop_everything(caller.actor, "The kernel was restarted")
    # Someone may have closed it meanwhile.
    workspace.require_open()


def interrupt(caller: Caller, workspace: Workspace) -> Run | None:
    """Stops what the kernel is doing or, if it is idle, the latest shell command or import."""
    # No limit on calls applies to stopping code.
    _require_in_scope(caller, workspace, "cell.execute")
    job = workspace.queue.current or next(reversed(workspace.jobs.active.values()), None)
    if job is None:
        return None
    workspace.journal.record(caller.actor, "run.interrupted", run=job.run.id)
    job.ask_to_stop("It was asked to stop")
    return job.run


async def answer_input(caller: Caller, workspace: Workspace, text: str) -> Run:
    _require_in_scope(caller, workspace, "cell.execute")
    return await workspace.stdin.answer(workspace.kernel.client, text)


class NotebookAccess:
    """A caller's permission to read one part of a notebook, and what it can read with that."""

    def __init__(self, caller: Caller, workspace: Workspace, part: str | None = None) -> None:
        part = part or "the notebook"
        workspace.permit(caller, PermissionRequest("notebook.read", part, {"part": part}))
        self._caller, self._workspace = caller, workspace

    def run(self, run_id: str) -> Run:
        return self._workspace.jobs.find(run_id)

    def environment(self) -> object:
        return self._workspace.packages.record()

    async def update_staleness(self) -> None:
        await self._workspace.queue.look()

    async def read_outputs(self, read: Callable[[OutputReader], T]) -> T:
        """Calls `read` in a thread, on a snapshot that has all the output so far."""
        workspace = self._workspace
        workspace.router.flush()
        for job in workspace.jobs.active.values():
            if job.recorder:
                workspace.jobs.secure_output(job.run)
        with workspace.journal.store.output_snapshot() as outputs:
            return await asyncio.to_thread(read, outputs)

    async def describe_variable(self, name: str) -> str:
        caller, workspace = self._caller, self._workspace
        workspace.budget.require_running(caller)
        if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", name):
            raise Refusal(
                "invalid_input",
                f"{shorten(name, 80)!r} is not a name. For an expression, use scratch code.",
            )
        if "." in name:
            # An attribute may be a property, which is code.
            workspace.permit(caller, PermissionRequest("cell.execute", name, {"code": name}))
        if (rebuild := queue_rebuild(caller, workspace)) and rebuild.task:
            await asyncio.wait([rebuild.task], timeout=_REBUILD_WAIT_SECONDS)
        answer = await workspace.queue.ask_guest("kernel.describe", "variable", name)
        if "summary" not in answer:
            names = some([str(known) for known in answer["names"]], 40) or "none"
            raise Refusal("not_found", f"There is no variable {name}. The variables are: {names}.")
        return str(answer["summary"])


def _require_in_scope(caller: Caller, workspace: Workspace, capability: Capability) -> None:
    workspace.permissions.require_in_scope(
        caller, workspace.manifest, PermissionRequest(capability, "a call")
    )
    workspace.journal.require_turn(caller.actor)
