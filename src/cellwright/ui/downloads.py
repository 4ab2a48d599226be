"""Artifacts and bundles. Only a report is shown as a page, and that in a sandbox."""

import asyncio
import hashlib
import io
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse

from cellwright import limits
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.access.project_root import root_folder
from cellwright.core.publishing.bundle import layout
from cellwright.core.publishing.bundle.ro_crate import read_receipt
from cellwright.core.publishing.bundle.zip_stream import zipped
from cellwright.errors import Refusal
from cellwright.folder import Folder, sha256_of
from cellwright.runtimes.support.files import FolderFiles
from cellwright.ui import access
from cellwright.ui.forms import whole_number

PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
_REPORT_BYTES = 200_000_000
# With no origin of its own, no script and no forms, it cannot act as the person.
_REPORT_POLICY = (
    "sandbox allow-downloads; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


async def attachment(
    request: Request, chunks: AsyncIterator[bytes], path: str, length: int | None
) -> Response:
    name = quote(path.rpartition("/")[2], safe="", errors="replace")
    headers = {
        **PRIVATE,
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        **({} if length is None else {"Content-Length": str(length)}),
    }
    if request.method == "HEAD":
        return StreamingResponse((), headers=headers)
    # Until the first piece is sent, a refusal can still be told in words. Later, it cuts the reply.
    first = await anext(chunks, b"")

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return StreamingResponse(body(), headers=headers)


async def artifact(request: Request) -> Response:
    """The operator has the store itself. Anyone else is held to their policy on exports."""
    visitor, given = access.visitor(request), request.query_params
    artifacts, uri = visitor.core.artifacts, given.get("uri", "")
    if not visitor.is_operator:
        found = artifacts.find(visitor.caller, uri)
        visitor.core.export_rules.require_release(visitor.caller, found)
    elif owned := visitor.core.store.artifacts.get(given.get("owner", ""), uri):
        found = owned
    else:
        raise Refusal("not_found", "There is no such artifact. It may have been removed.")
    return await attachment(request, artifacts.read(found), found.path, found.size)


def _published(request: Request) -> tuple[Folder, str, str]:
    """The root that a bundle was written to, its path and its digest."""
    visitor = access.visitor(request)
    manifest = visitor.manifest(request.path_params["workspace"])
    if not visitor.is_operator:
        need = PermissionRequest("artifact.export", "a bundle")
        visitor.core.permissions.require_in_scope(visitor.caller, manifest, need)
    visitor.readable(manifest.id)
    event_id = whole_number(request.path_params, "event") or 0
    event = visitor.core.store.events.get(manifest.id, event_id)
    if event is None or event.type != "notebook.published":
        raise Refusal("not_found", f"There is no such report. {manifest.name}'s page lists them.")
    root = root_folder(Path(manifest.root), visitor.core.home, bool(manifest.team_root))
    return root, event.data["path"], event.data["digest"]


async def bundle(request: Request) -> Response:
    root, path, digest = _published(request)
    return await attachment(request, zipped(root, path, digest), f"{path}.zip", None)


async def from_bundle(request: Request) -> Response:
    root, top, digest = _published(request)
    name = request.path_params["path"]
    changed = Refusal("not_found", f"{top} has been changed or removed. Publish again.")

    def listed_hash() -> str:
        if not root.find(f"{top}/{layout.RECEIPT}"):
            raise changed
        with root.open(f"{top}/{layout.RECEIPT}") as file:
            receipt = file.read(limits.RECEIPT_BYTES)
        own = hashlib.sha256(receipt).hexdigest()
        if f"sha256:{own}" != digest:
            raise changed
        hashes = {
            path: f.sha256 for path, f in read_receipt(receipt).files.items() if f.is_included
        }
        if name not in (*hashes, layout.RECEIPT):
            raise Refusal("not_found", f"{top} holds no such file. Its report lists them.")
        return hashes.get(name, own)

    def checked_report() -> bytes | None:
        """The very bytes that were checked, if they are to be shown."""
        wanted, copy = listed_hash(), io.BytesIO() if name == layout.REPORT else None
        entry = root.find(f"{top}/{name}")
        if not entry or (copy and entry.size > _REPORT_BYTES):
            raise changed
        with root.open(entry.path) as file:
            if sha256_of(file, copy) != wanted:
                raise changed
        return copy.getvalue() if copy else None

    if (report := await asyncio.to_thread(checked_report)) is not None:
        return HTMLResponse(report, headers={**PRIVATE, "Content-Security-Policy": _REPORT_POLICY})
    return await attachment(request, FolderFiles(root).read(f"{top}/{name}"), name, None)
