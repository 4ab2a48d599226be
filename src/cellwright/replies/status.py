"""Workspaces as a whole: the manifest, the list and the status."""

from collections.abc import Sequence
from typing import Any

from cellwright.core.access.caller import Caller
from cellwright.core.workspaces import python_choice
from cellwright.core.workspaces.workspace import Workspace
from cellwright.replies.news import log_line
from cellwright.replies.reply import Reply
from cellwright.replies.truncation import BODY_BYTES
from cellwright.runtimes.api.sandbox import Guarantee
from cellwright.store.records import Event, Manifest
from cellwright.text import byte_length, count, duration, shorten, size, some, timestamp


def manifest_facts(manifest: Manifest) -> dict[str, Any]:
    return {
        "workspace": manifest.name,
        "workspace_id": manifest.id,
        "task_id": manifest.task,
        "subject_id": manifest.subject,
        "tenant_id": manifest.tenant,
        "notebook_id": manifest.notebook_id,
        "status": manifest.status,
        "created_at": timestamp(manifest.created),
        "expires_at": timestamp(manifest.expires),
        "root": manifest.root,
        "notebook": manifest.notebook,
        "runtime": manifest.runtime,
        "in_place": manifest.in_place,
        "account": manifest.account,
        "holds_machine": manifest.holds_machine,
        "taken_over": manifest.taken_over,
    }


def kind_in_words(manifest: Manifest) -> str:
    if manifest.in_place:
        return "It works in the project itself."
    why = f", as {manifest.why_private}" if manifest.why_private else ""
    return f"It is private{why}: code sees only what is imported."


def secrets_in_words(workspace: Workspace, caller: Caller) -> list[str]:
    secrets = workspace.secrets
    names = [] if workspace.machine.current.tab else secrets.names_for(caller)
    said = [name if secrets.may_go(name) else f"{name} (needs approval here)" for name in names]
    return [f"Secrets in os.environ: {shorten(', '.join(said), 1500)}"] if names else []


def introduction(workspace: Workspace, caller: Caller) -> str:
    manifest = workspace.manifest
    first = f"New workspace; its notebook is {manifest.notebook}. {kind_in_words(manifest)}"
    return "\n".join([first, *secrets_in_words(workspace, caller)])


def workspace_status(
    workspace: Workspace,
    caller: Caller,
    hardware: dict[str, Any],
    events: Sequence[Event],
    page: str | None,
) -> Reply:
    manifest, machine = workspace.manifest, workspace.machine
    policy, usages = caller.policy, workspace.budget.usages(caller)
    waiting = [a for a in workspace.approvals.pending() if a.workspace == manifest.id]
    task = f", task {manifest.task}" if manifest.task else ""
    levels: dict[str, list[str]] = {}
    for guarantee, level in machine.current.guarantees.items():
        levels.setdefault(level, []).append(guarantee)
    lines = [
        f"{manifest.status}{task}; created {timestamp(manifest.created)}, "
        f"expires {timestamp(manifest.expires)} unless used",
        f"Notebook: {manifest.notebook}, {count(len(workspace.document), 'cell')}",
        f"Folder: {machine.location}, {'the project' if manifest.in_place else 'private'}",
        *([f"The person's page: {page}"] if page else []),
        f"Inputs: {some(list(workspace.inputs.by_path)) or 'none'}",
        *([f"Data class: {manifest.data_class}"] if manifest.data_class else []),
        *([f"Python: {python}"] if (python := python_choice.in_use(caller, workspace)) else []),
        f"Packages installed here: {some(workspace.packages.pins) or 'none'}",
        *secrets_in_words(workspace, caller),
        f"Kernel: {_kernel_state(workspace)}",
        f"Hardware: {_hardware(hardware, machine.is_up)}",
        *(f"{label}: {text}" for label, text in hardware.get("details", {}).items()),
        f"Policy: {policy.name}; a cell gets {duration(policy.max_cell_runtime)}",
        f"Budget: {'; '.join(map(str, usages)) or 'none'}",
        *_confinement(workspace, caller),
        *(f"Waiting for a person: {a.id}, {shorten(a.summary, 100)}" for a in waiting[:5]),
        *(f"{level.capitalize()}: {', '.join(names)}" for level, names in levels.items()),
    ]
    room = BODY_BYTES - sum(map(byte_length, lines)) - 200
    log: list[str] = []
    for event in reversed(events):
        line = log_line(event, width=max(room // len(events) // 2, 60))
        room -= byte_length(line) + 1
        if room < 0:
            log.append(f"[{len(events) - len(log):,} earlier left out; `cellwright log` has all.]")
            break
        log.append(line)
    facts = {"manifest": manifest_facts(manifest), "guarantees": dict(machine.current.guarantees)}
    secrets = workspace.secrets.names_for(caller)
    facts["budget"] = {usage.meter: usage.left for usage in usages}
    return Reply(
        "\n".join(lines + log[::-1]),
        facts={**facts, "folder": machine.location, "page": page, "secrets": secrets},
        names_workspace=True,
    )


def _confinement(workspace: Workspace, caller: Caller) -> list[str]:
    machine, policy = workspace.machine.current, caller.policy
    hosts = [f"{host}:{port}" for entry in policy.network_allow for host, port in entry]
    network = policy.network_profile + (f" ({some(hosts)})" if hosts else "")
    if not machine.gives(Guarantee.NETWORK_ISOLATION):
        network = "open"
    sandbox = [f"Sandbox: {machine.sandbox.description}"] if machine.sandbox else []
    if (failure := workspace.kernel.watcher_failure) is not None and workspace.machine.remote:
        watcher = f"none, as {shorten(failure, 200)}; the folder is compared" if failure else "on"
        sandbox.append(f"File watcher: {watcher}")
    return [*sandbox, f"Network: {network}"]


def _hardware(hardware: dict[str, Any], is_up: bool) -> str:
    if "cpus" not in hardware:
        return "the machine does not answer" if is_up else "no machine now; a run gets one"
    return (
        f"{count(hardware['cpus'], 'CPU')}, {size(hardware['memory_bytes'])} of memory, "
        f"{size(hardware['disk']['free_bytes'])} of disk free, "
        f"{shorten('; '.join(hardware['gpus']), 600) or 'no GPU'}"
    )


def _kernel_state(workspace: Workspace) -> str:
    if job := workspace.queue.current:
        waiting = len(workspace.queue.queued) - 1
        queued = f"; {waiting:,} more queued" if waiting else ""
        return f"busy with {job.run.id} ({shorten(job.activity, 120)}){queued}"
    if workspace.manifest.cells_to_rebuild:
        return "stopped while idle; the next run rebuilds its variables first"
    return "idle" if workspace.kernel.exists else "none; the next run starts one"
