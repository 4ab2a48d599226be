"""What a person does from JupyterLab. Each goes through the same action as an agent's call."""

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.actions import cells as notebook_actions
from cellwright.core.workspaces.index import OpenRequest
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.runtimes.support.files import FolderFiles
from cellwright.ui import access
from cellwright.ui.downloads import attachment
from cellwright.ui.forms import parse_json
from cellwright.ui.lab.jupyter_api import kernel_model
from cellwright.ui.lab.page import name_in_lab
from cellwright.ui.lab.rights import require_reading
from cellwright.ui.lab.room import Room
from cellwright.ui.lab.shared_cells import shown_source
from cellwright.ui.lab.status_bar import prompt_id


class _Run(BaseModel):
    # Each cell's id, and its source as the person saw it.
    cells: list[tuple[str, str]] = Field(min_length=1)


class _Input(BaseModel):
    prompt: str
    text: str


async def _enter(request: Request) -> tuple[Caller, Workspace]:
    return await access.enter(request, request.path_params["workspace"])


async def _resume(request: Request, caller: Caller, workspace: Workspace) -> None:
    if workspace.manifest.status.is_open:
        return
    if workspace.machine.current.remote or workspace.machine.current.is_shared:
        raise Refusal(
            "invalid_input",
            "This workspace is closed, and a new machine may cost money. Ask your agent to "
            "resume it.",
        )
    await access.visitor(request).core.open(caller, OpenRequest(workspace.name))


async def run(request: Request) -> Response:
    given = parse_json(await request.body(), _Run)
    caller, workspace = await _enter(request)
    await _resume(request, caller, workspace)
    room, by_id = Room.of(workspace), workspace.document.by_id

    def are_as_seen() -> bool:
        room.take_in_typing()
        return all(
            (cell := by_id.get(cell_id)) and cell.is_code and shown_source(cell.source) == seen
            for cell_id, seen in given.cells
        )

    # The request may have overtaken the last keystrokes.
    if not are_as_seen():
        await room.catch_up()
    if not are_as_seen():
        raise Refusal(
            "stale_revision",
            "That cell changed just now, so it did not run. Look, and run it again.",
        )
    ids, revision = [cell_id for cell_id, _ in given.cells], workspace.document.header.revision
    try:
        started = await notebook_actions.run_cells(
            caller, workspace, ids, expected_revision=revision, uses_cache=False
        )
    except NeedsApproval:
        raise Refusal(
            "denied", "The policy wants that run approved first. Do so above, and run it again."
        ) from None
    for cell_id in ids:
        room.end_lease(cell_id)
    if started:
        room.tell_how_it_ends(started)
    return Response(status_code=204)


async def interrupt(request: Request) -> Response:
    notebook_actions.interrupt(*await _enter(request))
    return Response(status_code=204)


async def restart(request: Request) -> Response:
    caller, workspace = await _enter(request)
    await _resume(request, caller, workspace)
    Room.of(workspace).tell_how_it_ends(await notebook_actions.restart_kernel(caller, workspace))
    return JSONResponse(kernel_model(workspace.manifest))


async def answer_input(request: Request) -> Response:
    given = parse_json(await request.body(), _Input)
    caller, workspace = await _enter(request)
    if given.prompt != prompt_id(workspace):
        raise Refusal("stale_revision", "That prompt has been answered already.")
    await notebook_actions.answer_input(caller, workspace, given.text)
    return Response(status_code=204)


async def download(request: Request) -> Response:
    caller, workspace = await _enter(request)
    require_reading(caller, workspace)
    await workspace.save()
    folder, path = workspace.file.place
    if workspace.file.problem or not folder.find(path):
        raise Refusal("not_found", workspace.file.problem or f"{path} has been deleted.")
    chunks = FolderFiles(folder).read(path)
    return await attachment(request, chunks, name_in_lab(workspace.manifest), None)
