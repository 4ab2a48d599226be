"""The pages. Each shows only what its visitor may see, and a bounded amount of that."""

import difflib
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response

from cellwright.core.actions import cell_history
from cellwright.core.project.notes import describe
from cellwright.core.workspaces.workspace import Workspace
from cellwright.store.artifacts import Artifact
from cellwright.store.records import Approval, Event, Manifest, Run
from cellwright.ui import access
from cellwright.ui.access import BrowserUser
from cellwright.ui.forms import whole_number
from cellwright.ui.rendering import page
from cellwright.ui.summaries import summary_of

_GLANCE = 8
_ROWS = 100
_VERSIONS = 30
_MOST_DIFFED_LINES = 1000


def _waiting(visitor: BrowserUser) -> list[Approval]:
    return [*filter(visitor.sees_request, visitor.core.approvals.pending())]


def _events(
    visitor: BrowserUser,
    manifest: Manifest | None,
    most: int,
    event_type: str | None = None,
    before: int | None = None,
) -> list[Event]:
    """Newest first."""
    is_everything = visitor.is_operator and manifest is None
    meant = [manifest] if manifest else visitor.manifests()
    ids = None if is_everything else [m.id for m in meant if visitor.may_read(m)]
    return visitor.core.store.events.page(ids, event_type, before, most)[::-1]


def _artifacts(
    visitor: BrowserUser, manifest: Manifest | None, skip: int, most: int
) -> list[Artifact]:
    rows = visitor.core.store.artifacts
    if manifest:
        return rows.newest(manifest.subject, manifest.name, manifest.root, skip, most)
    subject = None if visitor.is_operator else visitor.sign_in.subject
    return rows.newest(subject, None, None, skip, most)


def _lately(visitor: BrowserUser, manifest: Manifest | None) -> dict[str, Any]:
    return {
        "reports": _events(visitor, manifest, _GLANCE, "notebook.published"),
        "artifacts": _artifacts(visitor, manifest, 0, _GLANCE),
        "events": _events(visitor, manifest, _GLANCE),
    }


def _changes(visitor: BrowserUser, manifest: Manifest) -> list[tuple[Run, str]]:
    """The latest runs that changed the project's files, each with what it did."""
    store = visitor.core.store
    runs = (store.run(manifest.id, n) for n in store.file_changes.latest_runs(manifest.id, _GLANCE))
    return [
        (run, describe(run.facts["changed"])) for run in runs if run and run.facts.get("changed")
    ]


def _chosen(request: Request) -> Manifest | None:
    workspace_id = request.query_params.get("workspace")
    return access.visitor(request).manifest(workspace_id) if workspace_id else None


def _onward(request: Request, **changes: int) -> str:
    return "?" + urlencode({**request.query_params, **changes})


async def home(request: Request) -> Response:
    visitor = access.visitor(request)
    waiting, manifests = _waiting(visitor), visitor.manifests()[::-1]
    asked = {approval.workspace for approval in waiting}
    closed = [m for m in manifests if not m.status.is_open]
    closed.sort(key=lambda manifest: not manifest.holds_machine)
    working = [await summary_of(visitor, m, m.id in asked) for m in manifests if m.status.is_open]
    return page(
        request,
        "home",
        waiting=waiting,
        prompting=[summary for summary in working if summary.prompt],
        working=working,
        closed=[await summary_of(visitor, manifest, False) for manifest in closed[:_ROWS]],
        closed_count=len(closed),
        **_lately(visitor, None),
    )


async def workspace(request: Request) -> Response:
    visitor = access.visitor(request)
    manifest = visitor.manifest(request.path_params["workspace"])
    waiting = [approval for approval in _waiting(visitor) if approval.workspace == manifest.id]
    summary = await summary_of(visitor, manifest, bool(waiting))
    return page(
        request,
        "workspace",
        summary=summary,
        prompting=[summary] if summary.prompt else [],
        workspace=await visitor.core.load(manifest),
        waiting=waiting,
        changes=_changes(visitor, manifest),
        **_lately(visitor, manifest),
    )


async def artifacts(request: Request) -> Response:
    visitor, manifest = access.visitor(request), _chosen(request)
    skip = whole_number(request.query_params, "skip") or 0
    found = _artifacts(visitor, manifest, skip, _ROWS + 1)
    return page(
        request,
        "artifacts",
        manifest=manifest,
        reports=[] if skip else _events(visitor, manifest, _ROWS, "notebook.published"),
        artifacts=found[:_ROWS],
        older=len(found) > _ROWS and _onward(request, skip=skip + _ROWS),
    )


async def log(request: Request) -> Response:
    manifest, given = _chosen(request), request.query_params
    event_type, before = given.get("type", "").strip(), whole_number(given, "before")
    events = _events(access.visitor(request), manifest, _ROWS + 1, event_type or None, before)
    return page(
        request,
        "log",
        manifest=manifest,
        event_type=event_type,
        events=events[:_ROWS],
        older=len(events) > _ROWS and _onward(request, before=events[_ROWS - 1].id),
    )


async def _notebook(request: Request) -> Workspace:
    visitor = access.visitor(request)
    found = await visitor.core.load(visitor.readable(request.path_params["workspace"]))
    await found.file.look_at_disk()
    return found


async def all_cells(request: Request) -> Response:
    found = await _notebook(request)
    changes, present = cell_history.last_changes(found), found.document.by_id
    gone = sorted(changes.keys() - present.keys(), key=lambda cell: -changes[cell][1].id)
    ids, skip = [*found.document.order, *gone], whole_number(request.query_params, "skip") or 0
    return page(
        request,
        "cells",
        manifest=found.manifest,
        cells=[(i, present.get(i), *changes.get(i, (0, None))) for i in ids[skip : skip + _ROWS]],
        older=len(ids) > skip + _ROWS and _onward(request, skip=skip + _ROWS),
    )


async def one_cell(request: Request) -> Response:
    found, cell_id = await _notebook(request), request.path_params["cell"]
    before = whole_number(request.query_params, "before")
    versions = cell_history.versions(found, cell_id, _VERSIONS + 1, before)
    return page(
        request,
        "history",
        manifest=found.manifest,
        cell_id=cell_id,
        cell=found.document.by_id.get(cell_id),
        latest=cell_history.versions(found, cell_id, 1)[0],
        versions=[(version, _marked_lines(version)) for version in versions[:_VERSIONS]],
        older=len(versions) > _VERSIONS and _onward(request, before=versions[_VERSIONS - 1].id),
    )


def _marked_lines(version: cell_history.CellVersion) -> Sequence[tuple[str, str]]:
    """Its source in pieces, each as same or added, with what the edit removed in between."""
    before, after = (version.previous or "").split("\n"), version.source.split("\n")
    if not version.previous or max(len(before), len(after)) > _MOST_DIFFED_LINES:
        return [("same", version.source)]
    pieces = []
    for tag, old, old_end, new, new_end in difflib.SequenceMatcher(
        None, before, after
    ).get_opcodes():
        if tag in ("replace", "delete"):
            pieces.append(("removed", "\n".join(before[old:old_end])))
        if tag != "delete":
            pieces.append(("same" if tag == "equal" else "added", "\n".join(after[new:new_end])))
    return pieces
