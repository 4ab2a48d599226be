"""What a caller can do with a notebook. Each action checks, records, and then performs."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.events import may_read
from cellwright.core.execution.executor import RunSpec
from cellwright.core.execution.stale_runs import StaleRun
from cellwright.core.inputs.import_plan import ImportPlan
from cellwright.core.jobs.jobs import Job
from cellwright.core.workspaces import preparation
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.notebook.cell import Cell
from cellwright.notebook.document import check_cell_id, check_source_size
from cellwright.notebook.edits import Edit, apply_edit, apply_edits
from cellwright.notebook.heuristics import CellType, Risk
from cellwright.policy.rules import Capability
from cellwright.store.outputs import OutputReader
from cellwright.store.records import Run
from cellwright.text import count, shorten, some

T = TypeVar("T")


@dataclass(frozen=True)
class Code:
    source: str
    cell: str | None = None
    type: CellType | None = None
    scratch: bool = False


def check_code(core: WorkspaceManager, caller: Caller, code: Code, timeout: float | None) -> None:
    """What can be refused before a workspace is created for it."""
    core.permissions.require_granted(caller, "cell.execute")
    if not code.scratch:
        core.permissions.require_granted(caller, "notebook.edit")
    check_source_size(code.source)
    core.permissions.require_time(caller, None, timeout)
    if not code.source.strip():
        raise Refusal("invalid_input", "The code is empty. Give some Python to run.")
    if code.scratch and code.cell:
        raise Refusal("invalid_input", "Scratch code is no cell. Leave out cell or scratch.")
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
    await workspace.importer.check(plan)
    await _admit_code(caller, workspace)
    if plan.transfers:
        await workspace.importer.admit(caller, plan)
    if code.cell or expected_revision is not None:
        await workspace.notebook.catch_up()
    require_current(caller, workspace, [code.cell], expected_revision)
    needs = [
        execution_of([Cell(code.cell or "", "code", code.source)], timeout),
        *plan.needs(workspace.manifest.in_place),
    ]
    if not code.scratch:
        needs.append(
            PermissionRequest(
                "notebook.edit", code.cell or "a new cell", {"cell": code.cell, "code": code.source}
            )
        )
    caller = workspace.permit(caller, *needs)
    if code.scratch:
        cell = Cell("scratch", "code", code.source)
        run = workspace.jobs.record("scratch", caller.actor, code=code.source)
    else:
        workspace.file.require_saveable()
        with workspace.notebook.changing(caller.actor) as draft:
            exists = code.cell is not None and code.cell in draft
            if exists and not (replaced := draft.cell(str(code.cell))).is_code:
                raise Refusal(
                    "invalid_input",
                    f"{replaced.id} is {replaced.kind}, not code. Use a new id, or edit_cells.",
                )
            edit = Edit(
                op="update" if exists else "insert",
                cell=code.cell,
                source=code.source,
                type=code.type,
            )
            cell = draft.cell(apply_edit(draft, edit))
            run = workspace.jobs.record("cells", caller.actor, [cell.id])
    workspace.queue.submit(run, order_for(caller, workspace, [cell], timeout, plan))
    return run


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
    """There is no run if every result is current."""
    _require_in_scope(caller, workspace, "cell.execute")
    if restart:
        _require_own_kernel(workspace)
    await (workspace.admit(caller) if restart else _admit_code(caller, workspace))
    if not caller.is_person:
        await workspace.notebook.catch_up()
    if not ids and not restart:
        await workspace.originals.look(caller, is_news=False)
        await workspace.queue.look()
    workspace.notebook.take_in_typing()
    document = workspace.document
    refresh = None if ids else StaleRun(document, workspace.dataflow)
    if refresh is None:
        assert ids
        require_current(caller, workspace, ids, expected_revision)
        chosen = [document.cell(cell_id) for cell_id in dict.fromkeys(ids)]
    else:
        on_the_way = workspace.queue.cells_on_the_way()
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
    if not cells:
        assert refresh
        await workspace.queue.end_without_cells(refresh)
        return next((j.run for j in reversed(workspace.queue.queued) if j.cells), None)
    caller = workspace.permit(caller, execution_of(cells, timeout, restart))
    order = order_for(caller, workspace, cells, timeout)
    order = replace(order, allow_input=allow_input, uses_cache=uses_cache, refresh=refresh)
    workspace.file.require_saveable()
    if restart:
        await _stop_kernel(caller, workspace)
    run = workspace.jobs.record("cells", caller.actor, [cell.id for cell in cells])
    considered = chosen if ids else document
    if skipped := [cell.id for cell in considered if cell.has_tag("skip-execution")]:
        run.notes.append(f"Skipped, as tagged skip-execution: {some(skipped)}.")
    if unknown := [cell.id for cell in considered if cell.is_of_unknown_kind]:
        run.notes.append(
            f"Skipped, as the cell_type is not code, markdown or raw: {some(unknown)}."
        )
    workspace.queue.submit(run, order)
    return run


async def edit_cells(
    caller: Caller, workspace: Workspace, edits: Sequence[Edit], expected_revision: int | None
) -> list[str]:
    _require_in_scope(caller, workspace, "notebook.edit")
    if expected_revision is not None or any(edit.op != "insert" for edit in edits):
        await workspace.notebook.catch_up()
    require_current(caller, workspace, [edit.cell for edit in edits], expected_revision)
    workspace.file.require_saveable()
    if caller.policy.capabilities is not None:
        shown = [edit.model_dump(exclude_none=True) for edit in edits]
        workspace.permit(
            caller, PermissionRequest("notebook.edit", count(len(edits), "edit"), {"edits": shown})
        )
    with workspace.notebook.changing(caller.actor) as draft:
        return apply_edits(draft, edits)


async def restart_kernel(caller: Caller, workspace: Workspace) -> Run:
    workspace.require_open()
    _require_own_kernel(workspace)
    await workspace.admit(caller)
    workspace.permit(caller, PermissionRequest("cell.execute", "a restart", {"action": "restart"}))
    await _stop_kernel(caller, workspace)
    run = workspace.jobs.record("open", caller.actor)
    workspace.queue.submit(run, order_for(caller, workspace))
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
    # Stopping code is never rationed.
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
        """In a thread, on a snapshot that has all the output so far."""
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
        answer = await workspace.queue.ask_guest("describe", "variable", name)
        if "summary" not in answer:
            names = some([str(known) for known in answer["names"]], 40) or "none"
            raise Refusal("not_found", f"There is no variable {name}. The variables are: {names}.")
        return str(answer["summary"])


def _require_in_scope(caller: Caller, workspace: Workspace, capability: Capability) -> None:
    workspace.permissions.require_in_scope(
        caller, workspace.manifest, PermissionRequest(capability, "a call")
    )
    workspace.journal.require_turn(caller.actor)


async def _admit_code(caller: Caller, workspace: Workspace) -> None:
    workspace.require_open()
    await workspace.admit(caller, uses_kernel=True)
    workspace.budget.require_running(caller)


def execution_of(
    cells: Sequence[Cell], timeout: float | None, restart: bool = False
) -> PermissionRequest:
    what = some([cell.id for cell in cells if cell.id]) or shorten(cells[0].source, 200)
    risks = {cell.risk for cell in cells}
    risk: Risk = "high" if "high" in risks else "medium" if "medium" in risks else "low"
    code = "\n\n# ---- next cell ----\n".join(cell.source for cell in cells)
    options = {"timeout": timeout, "restart": restart}
    details = {"code": code, **{name: value for name, value in options.items() if value}}
    return PermissionRequest("cell.execute", what, details, risk=risk, seconds=timeout)


def order_for(
    caller: Caller,
    workspace: Workspace,
    cells: Sequence[Cell] = (),
    timeout: float | None = None,
    plan: ImportPlan | None = None,
) -> RunSpec:
    async def prepare(job: Job) -> None:
        await preparation.furnish(workspace, job)
        if plan:
            await workspace.importer.carry_out(plan, job)
        await workspace.originals.follow(job)

    launch = workspace.launcher.launch_for(
        caller, workspace.manifest.start_folder, is_for_cells=True
    )
    return RunSpec(caller, launch, cells, caller.policy.cell_time_limit(timeout), prepare=prepare)


def require_current(
    caller: Caller,
    workspace: Workspace,
    cell_ids: Sequence[str | None],
    expected_revision: int | None,
) -> None:
    """The refusal's reply opens with the differences, so a second attempt is an informed one."""
    workspace.require_open()
    workspace.notebook.take_in_typing()
    document, named = workspace.document, set(cell_ids)
    audience = None if caller.is_person else workspace.notebook.audience
    typing = [name for name in cell_ids if name and audience and audience.is_typing_in(name)]
    unseen = {
        event.data["cell"]: None
        for event in workspace.journal.unseen(caller)
        if event.type in ("cell.inserted", "cell.updated", "cell.deleted")
        and event.data["cell"] in named
    }
    revision = document.header.revision
    if typing:
        cause = f"A person is typing in {some(typing)}"
    elif unseen:
        cause = f"{some(list(unseen))} changed since you last saw the notebook"
    elif expected_revision not in (None, revision):
        cause = f"The notebook is at revision {revision}, not {expected_revision}"
    else:
        return
    present = [document.by_id[i] for i in typing or unseen or cell_ids if i and i in document.by_id]
    if not may_read(caller, workspace):
        present = []
    sources = [
        f"\n{c.id} (v{c.version}) now reads:\n{shorten(c.source, 1500)}" for c in present[:3]
    ]
    when = " in a few seconds," * bool(typing)
    raise Refusal(
        "stale_revision",
        f"{cause}, so nothing was done. Call again{when} if you still mean it.{''.join(sources)}",
    )
