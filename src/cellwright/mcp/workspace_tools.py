"""The tools of the `notebook` toolset that concern a workspace as a whole."""

from typing import Annotated

from pydantic import Field

from cellwright.errors import Refusal
from cellwright.mcp.arguments import Arguments, Changing, InWorkspace, Listed, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.notebook.ipynb import metadata_value
from cellwright.replies import status
from cellwright.replies.notebook import outline
from cellwright.replies.reply import Reply
from cellwright.text import shorten, timestamp
from cellwright.workspaces import notebook_actions as actions
from cellwright.workspaces.core import Wanted
from cellwright.workspaces.workspace import Workspace

_OUTLINE_BYTES = 3500


class Open(Changing, Slow):
    notebook: str | None = Field(None, description=".ipynb under the root, existing or new")
    runtime: str | None = Field(None, description="Default: local")
    inputs: Annotated[list[str], Listed] = Field([], description="Files or folders under the root")
    in_place: bool | None = Field(None, description="Work in the root itself, not a private folder")
    account: str | None = None
    task: str | None = Field(None, max_length=200, description="Your own id for this task")


async def open_workspace(call: Call, given: Open) -> Reply:
    """Create or resume a workspace: one task's notebook, kernel and folder. Optional, as run_code
    creates one. `workspace` names it."""
    runtime = given.runtime and given.runtime.strip()
    if given.account:
        call.core.providers.get(runtime or call.caller.settings.runtime)
        raise Refusal("invalid_input", "This runtime has no accounts. Leave out account.")
    notebook = given.notebook and actions.locate_notebook(call.caller, given.notebook)
    wanted = Wanted(given.workspace, notebook or None, runtime or None, given.in_place, given.task)
    workspace, run = await actions.open_workspace(call.core, call.caller, wanted, given.inputs)
    call.workspace = workspace
    reply = await call.report(run, given.wait) if run else Reply("")
    lines = [outline(workspace, budget=_OUTLINE_BYTES), reply.text, *_remarks(workspace, bool(run))]
    reply.text = "\n".join(filter(None, lines))
    reply.facts["manifest"] = status.manifest_facts(workspace.manifest)
    return reply


def _remarks(workspace: Workspace, opened_now: bool) -> list[str]:
    remarks = []
    language = metadata_value(workspace.document.header.fields, "kernelspec", "language")
    if language and language.lower() != "python":
        remarks.append(f"The notebook is written in {shorten(language, 30)}; the kernel is Python.")
    if workspace.manifest.in_place:
        remarks.append("It works in place: code and file tools change the project's own files.")
    if not opened_now:
        job = workspace.queue.current
        remarks.append(
            f"{job.run.id} is still going; wait_for_run shows its output."
            if job
            else "The kernel is running, with its variables."
        )
    return remarks


async def list_workspaces(call: Call, given: Arguments) -> Reply:
    """List your workspaces, and this server's version."""
    return status.workspace_list(call.core.owned(call.caller))


class Status(InWorkspace):
    log: int = Field(0, ge=0, description="Also show this many of the latest events")
    event_type: str | None = Field(None, description="Such as cell, run or kernel.died")


async def workspace_status(call: Call, given: Status) -> Reply:
    """A workspace's state, kernel, hardware, folder, and what is enforced."""
    workspace = await call.use(given.workspace)
    most = min(given.log, 1000) or (20 if given.event_type else 0)
    hardware = await workspace.machine.hardware()
    events = list(call.core.store.events.last(workspace.manifest.id, given.event_type, most))
    return status.workspace_status(workspace, call.caller.policy, hardware, events)


async def close_workspace(call: Call, given: Changing) -> Reply:
    """Stop the kernel when the task is done. The notebook and log stay; the folder stays until
    expiry."""
    workspace = await call.use(given.workspace)
    await call.core.close(call.caller, workspace)
    manifest = workspace.manifest
    text = f"Closed. The notebook is {manifest.notebook}."
    if not manifest.in_place and workspace.state_folder.exists():
        text += f" Files stay in {workspace.machine.location} until {timestamp(manifest.expires)}."
    return Reply(text)


class Import(Changing, Slow):
    source: str = Field(description="A file or folder under the root")
    path: str | None = Field(None, description="Where it goes; default: the same relative path")


async def import_artifact(call: Call, given: Import) -> Reply:
    """Copy project files into the workspace's folder, as read-only inputs."""
    plan = await actions.plan_inputs(call.caller, [given.source], given.path)
    workspace = await call.use(given.workspace)
    return await call.report(await actions.import_inputs(call.caller, workspace, plan), given.wait)


TOOLS = [
    ToolSpec(open_workspace, "adds"),
    ToolSpec(list_workspaces, "reads"),
    ToolSpec(workspace_status, "reads"),
    ToolSpec(close_workspace, "changes"),
    ToolSpec(import_artifact, "adds"),
]
