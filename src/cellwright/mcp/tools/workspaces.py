"""The `notebook` toolset's tools for workspaces, artifacts, packages, questions and publishing."""

import time
from typing import Annotated

from pydantic import Field, StringConstraints

from cellwright import limits
from cellwright.core.actions import colab, exports, publishing, secrets, uploads, workspaces
from cellwright.core.actions.approvals import ask_question
from cellwright.core.actions.events import last_events, may_read
from cellwright.core.actions.packages import check_install, start_install
from cellwright.core.actions.runs import Activity
from cellwright.core.workspaces import recap
from cellwright.core.workspaces.index import OpenRequest
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.mcp import elicitation
from cellwright.mcp.arguments import Arguments, Changing, Gained, InWorkspace, Listed, Seconds, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.notebook.language import other_language
from cellwright.replies import status
from cellwright.replies.links import page_url
from cellwright.replies.notebook import outline
from cellwright.replies.questions import secret_is_set
from cellwright.replies.recap import MOST_LISTED, resumed, workspace_list
from cellwright.replies.reply import Reply
from cellwright.runtimes.registry import configured_runtimes

_OUTLINE_BYTES = 3500
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Option = Annotated[_Text, Field(max_length=limits.OPTION_CHARACTERS)]


class OpenWorkspace(Changing, Slow):
    notebook: str | None = Field(None, description="An .ipynb, even new; or a Colab URL")
    runtime: str | None = Field(
        None,
        description="local (default), colab, colab:T4 (or L4, G4, A100, H100, v5e1, v6e1; "
        "+highmem), colab-tab (the user's own tab), jupyter:NAME, kubernetes. With `workspace`, "
        "moves it",
    )
    inputs: Annotated[list[str], Listed] = Field([], description="Makes it private")
    in_place: bool | None = Field(None, description="false: sees only its inputs")
    python: str | None = Field(None, description="Default: .venv; a path, or base")
    account: str | None = Field(None, description="For Colab")
    task: str | None = Field(None, max_length=200, description="Your own id")


async def open_workspace(call: Call, given: OpenWorkspace) -> Reply:
    """Create or resume a workspace: one task's notebook, kernel and folder. Optional, as run_code
    creates one."""
    runtime = given.runtime and given.runtime.strip()
    wanted = OpenRequest(
        given.workspace,
        given.notebook,
        runtime or None,
        given.in_place,
        given.task,
        account=given.account or None,
        python=given.python or None,
    )
    wanted = await workspaces.resolve_notebook(call.core, call.caller, wanted)
    began = time.time()
    workspace, run = await workspaces.open_workspace(call.core, call.caller, wanted, given.inputs)
    call.workspace = workspace
    reply = await call.report(run, given.wait) if run else Reply("")
    if reply.status == "refused":
        return reply
    lines = []
    if may_read(call.caller, workspace):
        is_move = run is not None and run.kind == "move"
        earlier = None if is_move else await recap.on_resuming(call.caller, workspace, began)
        lines += resumed(earlier, call.reply_redactor) if earlier else []
        lines.append(outline(workspace, budget=_OUTLINE_BYTES))
    lines += [reply.text, *_remarks(workspace, bool(run))]
    lines += status.secrets_in_words(workspace, call.caller)
    reply.text = "\n".join(filter(None, lines))
    reply.names_workspace = True
    reply.facts["manifest"] = status.manifest_facts(workspace.manifest)
    return reply


def _remarks(workspace: Workspace, opened_now: bool) -> list[str]:
    remarks = []
    if language := other_language(workspace.document.header.fields):
        remarks.append(f"The notebook is written in {language}, so it can be edited but not run.")
    remarks.append(status.kind_in_words(workspace.manifest))
    if not opened_now:
        job = Activity.of(workspace).in_kernel
        remarks.append(
            f"{job.run.id} is still going; wait_for_run shows its output."
            if job
            else "The kernel is running, with its variables."
        )
    return remarks


