"""The tools of the `notebook` toolset that run, edit and read cells."""

from collections.abc import Callable
from itertools import count
from typing import Annotated, Any, Literal

from pydantic import Field

from cellwright import limits
from cellwright.core.actions import cells, takeover, workspaces
from cellwright.core.actions.cell_history import replaced_outputs, versions
from cellwright.core.actions.variants.results import variant_runs
from cellwright.core.actions.variants.start import VariantsRequest, start_variants
from cellwright.errors import Refusal
from cellwright.mcp import elicitation
from cellwright.mcp.arguments import Changing, Gained, InWorkspace, Listed, Offset, Seconds, Slow
from cellwright.mcp.calls import Call, ToolSpec, still_taken_over
from cellwright.notebook.edits import Edit
from cellwright.notebook.heuristics import CellType
from cellwright.replies.history import MOST_VERSIONS, cell_history
from cellwright.replies.notebook import NotebookReader, heading, outline, why
from cellwright.replies.paging import Pager
from cellwright.replies.reply import Reply
from cellwright.replies.variants import variant_title
from cellwright.store.records import Approval, Run
from cellwright.text import some

_DONE = {"insert": "inserted", "update": "updated", "move": "moved", "delete": "deleted"}


class Revising(Changing):
    expected_revision: int | None = None


class RunCode(Revising, Slow):
    code: str
    markdown: Annotated[str | None, Gained] = Field(None, description="Goes above the code")
    cell: str | None = Field(None, description="A new id, or one to replace")
    type: CellType | None = None
    scratch: bool = Field(False, description="Not in the notebook")
    inputs: Annotated[list[str], Listed] = Field([], description="Files for a private workspace")
    timeout: Seconds | None = Field(None, description="Seconds; default 1800")


async def run_code(call: Call, given: RunCode) -> Reply:
    """Append a Python cell and run it; returns its text, tables and plots. Variables persist.
    To fix a cell, pass its id as `cell`."""
    markdown = given.markdown if given.markdown and given.markdown.strip() else None
    code = cells.Code(given.code, given.cell, given.type, given.scratch, markdown)
    cells.check_code(call.core, call.caller, code, given.timeout)
    plan = await workspaces.plan_inputs(call.core, call.caller, given.inputs)
    workspace = await call.use(given.workspace, not given.expected_revision, bool(given.inputs))
    run = await cells.run_code(
        call.caller, workspace, code, plan, given.timeout, given.expected_revision
    )
    return await call.report(run, given.wait)


class RunCells(Revising, Slow):
    cells: Annotated[list[str], Listed] = Field([])
    restart: bool = Field(False, description="In a new kernel")
    cache: bool | None = Field(None, description="false forces a real run")
    timeout: Seconds | None = Field(None, description="Seconds a cell")


async def run_cells(call: Call, given: RunCells) -> Reply:
    """Run cells by id, stopping at the first error. With no `cells`: those that are stale, failed
    or not run, and whatever they need."""
    workspace = await call.use(given.workspace)
    run = await cells.run_cells(
        call.caller,
        workspace,
        given.cells,
        restart=given.restart,
        uses_cache=given.cache is not False,
        timeout=given.timeout,
        expected_revision=given.expected_revision,
    )
    return await call.report(run, given.wait) if run else Reply("Every cell is up to date.")


class RunVariants(Changing, Slow):
    variants: Annotated[list[dict[str, Any]], Listed] = Field(
        min_length=1, max_length=limits.VARIANTS, description='As [{"depth": 3}, {"depth": 5}]'
    )
    metrics: Annotated[list[str], Listed] = Field(
        min_length=1, max_length=limits.METRICS, description="Variable names"
    )
    runtime: str | None = None
    timeout: Seconds | None = None


async def run_variants(call: Call, given: RunVariants) -> Reply:
    """Try values for variables that the notebook sets to literals, side by side; returns a table
    of metrics. Changes nothing. To keep one, edit the value and run_cells."""
    workspace = await call.use(given.workspace)
    wanted = VariantsRequest(given.metrics, given.runtime, given.timeout)
    run = await start_variants(call.core, call.caller, workspace, given.variants, wanted)
    return await call.report(run, given.wait)


class WaitForRun(InWorkspace, Slow):
    run: str | None = Field(None, description="Default: the latest")


async def wait_for_run(call: Call, given: WaitForRun) -> Reply:
    """Wait for a `running` run, or for a person; returns new output and the outcome."""
    if question := await elicitation.take_returned(call):
        return await elicitation.wait_for_answer(call, question, given.wait)
    match await call.awaited(given.workspace, given.run):
        case list() as undone:
            what = some([approval.summary for approval in undone])
            text = f"Approved, but not done yet: {what}. Make that call again."
            return Reply(text, "waiting_human")
        case Approval() as question:
            return await elicitation.wait_for_answer(call, question, given.wait)
        case Run() as run:
            reply = await call.report(run, given.wait)
            reply.text = reply.text or f"{run.id} {run.status}"
            return reply
    assert call.workspace
    if not await call.wait_for_hand_back(call.workspace, given.wait):
        return still_taken_over("Call wait_for_run again; it answers as soon as they do.")
    ended = takeover.run_ended_meanwhile(call.workspace)
    reply = await call.report(ended, 0) if ended else Reply("")
    again = "The workspace is yours again. No call that waited for the person was done later."
    reply.text = f"{again}\n{reply.text}".strip()
    return reply


