"""What the pages' forms do."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from cellwright.core.access.caller import Caller
from cellwright.core.actions import cell_history, takeover, undo
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.ui import access, rendering
from cellwright.ui.forms import read_form, whole_number
from cellwright.ui.login import COOKIE


def _done(request: Request) -> Response:
    if rendering.wants_json(request):
        return Response(status_code=204)
    home = f"{access.base(request)}/"
    came_from = request.headers.get("referer", "").partition("?")[0]
    back = came_from[came_from.find(home) :] if home in came_from else home
    return RedirectResponse(urlsplit(back).path, 303)


async def _in_control_of(request: Request) -> tuple[Caller, Workspace]:
    visitor = access.visitor(request)
    manifest = visitor.manifest(request.path_params["workspace"])
    return visitor.caller, await visitor.core.load(manifest)


async def _take_over(request: Request) -> Response:
    takeover.take_over(*await _in_control_of(request))
    return _done(request)


async def _hand_back(request: Request) -> Response:
    note = (await read_form(request)).get("note")
    takeover.hand_back(*await _in_control_of(request), note)
    return _done(request)


async def _stop(request: Request) -> Response:
    """All that runs or is queued, whatever the policy grants. A close has files to save."""
    caller, workspace = await _in_control_of(request)
    jobs = [job for job in workspace.jobs.active.values() if job.run.kind != "close"]
    for job in jobs:
        job.ask_to_stop("A person pressed Stop")
    if jobs:
        workspace.journal.record(caller.actor, "workspace.stopped", runs=[j.run.id for j in jobs])
    return _done(request)


async def _close(request: Request) -> Response:
    await access.visitor(request).core.close(*await _in_control_of(request))
    return _done(request)


async def _restore(request: Request) -> Response:
    form = await read_form(request)
    if (version := whole_number(form, "version")) is None or "cell" not in form:
        raise Refusal("invalid_input", "Give a cell, and a version from its history.")
    caller, workspace = await access.enter(request, request.path_params["workspace"])
    # Typing that is under way becomes a version first.
    await workspace.file.take_in_changes()
    await cell_history.restore(
        caller, workspace, form["cell"], version, whole_number(form, "latest")
    )
    return _done(request)


async def _undo(request: Request) -> Response:
    if not (run_id := (await read_form(request)).get("run")):
        raise Refusal("invalid_input", "Name the run to undo.")
    caller, workspace = await access.enter(request, request.path_params["workspace"])
    run = await undo.undo(caller, workspace, run_id)
    await workspace.jobs.finished(run)
    if run.status != "ok":
        raise Refusal(run.error or "runtime_unavailable", " ".join(run.notes))
    return _done(request)


IN_A_WORKSPACE: dict[str, Callable[[Request], Awaitable[Response]]] = {
    "take-over": _take_over,
    "hand-back": _hand_back,
    "stop": _stop,
    "close": _close,
    "restore": _restore,
    "undo": _undo,
}


async def settle(request: Request) -> Response:
    visitor, form = access.visitor(request), await read_form(request)
    approval = visitor.core.store.approvals.get(request.path_params["request"])
    if approval is None or not visitor.sees_request(approval):
        raise Refusal("not_found", "There is no such request. The home page lists what waits.")
    if not visitor.may_settle(approval):
        raise Refusal(
            "denied",
            "That would lift a limit that this server's operator has set. They can, with "
            f"`cellwright approve {approval.id}`.",
        )
    # From a page that is behind, a click would otherwise overturn someone's decision unseen.
    if approval.state != "pending" and approval.kind != "question":
        raise Refusal("stale_revision", f"{approval.id} is settled already, so nothing was done.")
    decision, answer = form.get("decision"), form.get("answer")
    # By its place, as a page spells out what is invisible in its text.
    if (option := whole_number(form, "option")) is not None:
        options = approval.details["options"] if approval.kind == "question" else []
        if option >= len(options):
            raise Refusal("invalid_input", "There is no such option. Reload the page.")
        decision, answer = "allow", options[option] + (f": {answer}" if answer else "")
    if decision not in ("allow", "always", "deny"):
        raise Refusal("invalid_input", "The decision has to be allow or deny.")
    visitor.core.approvals.settle(
        visitor.caller, approval.id, decision != "deny", answer, always=decision == "always"
    )
    return _done(request)


async def sign_out(request: Request) -> Response:
    visitor = access.visitor(request)
    visitor.core.sign_ins.end(visitor.sign_in)
    response = _done(request)
    response.delete_cookie(COOKIE + visitor.held.key, access.base(request))
    return response
