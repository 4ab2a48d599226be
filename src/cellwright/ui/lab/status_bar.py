"""What the bar above the notebook shows."""

from typing import Any

from cellwright.core.access.caller import PERSON
from cellwright.core.actions.pages.live_notebook import LiveNotebook
from cellwright.core.actions.runs import Activity
from cellwright.notebook.staleness import why_stale
from cellwright.store.records import Approval, Event, Run


def failure_notice(run: Run) -> str | None:
    """What went wrong, if no cell's output shows it."""
    if not (run.error or run.status in ("timed_out", "kernel_died")):
        return None
    remarks = [execution.remark for execution in run.executions[-1:] if execution.remark]
    return " ".join([*run.notes, *remarks]) or f"The run ended: {run.status.replace('_', ' ')}."


def kernel_loss_notice(event: Event) -> str | None:
    """The notice for a lost kernel. Nothing else shows that, as the outputs stay as they were."""
    match event.type:
        case "kernel.died":
            return f"The kernel died ({event.data['cause']}), so variables are lost."
        case "kernel.stopped" if "idle_seconds" in event.data:
            return "The kernel was idle, and stopped. The next run rebuilds its variables."
        case "kernel.stopped":
            return f"{event.data['reason']}, so variables are lost."
        case "machine.lost":
            return f"{event.data['cause']}. Variables are lost, and the latest changes to files."
    return None


def status_of(notebook: LiveNotebook, now: Activity) -> dict[str, Any]:
    manifest, asking, document = notebook.manifest, now.asking, notebook.document
    prompt = asking.run.executions[-1].prompt if asking and asking.run.executions else None
    is_yours = bool(asking and asking.run.actor == PERSON)
    return {
        "workspace": manifest.name,
        "runtime": manifest.runtime,
        "isOpen": manifest.status.is_open,
        "isTakenOver": manifest.taken_over,
        "activity": _activity(now),
        "lastRun": None if now.jobs else notebook.last_run(),
        "stale": [(cell_id, why_stale(document, cell_id)) for cell_id in document.stale_ids()],
        "problem": notebook.problem(),
        "prompt": prompt and {**prompt, "id": notebook.prompt_id(), "isYours": is_yours},
        "requests": [_request(approval) for approval in notebook.pending_requests()],
    }


def _request(approval: Approval) -> dict[str, Any]:
    if approval.kind == "question" and (name := approval.details.get("secret")):
        # Only the page has a field whose text does not go to the agent.
        return {"id": approval.id, "kind": "secret", "text": f"the secret {name}", "options": []}
    options = approval.details["options"] if approval.kind == "question" else []
    return {"id": approval.id, "kind": approval.kind, "text": approval.summary, "options": options}


def _activity(now: Activity) -> str | None:
    if (job := now.foremost) is None:
        return None
    who = "You" if job.run.actor == PERSON else "The agent"
    if job.run.actor == PERSON and job.run.kind == "scratch":
        return "You: using a widget"
    doing = {"cells": "running cells", "scratch": "running scratch code", "shell": "in a shell"}
    return f"{who}: {job.waits.action or job.phase or doing.get(job.run.kind, job.run.kind)}"
