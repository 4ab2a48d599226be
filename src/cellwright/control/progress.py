"""Tells the command line how a run is going."""

from cellwright.control.connection import CommandConnection
from cellwright.control.wording import for_a_person
from cellwright.core.workspaces.workspace import Workspace
from cellwright.store.records import Run
from cellwright.text import duration

_REPORT_SECONDS = 1.1
# `cellwright run` names the changed files at its end, once it has delivered them all.
CHANGES_NOTE = "In the project: "


async def follow(
    exchange: CommandConnection, workspace: Workspace, run: Run, to_the_end: bool = False
) -> bool:
    """Whether it ended well. Unless `to_the_end`, it stops looking once the person has left."""

    async def progress(activity: str) -> None:
        await exchange.send(progress=activity)

    notes = cells = 0
    while to_the_end or not exchange.has_hung_up:
        await workspace.jobs.wait(run, _REPORT_SECONDS, progress)
        finished = run.finished
        lines, told = list[str](), run.notes[notes:]
        notes += len(told)
        for execution in run.executions[cells:]:
            if execution.ended:
                cells += 1
                took = duration(execution.ended - execution.started)
                # The gate may go through the cells twice.
                place = f"{(cells - 1) % max(run.planned, 1) + 1}/{run.planned}"
                lines.append(f"[{place}] {execution.label} {execution.status} {took}")
        if workspace.manifest.one_shot and run.kind != "gate":
            told = [for_a_person(note) for note in told if not note.startswith(CHANGES_NOTE)]
        lines = [*filter(None, told), *lines]
        asking = workspace.jobs.asking
        if asking and asking.run is run and (wait := asking.waits.current) and not wait.is_shown:
            wait.is_shown = True
            consent = f"To let this machine use your Drive, open:\n{wait.link}"
            lines.append(asking.waits.action or consent)
        for line in lines:
            await exchange.send(line=line)
        if finished:
            break
    return run.status == "ok"


async def close_and_wait(exchange: CommandConnection, workspace: Workspace) -> None:
    if run := await exchange.core.close(exchange.caller, workspace):
        await follow(exchange, workspace, run, to_the_end=True)
