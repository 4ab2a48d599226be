"""What a person does from JupyterLab. Each goes through the same action as an agent's call."""

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.actions import cells
from cellwright.core.actions.live_notebook import LiveNotebook, download_notebook
from cellwright.errors import Refusal
from cellwright.ui import access
from cellwright.ui.downloads import attachment
from cellwright.ui.forms import parse_json
from cellwright.ui.lab.jupyter_api import kernel_model
from cellwright.ui.lab.page import name_in_lab
from cellwright.ui.lab.room import Room
from cellwright.ui.lab.shared_cells import shown_source


class _RunRequest(BaseModel):
    # Each cell's id, and its source as the person saw it.
    cells: list[tuple[str, str]] = Field(min_length=1)


class _InputRequest(BaseModel):
    prompt: str
    text: str


async def run(request: Request) -> Response:
    given = parse_json(await request.body(), _RunRequest)
    caller, workspace = await access.user_of(request).enter_to_run(request.path_params["workspace"])
    room, by_id = Room.of(workspace), workspace.document.by_id

    def are_as_seen() -> bool:
        room.commit_typing()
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
        started = await cells.run_cells(
            caller, workspace, ids, expected_revision=revision, uses_cache=False
        )
    except NeedsApproval:
        raise Refusal(
            "denied", "The policy wants that run approved first. Do so above, and run it again."
        ) from None
    for cell_id in ids:
        room.end_typing(cell_id)
    if started:
        room.report_failure_of(started)
    return Response(status_code=204)


async def interrupt(request: Request) -> Response:
    cells.interrupt(*await access.enter(request))
    return Response(status_code=204)


async def restart(request: Request) -> Response:
    caller, workspace = await access.user_of(request).enter_to_run(request.path_params["workspace"])
    Room.of(workspace).report_failure_of(await cells.restart_kernel(caller, workspace))
    return JSONResponse(kernel_model(workspace.manifest))


async def answer_input(request: Request) -> Response:
    given = parse_json(await request.body(), _InputRequest)
    caller, workspace = await access.enter(request)
    if given.prompt != LiveNotebook(workspace).prompt_id():
        raise Refusal("stale_revision", "That prompt has been answered already.")
    await cells.answer_input(caller, workspace, given.text)
    return Response(status_code=204)


async def download(request: Request) -> Response:
    caller, workspace = await access.enter(request)
    name = name_in_lab(workspace.manifest)
    return await attachment(request, await download_notebook(caller, workspace, name))
