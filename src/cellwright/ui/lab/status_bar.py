"""What the bar above the notebook shows."""

from typing import Any

from cellwright.core.access.caller import PERSON
from cellwright.core.workspaces.workspace import Workspace
from cellwright.notebook.document import Document
from cellwright.notebook.staleness import why_stale
from cellwright.store.records import UNFINISHED, Event, Run


def running_cells(workspace: Workspace) -> set[str]:
    """Those that are queued too."""
    running = set()
    for job in workspace.queue.queued:
        done = sum(execution.status not in UNFINISHED for execution in job.run.executions)
        running |= {cell.id for cell in job.cells[done:]}
    return running


def mishap_of(run: Run) -> str | None:
    """What went wrong, if no cell's output shows it."""
    if not (run.error or run.status in ("timed_out", "kernel_died")):
        return None
    remarks = [execution.remark for execution in run.executions[-1:] if execution.remark]
    return " ".join([*run.notes, *remarks]) or f"The run ended: {run.status.replace('_', ' ')}."


def upset_in(event: Event) -> str | None:
    """The outputs stay as they were, so nothing else shows that the kernel has gone."""
    match event.type:
        case "kernel.died":
            return f"The kernel died ({event.data['cause']}), so variables are lost."
        case "kernel.stopped":
            return f"{event.data['reason']}, so variables are lost."
        case "machine.lost":
            return f"{event.data['cause']}. Variables are lost, and files that code wrote there."
    return None


def prompt_id(workspace: Workspace) -> str | None:
    """A cell may ask several times, and an answer is for one of them."""
    if workspace.jobs.asking is None:
        return None
    asked = workspace.journal.store.events.last(workspace.manifest.id, "input.requested", 1)
    return str(next((event.id for event in asked), "consent"))


def standing_of(workspace: Workspace) -> dict[str, Any]:
    manifest, asking = workspace.manifest, workspace.jobs.asking
    prompt = asking.run.executions[-1].prompt if asking and asking.run.executions else None
    is_yours = bool(asking and asking.run.actor == PERSON)
    return {
        "workspace": manifest.name,
        "runtime": manifest.runtime,
        "isOpen": manifest.status.is_open,
        "isTakenOver": manifest.taken_over,
        "activity": _activity(workspace),
        "stale": _stale(workspace.document),
        "problem": workspace.file.problem or workspace.machine.warning,
        "prompt": prompt and {**prompt, "id": prompt_id(workspace), "isYours": is_yours},
        "requests": [
            {"id": one.id, "kind": one.kind, "text": one.summary, "options": _options(one.details)}
            for one in workspace.approvals.pending()
            if one.workspace == manifest.id
        ],
    }


def _stale(document: Document) -> list[tuple[str, str]]:
    return [(cell_id, why_stale(document, cell_id)) for cell_id in document.stale_ids()]


def _options(details: dict[str, Any]) -> list[str]:
    options = details.get("options")
    return options if isinstance(options, list) else []


def _activity(workspace: Workspace) -> str | None:
    job = workspace.queue.current or next(iter(workspace.jobs.active.values()), None)
    if job is None:
        return None
    who = "You" if job.run.actor == PERSON else "The agent"
    doing = {"cells": "running cells", "scratch": "running scratch code", "shell": "in a shell"}
    return f"{who}: {job.waits.action or job.phase or doing.get(job.run.kind, job.run.kind)}"