async def list_workspaces(call: Call, given: Arguments) -> Reply:
    """List your workspaces, their results, and Colab runtimes."""
    runtimes, lines = [], configured_runtimes(call.caller.settings)
    lines += [f"Object store: store://{name}/" for name in call.caller.settings.stores]
    if "colab" in call.caller.settings.toolsets:
        try:
            listing = await colab.list_runtimes(call.core, call.caller)
            runtimes = listing.runtimes
            lines += [f"The Colab account may have: {listing.eligible}"] if listing.eligible else []
        except Refusal as refusal:
            lines.append(f"Colab's runtimes are not listed. {refusal}")
    for runtime in runtimes:
        attach = f'not ours; open_workspace(runtime="colab:@{runtime.name}") attaches to it'
        use = f"used by {runtime.workspace}" if runtime.workspace else attach
        lines.append(f"Colab runtime {runtime.name} ({runtime.kind}): {use}")
    lines += filter(None, [await workspaces.work_elsewhere(call.core, call.caller)])
    recent, older = await recap.of_workspaces(call.core, call.caller, MOST_LISTED)
    reply = workspace_list(recent, older, lines, call.reply_redactor)
    reply.facts["runtimes"] = [vars(runtime) for runtime in runtimes]
    return reply


class WorkspaceStatus(InWorkspace):
    log: int = Field(0, ge=0, description="How many events to show")
    event_type: str | None = Field(None, description="Like cell or kernel.died")


async def workspace_status(call: Call, given: WorkspaceStatus) -> Reply:
    """State, kernel, hardware, folder, and what is enforced."""
    workspace = await call.use(given.workspace)
    most = min(given.log, 1000) or (20 if given.event_type else 0)
    events = last_events(call.caller, workspace, given.event_type, most) if most else []
    hardware = await workspaces.hardware_of(workspace)
    page = page_url(call.core, call.caller, workspace)
    return status.workspace_status(workspace, call.caller, hardware, events, page)


class CloseWorkspace(Changing, Slow):
    release: str | None = Field(None, description="A Colab runtime that we did not start")


async def close_workspace(call: Call, given: CloseWorkspace) -> Reply:
    """When the task is done: stop the kernel and release the machine. Files stay until expiry."""
    if given.release:
        named = given.workspace and await call.core.look_at(call.caller, given.workspace)
        holder = await colab.release_runtime(call.core, call.caller, given.release, named or None)
        if not isinstance(holder, Workspace):
            if await holder.wait(min(given.wait, limits.MAX_WAIT_SECONDS)):
                return Reply(f"Released {given.release}.")
            return Reply(f"Still {holder.phase}. Call this again in the same way.", "running")
        workspace = await call.use(holder.name)
    else:
        workspace = await call.use(given.workspace)
    run = await call.core.close(call.caller, workspace)
    reply = await call.report(run, given.wait) if run else Reply("")
    text = await workspaces.closed_in_words(workspace, is_settled=reply.status == "ok")
    reply.text = f"{text}\n{reply.text}".strip()
    return reply


class ImportArtifact(Changing, Slow):
    source: str = Field(
        description="Project path, https://…, hf://[datasets/]OWNER/NAME[@REV][/GLOB], "
        "artifact://…, store://NAME/…, or upload://FILE to ask the person"
    )
    path: str | None = Field(None, description="Default: the same relative path")


async def import_artifact(call: Call, given: ImportArtifact) -> Reply:
    """Download and pin a URL, or copy files into a private workspace, as inputs."""
    if given.source.startswith(uploads.SCHEME):
        uploads.require_links(call.caller)
        workspace = await call.use(given.workspace)
        run = await uploads.ask_for_upload(call.caller, workspace, given.source, given.path)
        return await call.report(run, given.wait)
    plan = await workspaces.plan_inputs(call.core, call.caller, [given.source], given.path)
    workspace = await call.use(given.workspace, create=plan.has_downloads)
    return await call.report(
        await workspaces.import_inputs(call.caller, workspace, plan), given.wait
    )