class ControlKernel(Changing, Slow):
    action: Literal["interrupt", "restart", "input"]
    text: str | None = None


async def control_kernel(call: Call, given: ControlKernel) -> Reply:
    """Interrupt a run, restart the kernel (variables are lost), or answer input() with `text`."""
    workspace = await call.use(given.workspace)
    if given.action == "restart":
        return await call.report(await cells.restart_kernel(call.caller, workspace), given.wait)
    if given.action == "input":
        if given.text is None:
            raise Refusal("invalid_input", "Give the answer as text.")
        return await call.report(
            await cells.answer_input(call.caller, workspace, given.text), given.wait
        )
    run = cells.interrupt(call.caller, workspace)
    return await call.report(run, given.wait) if run else Reply("Nothing is running.")


class EditCells(Revising):
    edits: Annotated[list[Edit], Listed] = Field(min_length=1, max_length=2 * limits.CELLS)


async def edit_cells(call: Call, given: EditCells) -> Reply:
    """Insert, update, move or delete cells without running them; all or nothing. An update takes
    `source`, or `old` (one exact match) and `new`. `before` and `after` are cell ids; inserts
    append by default."""
    workspace = await call.use(given.workspace)
    ids = await cells.edit_cells(call.caller, workspace, given.edits, given.expected_revision)
    done = [f"{_DONE[edit.op]} {cell_id}" for edit, cell_id in zip(given.edits, ids, strict=True)]
    return Reply(some(done, 40), facts={"edited": ids})


class ReadNotebook(InWorkspace):
    cell: str | None = None
    variable: str | None = None
    run: str | None = Field(None, description="For scratch or shell output")
    offset: Offset = Field(0, description="Lines to skip; in the outline, cells")
    grep: str | None = Field(None, description="Only lines matching this regex")
    history: bool = Field(False, description="Earlier code and outputs")


async def read_notebook(call: Call, given: ReadNotebook) -> Reply:
    """The outline; or one cell with its whole output, paged; or a variable's summary."""
    workspace = await call.use(given.workspace)
    if sum(choice is not None for choice in (given.cell, given.variable, given.run)) > 1:
        raise Refusal("invalid_input", "Give only one of cell, variable and run.")
    if given.history and given.cell is None:
        raise Refusal("invalid_input", "A history is that of one cell. Give cell too.")
    access = cells.NotebookAccess(call.caller, workspace, given.cell or given.variable or given.run)
    pager = Pager(given.offset, pattern=given.grep)

    async def page(read: Callable[[NotebookReader], Reply]) -> Reply:
        plots = workspace.plots_folder
        # A search of the whole notebook may take long, and keeps only what it finds.
        if given.cell or given.run:
            await call.wait_for_room()
        return await access.read_outputs(lambda rows: read(NotebookReader(rows, plots, pager)))

    if given.variable is not None:
        pager.feed(await access.describe_variable(given.variable))
        return Reply(pager.page())
    if given.cell is not None and given.history:
        earlier = versions(workspace, given.cell, MOST_VERSIONS)
        replaced = replaced_outputs(call.caller, workspace, given.cell)
        return await page(lambda reader: cell_history(earlier, replaced, call.caller, reader))
    if given.cell is not None:
        cell = workspace.document.cell(given.cell)
        title = f"{heading(workspace, cell)}, risk {cell.risk}{why(workspace, cell)}"
        return await page(lambda reader: reader.cell(cell, title))
    if given.run is not None:
        run = access.run(given.run)
        executions = [(e.label, e.key) for e in run.executions]
        for found in variant_runs(workspace, run) if run.kind == "variants" else ():
            titles = map(variant_title, count(1), found.variants)
            executions = list(zip(titles, found.outputs_keys, strict=False))
        return await page(lambda reader: reader.run(executions))
    if given.grep:
        everything = list(workspace.document)
        return await page(lambda reader: reader.search(everything))
    await access.update_staleness()
    return Reply(outline(workspace, given.offset), names_workspace=True)


TOOLS = [
    ToolSpec(run_code, "changes", needs=("cell.execute",), may_use_network=True),
    ToolSpec(run_cells, "changes", needs=("cell.execute",), may_use_network=True),
    ToolSpec(run_variants, "changes", needs=("cell.execute",), may_use_network=True),
    ToolSpec(wait_for_run, "reads", resumes_parked=True, may_use_network=True),
    ToolSpec(control_kernel, "changes", needs=("cell.execute",), may_use_network=True),
    ToolSpec(edit_cells, "changes", needs=("notebook.edit",)),
    ToolSpec(read_notebook, "reads", needs=("notebook.read",)),
]
