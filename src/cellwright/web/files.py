"""What answers a signed link. No file is ever shown as a page: its script would run as ours."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from cellwright.core.access.caller import Caller
from cellwright.core.access.signed_links import LinkPayload
from cellwright.core.jobs.jobs import AwaitedFile
from cellwright.core.publishing.bundle.zip_stream import zipped
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.errors import Refusal
from cellwright.ui import rendering
from cellwright.ui.downloads import PRIVATE, attachment

_SILENT_SECONDS = 120
_STATUSES = {
    "not_found": 410,
    "too_large": 413,
    "budget_exceeded": 413,
    "invalid_input": 400,
    "denied": 403,
    "runtime_unavailable": 503,
}


def said(status: int, text: str) -> Response:
    return PlainTextResponse(f"{text}\n", status, PRIVATE)


async def answer(
    core: WorkspaceManager, caller: Caller, ticket: LinkPayload, request: Request
) -> Response:
    methods = ("GET", "HEAD", *["PUT"] * (ticket.kind == "upload"))
    if request.method not in methods:
        return Response(status_code=405, headers={"Allow": ", ".join(methods)})
    try:
        if ticket.kind == "artifact":
            artifact = core.artifacts.find(caller, ticket.what)
            return await attachment(
                request, core.artifacts.read(artifact), artifact.path, artifact.size
            )
        workspace_id, _, number = ticket.what.partition("/")
        workspace = await core.load(core.index.manifests[workspace_id])
        if ticket.kind == "bundle":
            bundle = workspace.jobs.find(number).facts["bundle"]
            chunks = zipped(caller.root.own, bundle["path"], bundle["digest"])
            return await attachment(request, chunks, f"{bundle['path']}.zip", None)
        job = workspace.jobs.active.get(int(number))
        if not (job and job.upload):
            raise Refusal("not_found", "This link has been used, or has ended. Ask for a new one.")
        if request.method == "PUT":
            return await _receive(request, job.upload)
        return _upload_page(request, job.upload.path, workspace.name)
    except Refusal as refusal:
        return said(_STATUSES.get(refusal.code, 500), refusal.message)


async def _receive(request: Request, upload: AwaitedFile) -> Response:
    if "content-length" not in request.headers or "transfer-encoding" in request.headers:
        return said(411, "The size has to be known. Send a file, as with `curl -T FILE`.")
    length = int(request.headers["content-length"])
    artifact = await upload.hand_in(_unbroken(request.stream()), length)
    facts = {"uri": artifact.uri, "sha256": artifact.sha256, "size": artifact.size}
    return JSONResponse(facts, 201, PRIVATE)


async def _unbroken(body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    chunks = aiter(body)
    try:
        while chunk := await asyncio.wait_for(anext(chunks, b""), _SILENT_SECONDS):
            yield chunk
    except (ClientDisconnect, TimeoutError):
        raise Refusal("invalid_input", "The connection broke. Send the file again.") from None


def _upload_page(request: Request, path: str, workspace: str) -> Response:
    page = rendering.page(request, "upload", 200, "upload.js", path=path, workspace=workspace)
    page.headers.update(PRIVATE)
    return page