class ExportArtifact(Changing, Slow):
    path: str
    save_to: str | None = Field(None, description="Also copy to the project, or store://NAME/…")


async def export_artifact(call: Call, given: ExportArtifact) -> Reply:
    """Keep a file or folder past the workspace's expiry. Gives a URI to import elsewhere."""
    workspace = await call.use(given.workspace)
    run = await exports.export(call.core, call.caller, workspace, given.path, given.save_to)
    return await call.report(run, given.wait)


class InstallPackages(Changing, Slow):
    packages: Annotated[list[str], Listed] = Field(
        description="As for pip: scipy>=1.12, -e ., git+URL, --index-url URL"
    )


async def install_packages(call: Call, given: InstallPackages) -> Reply:
    """Install for this workspace, and pin in a cell. So does `%pip install`."""
    wanted = check_install(call.core, call.caller, given.packages)
    workspace = await call.use(given.workspace, create=True)
    run = await start_install(call.caller, workspace, wanted)
    return await call.report(run, given.wait)


class AskHuman(Changing, Slow):
    question: _Text | None = Field(None, max_length=limits.QUESTION_CHARACTERS)
    secret: str | None = Field(None, description="A variable's name, like DATABASE_URL")
    options: Annotated[list[_Option], Listed] = Field([], max_length=limits.QUESTION_OPTIONS)


async def ask_human(call: Call, given: AskHuman) -> Reply:
    """Ask the person for a decision, which the notebook records. For a password, token or database
    URL, give `secret`: code gets it, and you never see it."""
    if given.secret:
        return await _ask_for_secret(call, given, given.secret.strip())
    question = await elicitation.take_returned(call)
    if question is None:
        if given.question is None:
            raise Refusal("invalid_input", "ask_human needs `question`, or a `secret` to ask for.")
        workspace = await call.use(given.workspace, create=True)
        text, options = given.question, given.options
        question = ask_question(call.caller, workspace, text, options, given.request_id)
    return await elicitation.wait_for_answer(call, question, given.wait)


async def _ask_for_secret(call: Call, given: AskHuman, name: str) -> Reply:
    if given.options:
        raise Refusal("invalid_input", "A secret is typed, not chosen. Leave out `options`.")
    secrets.check_request(call.core, call.caller, name)
    workspace = await call.use(given.workspace, create=True)
    question = secrets.ask_for_secret(
        call.caller, workspace, name, given.question, given.request_id
    )
    if question is None:
        return secret_is_set(name)
    return await elicitation.wait_for_answer(call, question, given.wait)


class PublishNotebook(Changing, Slow):
    outputs: Annotated[list[str], Listed] | None = Field(
        None, description="Default: all files that cells write"
    )
    close: Annotated[bool, Gained] = Field(False, description="The workspace, if it passes")
    timeout: Seconds | None = None
    expected_revision: int | None = None


async def publish_notebook(call: Call, given: PublishNotebook) -> Reply:
    """Rerun the notebook in a clean room. If the results match, write a bundle with a report."""
    workspace = await call.use(given.workspace)
    run = await publishing.publish(
        call.core,
        call.caller,
        workspace,
        given.outputs,
        given.timeout,
        given.expected_revision,
        close=given.close,
    )
    return await call.report(run, given.wait)


TOOLS = [
    ToolSpec(open_workspace, "changes", implies_workspace=False, may_use_network=True),
    ToolSpec(list_workspaces, "reads"),
    ToolSpec(workspace_status, "reads"),
    ToolSpec(close_workspace, "changes"),
    ToolSpec(import_artifact, "changes", needs=("artifact.import",), may_use_network=True),
    ToolSpec(export_artifact, "changes", needs=("artifact.export",), may_use_network=True),
    ToolSpec(install_packages, "changes", needs=("package.install",), may_use_network=True),
    ToolSpec(ask_human, "asks"),
    ToolSpec(publish_notebook, "changes", needs=("artifact.export",), may_use_network=True),
]
